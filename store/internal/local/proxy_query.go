package local

import (
	"cmp"
	"time"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A LocalProxy is one of the agent's proxies or gateways, with its last status if it has ever connected.
type LocalProxy struct {
	Service string
	Kind    model.ServiceKind
	Port    int
	ProxyStatus
	// DisconnectedAt is zero while it is connected, and if it never was.
	DisconnectedAt time.Time `json:",omitzero"`
}

type localProxyRow struct {
	proxyRow
	ServiceID, Service, Kind, ExposeProblem string

	Port int
}

func (r *localProxyRow) proxy() (LocalProxy, error) {
	return LocalProxy{
		Service: r.Service, Kind: model.ServiceKind(r.Kind), Port: r.Port, DisconnectedAt: model.FromMillis(r.DisconnectedAt),
		ProxyStatus: ProxyStatus{
			ServiceID: r.ServiceID, Connected: r.Connected, Address: r.Address, Version: r.Version, ConnectedAt: model.FromMillis(r.ConnectedAt),
			Accepted: r.Accepted, AcceptedAt: model.FromMillis(r.AcceptedAt), Refusal: r.Refusal, RefusedAt: model.FromMillis(r.RefusedAt), Refusing: r.Refusing,
			Problem: cmp.Or(r.Problem, r.ExposeProblem), NotListening: r.NotListening, ExposeChecks: r.ExposeChecks,
		},
	}, nil
}

// Proxies asks for the agent's own proxies and gateways, by ID.
type Proxies struct{}

var _ = engine.DefineQuery[Proxies]("")

func (Proxies) Topics() []cache.Topic { return []cache.Topic{localServices, proxyStatuses} }

func (Proxies) Read(tx *engine.ReadTx) ([]LocalProxy, error) {
	return selectProxies(tx.Conn, func(r *localProxyRow) bool { return tx.May(model.ServiceResource.Read(r.Service)) })
}

// ListProxies is [Proxies] for a reader of the file.
func ListProxies(c *sqlite.Conn) ([]LocalProxy, error) {
	return selectProxies(c, func(*localProxyRow) bool { return true })
}

func selectProxies(c *sqlite.Conn, visible func(*localProxyRow) bool) ([]LocalProxy, error) {
	return sqlite.SelectVisibleAs(c, visible, (*localProxyRow).proxy, `
		SELECT s.id AS service_id, s.name AS service, s.kind, coalesce(s.port, l.port, 0) AS port,
			coalesce(x.problem, '') AS expose_problem, `+proxyRowColumns+`
		FROM local_services s
		LEFT JOIN port_leases l ON l.service_id = s.id
		LEFT JOIN proxy_statuses p ON p.service_id = s.id
		LEFT JOIN exposing_proxies x ON x.proxy_id = s.id
		WHERE s.kind != '' ORDER BY s.id`)
}

// ExposedChecks asks for the listeners that a proxy needs for the checks that it exposes, by port.
type ExposedChecks struct{ ProxyID string }

var _ = engine.DefineQuery[ExposedChecks]("")

func (q ExposedChecks) Topics() []cache.Topic {
	return []cache.Topic{exposedChecksTopic.Named(q.ProxyID)}
}

// Read goes by the right to the checks' service, which a proxy's own token has.
func (q ExposedChecks) Read(tx *engine.ReadTx) ([]model.ExposePath, error) {
	type exposed struct {
		model.ExposePath
		Service string
	}
	return sqlite.SelectVisibleAs(tx.Conn,
		func(e *exposed) bool { return tx.May(model.ServiceResource.Read(e.Service)) },
		func(e *exposed) (model.ExposePath, error) { return e.ExposePath, nil }, `
		SELECT e.port AS listener_port, e.path, e.local_port AS local_path_port, e.protocol, 1 AS parsed_from_check,
			x.destination_name AS service
		FROM exposed_ports e CROSS JOIN exposing_proxies x ON x.proxy_id = e.proxy_id
		WHERE e.proxy_id = ? AND e.check_id IS NOT NULL ORDER BY e.port`, q.ProxyID)
}
