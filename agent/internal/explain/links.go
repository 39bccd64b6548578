package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/store"
)

// maxChains bounds the chains that are searched for a service's callers.
const maxChains = 500

var errNoPeering = errors.New("it is in a peer, and Muster has no peering")

// Via says what makes one service the upstream of another.
type Via string

// The values of a Via.
const (
	ViaDeclaration Via = "declared"
	ViaGateway     Via = "gateway"
	// ViaIntention is for a transparent proxy, which reaches whatever it is allowed to.
	ViaIntention Via = "intention"
)

// A caller is a service with what it makes its connections through.
type caller struct {
	// name is spelled as in its certificate, since intentions match that exactly.
	name string
	// kind is that of a gateway, or else empty.
	kind          store.ServiceKind
	own           listing
	meshInstances listing
	sidecars      []*store.Instance
	native        bool
}

func (s *scan) callerNamed(ctx context.Context, name string) (c *caller, err error) {
	c = &caller{name: name}
	if c.own, err = s.instances(ctx, s.home, name); err != nil {
		return nil, err
	}
	if c.meshInstances, err = s.meshInstances(ctx, s.home, name); err != nil {
		return nil, err
	}
	for i := range c.own.all {
		service := &c.own.all[i].Service
		c.name, c.native = service.Name, c.native || service.Connect.Native
		if service.Kind != store.ConnectProxy {
			c.kind = cmp.Or(c.kind, service.Kind)
		}
	}
	for i := range c.meshInstances.all {
		if in := &c.meshInstances.all[i]; in.Service.Kind == store.ConnectProxy {
			c.name, c.sidecars = in.Service.Proxy.DestinationServiceName, append(c.sidecars, in)
		}
	}
	return c, nil
}

// A link is a neighbor that has yet to be described.
type link struct {
	name, datacenter, kind string
	via                    Via
	chain                  store.DiscoveryChain
}

type linkKey struct{ name, datacenter, kind string }

type links map[linkKey]link

// add keeps the first link to each neighbor, unless an intention only implies that one.
func (all links) add(l link) {
	key := linkKey{strings.ToLower(l.name), strings.ToLower(l.datacenter), l.kind}
	if old, known := all[key]; !known || old.via == ViaIntention && l.via != ViaIntention {
		all[key] = l
	}
}

func (m *mapper) upstreamsOf(ctx context.Context, self *caller) (links, error) {
	found := links{}
	if self.kind != "" {
		services, filtered, err := get(ctx, m.scan, m.home, store.GatewayServices{Gateway: self.name})
		m.Filtered = m.Filtered || filtered
		for i := range services {
			if s := &services[i]; s.GatewayKind == self.kind {
				found.add(link{name: s.Service, datacenter: m.home, via: ViaGateway, chain: store.DiscoveryChain{Service: s.Service}})
			}
		}
		return found, err
	}
	transparent := false
	for _, sidecar := range self.sidecars {
		p, err := m.configured(ctx, m.home, &sidecar.Service)
		if err != nil {
			return nil, err
		}
		transparent = transparent || isTransparent(&p)
		for i := range p.Upstreams {
			u := &p.Upstreams[i]
			if !isBound(u) || u.DestinationPeer != "" {
				continue
			}
			l := link{name: u.DestinationName, datacenter: cmp.Or(u.Datacenter, m.home), via: ViaDeclaration, chain: chainQuery(&p, u)}
			if isQuery(u) {
				l.kind = "prepared-query"
			}
			found.add(l)
		}
	}
	if !transparent {
		return found, nil
	}
	allowed, filtered, err := get(ctx, m.scan, m.home, store.MeshUpstreams{Service: self.name, DefaultAllow: m.Default.Authorized})
	m.Filtered = m.Filtered || filtered
	for _, s := range allowed {
		found.add(link{name: s.Name, datacenter: m.home, via: ViaIntention, chain: store.DiscoveryChain{Service: s.Name}})
	}
	return found, err
}

// downstreamsOf finds the callers in the service's own datacenter. No table is keyed by upstream, so
// it reads every registration: one answer, which all topologies share and no check's change outdates.
func (m *mapper) downstreamsOf(ctx context.Context, self *caller) (links, error) {
	found := links{}
	if self.kind != "" {
		return found, nil
	}
	ingresses, filtered, err := get(ctx, m.scan, m.home, store.IngressInstances{Service: self.name, WithoutPassing: true})
	if err != nil {
		return nil, err
	}
	for _, in := range slices.Concat(ingresses, self.meshInstances.all) {
		if kind := in.Service.Kind; kind == store.IngressGatewayKind || kind == store.TerminatingGatewayKind {
			found.add(link{name: in.Service.Name, via: ViaGateway})
		}
	}
	all, partial, err := get(ctx, m.scan, m.home, store.AllInstances{WithoutChecks: true})
	if store.CodeOf(err) == store.TooLarge {
		m.Truncated = true
		return found, nil
	}
	if err != nil {
		return nil, err
	}
	m.Filtered = m.Filtered || filtered || partial
	leadsHere, err := m.namesLeadingTo(ctx, self.name)
	if err != nil {
		return nil, err
	}
	implied, err := m.impliedCallers(ctx, self)
	if err != nil {
		return nil, err
	}
	for i := range all {
		if all[i].Service.Kind != store.ConnectProxy {
			continue
		}
		p := &all[i].Service.Proxy
		if slices.ContainsFunc(p.Upstreams, func(u store.Upstream) bool {
			return isBound(&u) && !isQuery(&u) && u.DestinationPeer == "" && m.isHome(u.Datacenter) && leadsHere[strings.ToLower(u.DestinationName)]
		}) {
			found.add(link{name: p.DestinationServiceName, via: ViaDeclaration})
		} else if implied(p) {
			found.add(link{name: p.DestinationServiceName, via: ViaIntention})
		}
	}
	return found, nil
}

// namesLeadingTo returns, in lower case, a service's own name and those whose chains have it as a target.
func (m *mapper) namesLeadingTo(ctx context.Context, service string) (map[string]bool, error) {
	routed := map[string]bool{}
	for _, kind := range []string{"service-router", "service-splitter", "service-resolver"} {
		entries, _, err := get(ctx, m.scan, m.home, store.ConfigEntries{Kind: kind})
		if err != nil {
			return nil, err
		}
		for i := range entries {
			routed[entries[i].Name] = true
		}
	}
	names := map[string]bool{strings.ToLower(service): true}
	for _, name := range limit(m, slices.Sorted(maps.Keys(routed)), maxChains) {
		chain, _, _ := get(ctx, m.scan, m.home, store.DiscoveryChain{Service: name}) // a broken chain leads nowhere
		for _, t := range chain.Targets {
			if strings.EqualFold(t.Service, service) && m.isHome(t.Datacenter) {
				names[strings.ToLower(name)] = true
			}
		}
	}
	return names, nil
}

// impliedCallers returns a test for the sidecars that are transparent, and allowed to call a service.
func (m *mapper) impliedCallers(ctx context.Context, self *caller) (func(*store.Proxy) bool, error) {
	matches, _, err := get(ctx, m.scan, m.home, store.MatchIntentions{Services: store.ListNames(self.name)})
	if isDenied(err) || err == nil && len(self.meshInstances.all) == 0 {
		m.Filtered = m.Filtered || err != nil
		return func(*store.Proxy) bool { return false }, nil
	}
	if err != nil {
		return nil, err
	}
	// The intentions come by precedence, so none counts after the first for every source.
	allowed, others := map[string]bool{}, m.Default.Authorized
	for _, i := range matches[self.name] {
		if i.SourceName == store.AnyService {
			others = i.Action != store.Deny
			break
		}
		if _, decided := allowed[i.SourceName]; !decided {
			allowed[i.SourceName] = i.Action != store.Deny
		}
	}
	modes, global, err := m.centralModes(ctx)
	return func(p *store.Proxy) bool {
		name := p.DestinationServiceName
		allow, decided := allowed[name]
		return (allow || !decided && others) && cmp.Or(p.Mode, modes[name], global) == "transparent" && !strings.EqualFold(name, self.name)
	}, err
}

// centralModes returns the modes that config entries give proxies: by service, and for all others.
func (m *mapper) centralModes(ctx context.Context) (modes map[string]string, global string, err error) {
	if !m.MergeEntries {
		return nil, "", nil
	}
	entries, _, err := get(ctx, m.scan, m.home, store.ConfigEntries{Kind: "service-defaults"})
	if err != nil {
		return nil, "", err
	}
	modes = make(map[string]string, len(entries))
	for _, e := range entries {
		// One that was stored unchecked may not decode.
		var defaults struct{ Mode string }
		if json.Unmarshal(e.Settings, &defaults) == nil {
			modes[e.Name] = defaults.Mode
		}
	}
	defaults, _, err := get(ctx, m.scan, m.home, store.CentralConfig{Service: store.AnyService})
	return modes, defaults.Proxy.Mode, err
}
