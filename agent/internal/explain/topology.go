package explain

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/muster/muster/store"
)

// The bounds of a topology.
const (
	maxNeighbors = 100
	maxProxies   = 20
	maxTargets   = 50
	maxFailovers = 10
)

// A Topology is a service with those that it calls and those that call it.
type Topology struct {
	Datacenter string
	// Node is the agent that has answered, and DefaultAllow its verdict where no intention matches.
	Node         string
	DefaultAllow bool

	Service     Service
	Upstreams   []Neighbor
	Downstreams []Neighbor
	// Truncated means that a bound has left something out, and Filtered that the token has.
	Truncated, Filtered bool
}

// A Service is one box of a topology.
type Service struct {
	Name       string
	Datacenter string
	// Kind is that of a gateway, "prepared-query", or empty.
	Kind   string
	Hidden bool
	Error  string `json:",omitzero"`
	// Health is nil if it is not known.
	Health *Health `json:",omitzero"`
	// Proxies has the worst first, and MoreProxies counts those that are left out.
	Proxies     []Proxy
	MoreProxies int
}

// Health counts instances by their worst check.
type Health struct{ Passing, Warning, Critical int }

func (h *Health) add(in *store.Instance) {
	switch in.Status() {
	case store.Passing:
		h.Passing++
	case store.Warning:
		h.Warning++
	default:
		h.Critical++
	}
}

// A Neighbor is an upstream or a downstream, with the connection between it and the service.
type Neighbor struct {
	Service
	Via       Via
	Intention Decision
	// Protocol and Targets are those of an upstream's chain.
	Protocol string `json:",omitzero"`
	Targets  []Target
}

// A Decision is what the intentions say of a connection.
type Decision struct {
	// Verdict is "allow", "deny", "layer7" or "unknown".
	Verdict string
	// Default means that no intention matches. Otherwise Source and Destination are the names in the one that does.
	Default     bool
	Source      string `json:",omitzero"`
	Destination string `json:",omitzero"`
}

// A Target is a set of instances that a chain leads to.
type Target struct {
	Pool
	// Weight is a percentage of the requests that take the Route, which is empty for all others.
	Weight   float64
	Route    string
	Failover []Pool
}

// A Pool is the proxies that take the traffic of a service, or of one of its subsets.
type Pool struct {
	ID         string
	Service    string
	Subset     string
	Datacenter string
	Error      string `json:",omitzero"`
	// Health is nil if it is not known.
	Health *Health `json:",omitzero"`
	// Intention is about the Service, which a redirect or a split may have put in place of the upstream.
	Intention Decision
}

// A mapper builds one topology.
type mapper struct {
	*scan
	Topology
	// pools are by the ID of their target.
	pools map[string]Pool
}

// Map returns the topology of a service in the datacenter that ctx is addressed to.
func Map(ctx context.Context, env *Env, service string) (Topology, error) {
	if err := checkName("service", service); err != nil {
		return Topology{}, err
	}
	s, err := newScan(ctx, env)
	if err != nil {
		return Topology{}, err
	}
	self, err := s.callerNamed(ctx, service)
	if err != nil {
		return Topology{}, err
	}
	m := &mapper{scan: s, pools: map[string]Pool{}}
	m.Topology = Topology{Datacenter: s.home, Node: s.Node, DefaultAllow: s.Default.Authorized}
	m.Service = m.describe(ctx, s.home, self.name)
	upstreams, err := m.upstreamsOf(ctx, self)
	if err != nil {
		return Topology{}, err
	}
	downstreams, err := m.downstreamsOf(ctx, self)
	if err != nil {
		return Topology{}, err
	}
	for _, l := range m.bounded(upstreams) {
		m.Upstreams = append(m.Upstreams, m.upstream(ctx, self, l))
	}
	for _, l := range m.bounded(downstreams) {
		n := Neighbor{Service: m.describe(ctx, s.home, l.name), Via: l.via, Intention: Decision{Verdict: "unknown"}}
		if n.Kind != string(store.TerminatingGatewayKind) {
			n.Intention = m.decision(ctx, l.name, self.name)
		}
		m.Downstreams = append(m.Downstreams, n)
	}
	return m.Topology, ctx.Err()
}

// bounded puts first what somebody has asked for by name.
func (m *mapper) bounded(found links) []link {
	all := slices.SortedFunc(maps.Values(found), func(a, b link) int {
		return cmp.Or(cmp.Compare(a.via, b.via), cmp.Compare(a.name, b.name), cmp.Compare(a.datacenter, b.datacenter), cmp.Compare(a.kind, b.kind))
	})
	return limit(m, all, maxNeighbors)
}

func limit[T any](m *mapper, all []T, most int) []T {
	m.Truncated = m.Truncated || len(all) > most
	return all[:min(len(all), most)]
}

// errorText returns why something is not known. It is empty for what the token may not read.
func (m *mapper) errorText(err error) string {
	if isDenied(err) {
		m.Filtered = true
		return ""
	}
	return clip(err.Error())
}

func (m *mapper) describe(ctx context.Context, dc, name string) Service {
	service := Service{Name: name, Datacenter: dc}
	own, err := m.instances(ctx, dc, name)
	var meshInstances listing
	if err == nil {
		meshInstances, err = m.meshInstances(ctx, dc, name)
	}
	if err != nil {
		service.Hidden, service.Error = isDenied(err), m.errorText(err)
		return service
	}
	m.Filtered = m.Filtered || own.partial || meshInstances.partial
	if service.Hidden = own.partial && len(own.all) == 0; !service.Hidden {
		service.Health = new(Health)
	}
	for i := range own.all {
		service.Health.add(&own.all[i])
		if kind := own.all[i].Service.Kind; kind != "" && kind != store.ConnectProxy {
			service.Kind, service.Proxies = string(kind), append(service.Proxies, m.observe(dc, &own.all[i]))
		}
	}
	for i := range meshInstances.all {
		if meshInstances.all[i].Service.Kind != "" {
			service.Proxies = append(service.Proxies, m.observe(dc, &meshInstances.all[i]))
		}
	}
	slices.SortStableFunc(service.Proxies, func(a, b Proxy) int { return cmp.Compare(problemRank(b), problemRank(a)) })
	service.MoreProxies = max(len(service.Proxies)-maxProxies, 0)
	service.Proxies = service.Proxies[:len(service.Proxies)-service.MoreProxies]
	return service
}

func problemRank(p Proxy) int {
	switch {
	case p.State != ProxyAccepted && p.State != ProxyUnknown:
		return 3
	case p.Status != store.Passing:
		return 2
	case p.State == ProxyAccepted:
		return 1
	}
	return 0
}

func (m *mapper) decision(ctx context.Context, source, destination string) Decision {
	i, err := m.decide(ctx, m.home, source, destination)
	switch {
	case err != nil:
		return Decision{Verdict: "unknown"}
	case i != nil:
		return Decision{Verdict: cmp.Or(string(i.Action), "layer7"), Source: i.SourceName, Destination: i.DestinationName}
	case m.Default.Authorized:
		return Decision{Verdict: string(store.Allow), Default: true}
	}
	return Decision{Verdict: string(store.Deny), Default: true}
}

func (m *mapper) upstream(ctx context.Context, self *caller, l link) Neighbor {
	n := Neighbor{Service: Service{Name: l.name, Datacenter: l.datacenter, Kind: l.kind}, Via: l.via, Intention: Decision{Verdict: "unknown"}}
	if l.kind != "" {
		return n
	}
	n.Service = m.describe(ctx, l.datacenter, l.name)
	if self.kind == store.TerminatingGatewayKind {
		return n // the intentions are about its callers, and it follows no chain
	}
	n.Intention = m.decision(ctx, self.name, l.name)
	chain, _, err := get(ctx, m.scan, m.home, l.chain)
	if err != nil {
		n.Error = cmp.Or(n.Error, m.errorText(err))
		return n
	}
	n.Protocol = chain.Protocol
	for _, b := range limit(m, branchesOf(&chain, Request{}), maxTargets) {
		target := Target{Pool: m.pool(ctx, self, b.targets[0]), Weight: b.weight, Route: clip(describeRoute(b.route))}
		for _, t := range limit(m, b.targets[1:], maxFailovers) {
			target.Failover = append(target.Failover, m.pool(ctx, self, t))
		}
		n.Targets = append(n.Targets, target)
	}
	// The destination's proxy decides, so after a redirect the upstream's own name plays no part.
	if len(n.Targets) > 0 && !slices.ContainsFunc(n.Targets, func(t Target) bool { return t.Service != n.Targets[0].Service }) {
		n.Intention = n.Targets[0].Intention
	}
	return n
}

func (m *mapper) pool(ctx context.Context, self *caller, t *store.ChainTarget) Pool {
	p, known := m.pools[t.ID]
	if known {
		return p
	}
	p = Pool{ID: t.ID, Service: t.Service, Subset: t.ServiceSubset, Datacenter: t.Datacenter, Intention: m.decision(ctx, self.name, t.Service)}
	var err error
	if p.Health, err = m.healthOf(ctx, t); err != nil {
		p.Error = m.errorText(err)
	}
	m.pools[t.ID] = p
	return p
}

func (m *mapper) healthOf(ctx context.Context, t *store.ChainTarget) (*Health, error) {
	if t.Peer != "" {
		return nil, errNoPeering
	}
	meshInstances, err := m.meshInstances(ctx, t.Datacenter, t.Service)
	if err != nil {
		return nil, err
	}
	members, err := inSubset(t, meshInstances.all)
	m.Filtered = m.Filtered || meshInstances.partial
	if err != nil || meshInstances.partial && len(members) == 0 {
		return nil, err
	}
	health := new(Health)
	for _, in := range members {
		health.add(in)
	}
	return health, nil
}
