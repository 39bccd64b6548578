package meshindex

import (
	"slices"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// Wildcard links a gateway to every service that its kind can serve. For an ingress gateway those have a
// proxy or a native instance. For a terminating gateway they have a plain instance, or a destination.
const Wildcard = "*"

// A GatewayKind is a kind of gateway whose config entry links it to services.
type GatewayKind struct {
	// Name is the kind of both the instances and the entry.
	Name model.ServiceKind

	// gatewaysOf changes with the links that name a service, and as the wildcard begins or ceases to cover it.
	gatewaysOf *cache.Kind
	// wildcardLinks changes with the gateways that have a wildcard, and coveredServices with what it stands for.
	wildcardLinks, coveredServices cache.Topic
}

// MeshInstances are the topics of the instances that take mesh traffic for a service. A terminating
// gateway's do, so its links change these topics too, and a read of them needs no other.
var MeshInstances = engine.SubjectKind("mesh", `SELECT 1 FROM services s WHERE s.mesh_name = t.name AND s.mesh_name != ''`)

// The kinds of gateway that have links.
var (
	Ingress = newGatewayKind(model.IngressGatewayKind, engine.SubjectKind("ingress", `
		SELECT 1 FROM gateway_links l WHERE l.service = t.name UNION ALL SELECT 1 FROM mesh_services m WHERE m.name = t.name`))
	Terminating  = newGatewayKind(model.TerminatingGatewayKind, MeshInstances)
	GatewayKinds = []*GatewayKind{Ingress, Terminating}
)

func newGatewayKind(name model.ServiceKind, gatewaysOf *cache.Kind) *GatewayKind {
	return &GatewayKind{
		Name:            name,
		gatewaysOf:      gatewaysOf,
		wildcardLinks:   engine.TableTopic(string(name) + " wildcards"),
		coveredServices: engine.TableTopic(string(name) + " services"),
	}
}

// gatewayKindNamed returns nil for any other kind of config entry.
func gatewayKindNamed(name string) *GatewayKind {
	for _, kind := range GatewayKinds {
		if string(kind.Name) == name {
			return kind
		}
	}
	return nil
}

func (k *GatewayKind) covers(r *serviceRow) bool {
	if k.Name == model.IngressGatewayKind {
		return r.InIngressWildcard
	}
	return r.InTerminatingWildcard
}

func (k *GatewayKind) hasWildcard(tx *engine.Reader) (bool, error) {
	return sqlite.SelectValue[bool](tx.Conn, `SELECT 1 FROM gateway_links WHERE service = '*' AND kind = ?`, k.Name)
}

// Covered returns the services that a wildcard stands for, by name.
func (k *GatewayKind) Covered(tx *engine.Reader) ([]Service, error) {
	tx.DependOn(k.coveredServices)
	return sqlite.SelectVisibleAs(tx.Conn, k.covers, (*serviceRow).service, `SELECT * FROM mesh_services ORDER BY name`)
}

// GatewaysTopic is what the answer of [GatewayKind.GatewaysOf] depends on whatever the rows hold.
func (k *GatewayKind) GatewaysTopic(service string) cache.Topic { return k.gatewaysOf.Of(service) }

// GatewaysOf returns the names of the gateways that a service is linked to, in order.
func (k *GatewayKind) GatewaysOf(tx *engine.Reader, service string) ([]string, error) {
	tx.DependOn(k.GatewaysTopic(service))
	row, err := getServiceRow(tx, service)
	if err != nil || service == Wildcard {
		return nil, err
	}
	alias := service
	if k.covers(&row) {
		tx.DependOn(k.wildcardLinks)
		alias = Wildcard
	}
	gateways, err := sqlite.SelectAll[string](tx.Conn,
		`SELECT gateway FROM gateway_links INDEXED BY gateway_links_by_service WHERE service IN (?, ?) AND kind = ?`, service, alias, k.Name)
	slices.Sort(gateways)
	return slices.Compact(gateways), err
}

// An Entrance is what a read of a service's mesh instances has to know.
type Entrance struct {
	VirtualIP string
	// Terminated means that the service is linked to a terminating gateway.
	Terminated bool
}

// EntranceOf takes one statement, which is all that a service without gateways pays for them.
// The caller depends on the service's [MeshInstances].
func EntranceOf(tx *engine.Reader, service string) (Entrance, error) {
	return sqlite.SelectValue[Entrance](tx.Conn, `
		SELECT virtual_ip, in_terminating_wildcard OR EXISTS (
			SELECT 1 FROM gateway_links WHERE service = ?1 AND kind = 'terminating-gateway') AS terminated
		FROM mesh_services WHERE name = ?1`, service)
}

// changeEntry runs write, which stores or deletes the entry of a gateway.
func (k *GatewayKind) changeEntry(tx *engine.Tx, gateway string, write func() error) error {
	before, err := sqlite.SelectAll[string](tx.Conn, `SELECT service FROM gateway_links WHERE kind = ? AND gateway = ? ORDER BY service`, k.Name, gateway)
	if err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return k.relink(tx, gateway, before)
}

// relink makes the links of a gateway, which were to the given services, follow its entry.
func (k *GatewayKind) relink(tx *engine.Tx, gateway string, before []string) error {
	links, err := k.Links(tx.Reader, gateway)
	if err != nil {
		return err
	}
	after := servicesOf(links)
	removed, added := without(before, after), without(after, before)
	for _, service := range removed {
		if err := tx.Exec(`DELETE FROM gateway_links WHERE kind = ? AND gateway = ? AND service = ?`, k.Name, gateway, service); err != nil {
			return err
		}
	}
	for _, service := range added {
		if err := tx.Exec(`INSERT INTO gateway_links VALUES (?, ?, ?)`, k.Name, gateway, service); err != nil {
			return err
		}
	}
	for _, service := range slices.Concat(added, removed) {
		if err := k.linkChanged(tx, service); err != nil {
			return err
		}
	}
	return nil
}

// servicesOf returns the first spelling of each service.
func servicesOf(links []Link) (services []string) {
	seen := map[string]bool{}
	for i := range links {
		if key := model.FoldCase(links[i].Service); !seen[key] {
			seen[key] = true
			services = append(services, links[i].Service)
		}
	}
	return services
}

func (k *GatewayKind) linkChanged(tx *engine.Tx, service string) error {
	if service == Wildcard {
		tx.Touch(k.wildcardLinks)
	} else {
		tx.Touch(k.gatewaysOf.Of(service))
	}
	switch {
	case k.Name == model.IngressGatewayKind: // it leads into the mesh, and brings no service into it
		return nil
	case service == Wildcard:
		return refreshAll(tx)
	}
	return refresh(tx, service)
}
