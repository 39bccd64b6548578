package catalog

import (
	"database/sql"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// The rows of nodes, services and checks. What people filter on is a column, and the rest is JSON.

type nodeRow struct {
	Name        string
	ID          sql.NullString
	Address     string
	Datacenter  string
	Details     string
	CreateIndex uint64
	ModifyIndex uint64
}

type nodeDetails struct {
	TaggedAddresses map[string]string `json:",omitempty"`
	Meta            map[string]string `json:",omitempty"`
	Locality        *model.Locality   `json:",omitzero"`
}

func newNodeRow(n *model.Node) (nodeRow, error) {
	details, err := model.ToJSON(&nodeDetails{n.TaggedAddresses, n.Meta, n.Locality})
	return nodeRow{
		Name: n.Name, ID: sql.NullString{String: n.ID, Valid: n.ID != ""},
		Address: n.Address, Datacenter: n.Datacenter, Details: details,
	}, err
}

func (r *nodeRow) node() (model.Node, error) {
	var d nodeDetails
	err := model.FromJSON(r.Details, &d)
	return model.Node{
		ID: r.ID.String, Name: r.Name, Address: r.Address, Datacenter: r.Datacenter,
		TaggedAddresses: d.TaggedAddresses, Meta: d.Meta, Locality: d.Locality,
		CreateIndex: r.CreateIndex, ModifyIndex: r.ModifyIndex,
	}, err
}

// ServiceColumns are what the catalog's services and the local ones have in common.
// Two services are the same exactly if these are equal.
type ServiceColumns struct {
	ID      string
	Name    string
	Kind    string
	Address string
	Port    int
	Tags    string
	Details string
}

type serviceDetails struct {
	TaggedAddresses   map[string]model.ServiceAddress `json:",omitempty"`
	Meta              map[string]string               `json:",omitempty"`
	SocketPath        string                          `json:",omitzero"`
	Weights           *model.Weights                  `json:",omitzero"`
	EnableTagOverride bool                            `json:",omitzero"`
	Proxy             *model.Proxy                    `json:",omitzero"`
	Connect           model.Connect                   `json:",omitzero"`
	Locality          *model.Locality                 `json:",omitzero"`
}

var defaultWeights = model.Weights{Passing: 1, Warning: 1}

// NewServiceColumns gives equal services equal columns. It drops the Proxy of a plain service.
func NewServiceColumns(s *model.Service) (c ServiceColumns, err error) {
	c = ServiceColumns{ID: s.ID, Name: s.Name, Kind: string(s.Kind), Address: s.Address, Port: s.Port}
	d := serviceDetails{
		TaggedAddresses: s.TaggedAddresses, Meta: s.Meta, SocketPath: s.SocketPath,
		EnableTagOverride: s.EnableTagOverride, Connect: s.Connect, Locality: s.Locality,
	}
	if s.Weights != defaultWeights && s.Weights != (model.Weights{}) {
		d.Weights = &s.Weights
	}
	if s.Kind != "" {
		d.Proxy = &s.Proxy
	}
	c.Tags, err = model.ToJSON(s.Tags)
	if err != nil {
		return c, err
	}
	c.Details, err = model.ToJSON(&d)
	return c, err
}

func (c *ServiceColumns) Service() (model.Service, error) {
	var d serviceDetails
	if err := model.FromJSON(c.Details, &d); err != nil {
		return model.Service{}, err
	}
	s := model.Service{
		Kind: model.ServiceKind(c.Kind), ID: c.ID, Name: c.Name, Address: c.Address, Port: c.Port,
		TaggedAddresses: d.TaggedAddresses, Meta: d.Meta, SocketPath: d.SocketPath, Weights: defaultWeights,
		EnableTagOverride: d.EnableTagOverride, Connect: d.Connect, Locality: d.Locality,
	}
	if d.Weights != nil {
		s.Weights = *d.Weights
	}
	if d.Proxy != nil {
		s.Proxy = *d.Proxy
	}
	var err error
	s.Tags, err = DecodeTags(c.Tags)
	return s, err
}

// DecodeTags keeps the tags' owner off the heap, where decoding into its field would move it.
func DecodeTags(column string) (tags []string, err error) {
	err = model.FromJSON(column, &tags)
	return tags, err
}

type serviceRow struct {
	ServiceColumns
	Node        string
	MeshName    string
	CreateIndex uint64
	ModifyIndex uint64
}

func (r *serviceRow) Service() (model.Service, error) {
	s, err := r.ServiceColumns.Service()
	s.CreateIndex, s.ModifyIndex = r.CreateIndex, r.ModifyIndex
	return s, err
}

// checkColumns are what a registration says of a check in the catalog.
type checkColumns struct {
	ID        string
	ServiceID string
	Name      string
	Type      string
	Status    string
	Output    string
	Details   string
}

type checkDetails struct {
	Notes       string             `json:",omitzero"`
	Interval    string             `json:",omitzero"`
	Timeout     string             `json:",omitzero"`
	ExposedPort int                `json:",omitzero"`
	Definition  *model.CheckTarget `json:",omitempty"`
}

func NewCheckColumns(c *model.Check) (checkColumns, error) {
	details, err := model.ToJSON(&checkDetails{c.Notes, c.Interval, c.Timeout, c.ExposedPort, &c.Definition})
	return checkColumns{
		ID: c.ID, ServiceID: c.ServiceID, Name: c.Name, Type: c.Type,
		Status: string(c.Status), Output: c.Output, Details: details,
	}, err
}

// selectChecks starts a query for checkRows. A check takes its service's name and tags from there.
const selectChecks = `
	SELECT c.node, c.id, coalesce(c.service_id, '') AS service_id, c.name, c.type, c.status, c.output,
		c.details, c.create_index, c.modify_index,
		coalesce(s.name, '') AS service_name, coalesce(s.tags, '[]') AS service_tags
	FROM checks c LEFT JOIN services s ON s.node = c.node AND s.id = c.service_id `

type checkRow struct {
	checkColumns
	Node        string
	ServiceName string
	ServiceTags string
	CreateIndex uint64
	ModifyIndex uint64
}

func (r *checkRow) check() (model.Check, error) {
	var d checkDetails
	if err := model.FromJSON(r.Details, &d); err != nil {
		return model.Check{}, err
	}
	c := model.Check{
		Node: r.Node, ID: r.ID, Name: r.Name, Status: model.Status(r.Status), Notes: d.Notes, Output: r.Output,
		ServiceID: r.ServiceID, ServiceName: r.ServiceName, Type: r.Type,
		Interval: d.Interval, Timeout: d.Timeout, ExposedPort: d.ExposedPort,
		CreateIndex: r.CreateIndex, ModifyIndex: r.ModifyIndex,
	}
	if d.Definition != nil {
		c.Definition = *d.Definition
	}
	var err error
	c.ServiceTags, err = DecodeTags(r.ServiceTags)
	return c, err
}

func getNodeRow(tx *engine.Reader, name string) (*nodeRow, error) {
	return sqlite.SelectOne[nodeRow](tx.Conn, `SELECT * FROM nodes WHERE name = ?`, name)
}

func getServiceRow(tx *engine.Reader, node, id string) (*serviceRow, error) {
	return sqlite.SelectOne[serviceRow](tx.Conn, `SELECT * FROM services WHERE node = ? AND id = ?`, node, id)
}

func getCheckRow(tx *engine.Reader, node, id string) (*checkRow, error) {
	return sqlite.SelectOne[checkRow](tx.Conn, selectChecks+`WHERE c.node = ? AND c.id = ?`, node, id)
}
