package watch

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

// A gathering fills in one state. It goes on past a value that has not come yet, so that all
// sources start at once.
type gathering struct {
	*proxy.State
	set *Set
	// waiting means that the state lacks something that it cannot do without.
	waiting bool
}

// need returns a value without which the proxy is sent nothing.
func need[T any](g *gathering, what string, source Source[T]) T {
	value, known := want(g, what, source)
	g.waiting = g.waiting || !known
	return value
}

// want returns a value that the proxy can do without if it is refused. If it is only late, the
// proxy waits: what it has is better than a configuration with parts missing.
func want[T any](g *gathering, what string, source Source[T]) (value T, known bool) {
	value, known, err := Get(g.set, source)
	refused := IsRefusal(err)
	if refused || err != nil && !known {
		g.fault(what, err)
	}
	g.waiting = g.waiting || !known && !refused
	return value, known
}

// IsRefusal tells an error that is not worth waiting out from one that may pass soon. It holds until
// someone changes something, or it is another datacenter's.
func IsRefusal(err error) bool {
	_, remote := errors.AsType[remoteError](err)
	return remote || slices.Contains([]store.Code{store.Denied, store.Invalid, store.NotFound, store.Rejected, store.TooLarge}, store.CodeOf(err))
}

func (g *gathering) fault(what string, err error) {
	g.Faults = append(g.Faults, fmt.Errorf("%s: %w", what, err))
}

// Revoked returns an error if the servers no longer know the token, during a pass of the set. A client
// agent learns that from its reads long before it looks the token up again.
func Revoked(s *Set) error {
	// Any token may read the roots.
	if _, _, err := Get(s, meshTrust{}); store.CodeOf(err) == store.Denied {
		return err
	}
	return nil
}

// Merged returns a proxy's registration with the config entries merged into it, during a pass of the set.
// Until those are known it returns nil, perhaps with the reason.
func Merged(s *Set, registered *store.Service) (*store.Service, error) {
	if !s.hub.env.MergeEntries {
		return registered, nil
	}
	defaults, known, err := Get(s, answerTo(store.CentralConfigOf(&registered.Proxy)))
	if !known {
		return nil, err
	}
	merged := *registered
	merged.Proxy = defaults.Merge(registered.Proxy)
	return &merged, nil
}

// State gathers the state of a proxy or a gateway, during a pass of the set. Unless it is whole, only
// its Faults are of use. A mesh gateway leads to formerDatacenters even if the agent does not know them.
func State(s *Set, service store.Service, formerDatacenters []string) (state *proxy.State, whole bool) {
	g := &gathering{set: s, State: &proxy.State{Agent: s.hub.env.Agent, Service: service}}
	var err error
	if g.Settings, err = proxy.ParseSettings(service.Proxy.Config); err != nil {
		g.fault("Proxy.Config", err)
	}
	trusted := need(g, "the roots", meshTrust{})
	g.TrustDomain, g.Roots = trusted.domain, trusted.roots
	g.Mesh = need(g, "the mesh entry", entryOf[store.MeshEntry]("mesh", "mesh"))
	switch service.Kind {
	case store.ConnectProxy:
		g.sidecar()
	case store.IngressGatewayKind:
		g.ingress()
	case store.TerminatingGatewayKind:
		g.terminating()
	case store.MeshGatewayKind:
		g.meshGateway(formerDatacenters)
	}
	return g.State, !g.waiting
}

func (g *gathering) sidecar() {
	p := &g.Service.Proxy
	g.Leaf = need(g, "the certificate", leafOf{service: p.DestinationServiceName})
	g.Intentions = need(g, "the intentions", intentionsTo(p.DestinationServiceName))
	g.Exposed = p.Expose.Paths
	if p.Expose.Checks {
		g.Exposed = slices.Concat(g.Exposed, need(g, "the exposed checks", localAnswerTo(store.ExposedChecks{ProxyID: g.Service.ID})))
	}
	for _, u := range p.Upstreams {
		if u.LocalBindPort != 0 || u.LocalBindSocketPath != "" {
			g.Upstreams = append(g.Upstreams, g.upstream(u))
		}
	}
	if p.Mode == "transparent" {
		g.transparent()
	}
}

func (g *gathering) upstream(registered store.Upstream) proxy.Upstream {
	u := proxy.Upstream{Upstream: registered}
	what := fmt.Sprintf("upstream %q", u.ID())
	var err error
	if u.Settings, err = proxy.ParseUpstreamSettings(u.Config); err != nil {
		g.fault(what, err)
	}
	switch {
	case u.DestinationPeer != "":
		g.fault(what, errors.New("DestinationPeer is not supported: Muster has no peering"))
	case u.IsQuery():
		if proxy.WayOf(u.MeshGateway.Mode) != proxy.Directly {
			g.fault(what, errors.New("MeshGateway is ignored: a prepared query's instances are dialled directly"))
		}
		var known bool
		if u.Queried, known = want(g, what, queriedBy{u.DestinationName, u.Datacenter}); known && u.Queried.Service == "" {
			g.fault(what, errors.New("there is no such prepared query"))
		}
	default:
		u.Chain = g.chain(what, u.ChainQuery(&g.Service.Proxy))
	}
	return u
}

// chain returns nil for one that is not known.
func (g *gathering) chain(what string, q store.DiscoveryChain) *store.Chain {
	c, known := want(g, what, answerTo(q))
	if !known {
		return nil
	}
	return &c
}

// transparent gathers the services that the proxy recognises by their addresses: those that the intentions
// let it call, and those that its registration lists.
func (g *gathering) transparent() {
	p := &g.Service.Proxy
	allowed := need(g, "the services that it may call", answerTo(store.MeshUpstreams{Service: p.DestinationServiceName, DefaultAllow: g.DefaultAllow}))
	listed := map[string]store.Upstream{}
	for _, u := range p.Upstreams {
		if u.DestinationType != "prepared_query" && u.DestinationPeer == "" && g.IsLocal(u.Datacenter) {
			listed[u.DestinationName] = u
		}
	}
	// Whoever may write a service can name any address for it, but not take another's virtual IP.
	assigned := map[netip.Addr]bool{}
	for _, service := range allowed {
		if ip, ok := proxy.ParseIP(service.VirtualIP); ok {
			assigned[ip] = true
		}
	}
	unassigned := func(addresses []netip.Addr) []netip.Addr {
		return slices.DeleteFunc(slices.Clone(addresses), func(ip netip.Addr) bool { return assigned[ip] })
	}
	for _, service := range allowed {
		u, isListed := listed[service.Name]
		if !isListed {
			u = g.unlistedUpstream(service.Name)
		}
		r := proxy.Reachable{Upstream: g.upstream(u)}
		if d := service.Destination; d != nil {
			addresses := slices.DeleteFunc(slices.Clone(d.Addresses), func(address string) bool {
				ip, _ := proxy.ParseIP(address)
				return assigned[ip] && address != service.VirtualIP
			})
			r.Destination = &proxy.Destination{Addresses: addresses, Port: d.Port}
		} else {
			addresses, _ := want(g, fmt.Sprintf("the addresses of %q", service.Name), addressesOf(service.Name))
			r.Virtual, r.Direct = unassigned(addresses.virtual), unassigned(addresses.direct)
			if ip, ok := proxy.ParseIP(service.VirtualIP); ok {
				r.Virtual = append(r.Virtual, ip)
			}
		}
		g.Reachable = append(g.Reachable, r)
	}
}

// unlistedUpstream returns an upstream with what the config entries say of all the service's upstreams.
func (g *gathering) unlistedUpstream(name string) store.Upstream {
	p := store.Proxy{DestinationServiceName: g.Service.Proxy.DestinationServiceName, Upstreams: []store.Upstream{{DestinationName: name}}}
	// A mode in the registration outranks more than one that was merged into it.
	if registered, _, _ := Get(g.set, Registration(g.Service.ID)); registered.Service != nil {
		p.MeshGateway = registered.Service.Proxy.MeshGateway
	}
	if !g.set.hub.env.MergeEntries {
		return p.Upstreams[0]
	}
	// No service has this name, so one answer serves for all. The protocol is then each chain's own.
	defaults := need(g, "the defaults of upstreams", answerTo(store.CentralConfig{Service: p.DestinationServiceName, Upstreams: store.ListNames(store.AnyService)}))
	p.Upstreams[0].DestinationName = store.AnyService
	u := defaults.Merge(p).Upstreams[0]
	u.DestinationName = name
	u.Config = withoutKey(u.Config, "protocol")
	return u
}

func withoutKey(config store.Opaque, key string) store.Opaque {
	config = maps.Clone(config)
	delete(config, key)
	return config
}
