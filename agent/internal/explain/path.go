package explain

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/store"
)

// A Question asks whether one service can reach another.
type Question struct {
	From, To string
	// ToDatacenter chooses among upstreams of the same name. It may be empty.
	ToDatacenter string
	// Path and Method describe an HTTP request. Both may be empty.
	Path, Method string
}

// A walk follows one path.
type walk struct {
	*scan
	Question
	request Request
	// source is the caller's name in its certificate.
	source string
	steps  []Step
}

// A way is how the caller's connections start.
type way struct {
	chain store.DiscoveryChain
	// proxies are those of the caller that have the upstream. A native service has none, and follows no chain.
	proxies     []*store.Instance
	transparent bool
}

func (w *walk) add(steps ...Step) { w.steps = append(w.steps, steps...) }

// Path follows a connection from a service in the datacenter that ctx is addressed to. The token
// must be able to read one of the two services.
func Path(ctx context.Context, env *Env, q Question) (Report, error) {
	request, err := Request{Path: q.Path, Method: q.Method}.checked()
	if err = cmp.Or(checkName("from", q.From), checkName("to", q.To), err); err != nil {
		return Report{}, err
	}
	if len(q.ToDatacenter) > maxNameLength {
		return Report{}, store.Errorf(store.Invalid, "Invalid to-dc: it is longer than the limit of %d bytes", maxNameLength)
	}
	s, err := newScan(ctx, env)
	if err != nil {
		return Report{}, err
	}
	from, err := s.callerNamed(ctx, q.From)
	if err != nil && (!isDenied(err) || !s.mayRead(q.To)) {
		return Report{}, err
	}
	w := &walk{scan: s, Question: q, request: request, source: q.From}
	// Without the caller's proxies, the rest is followed as for an upstream with no settings.
	start, goesOn := way{chain: store.DiscoveryChain{Service: q.To, Datacenter: q.ToDatacenter}}, true
	if err != nil {
		w.add(registrationStage.hidden(q.From))
	} else {
		w.source = from.name
		goesOn = w.inspectCaller(ctx, from, &start)
	}
	// Without a CA no Envoy starts and no chain compiles, so all that follows would only be its symptoms.
	if authority := w.authorityOf(ctx, w.home); authority.Status == Broken {
		w.add(authority)
	} else if goesOn {
		w.add(authority)
		w.follow(ctx, start, from != nil && from.native && len(start.proxies) == 0)
		w.add(w.checkProxies(ctx, w.home, w.callersOf(ctx, start))...)
	}
	fine := fmt.Sprintf("Nothing is broken between %s and %s.", q.From, q.To)
	return conclude(s.Node, arrange(w.steps), fine), ctx.Err()
}

// inspectCaller looks at the caller, and fills in its way. It reports whether there is any more to follow.
func (w *walk) inspectCaller(ctx context.Context, from *caller, start *way) (goesOn bool) {
	if len(from.own.all) > 0 {
		w.add(registrationStage.ok("%s has %s.", from.name, count(len(from.own.all), "instance")))
	} else if len(from.sidecars) == 0 {
		w.add(w.absent(ctx, w.home, w.From, from.own))
		return true
	}
	switch {
	case from.kind == store.IngressGatewayKind:
		w.inspectIngress(ctx, from, start)
	case from.kind != "":
		w.add(sidecarStage.step(Broken, NotACaller, "%s is a %s, which only passes on the connections of others.", from.name, from.kind).
			advise("Name the service that calls. The gateway is looked at on the way."))
		return false
	case len(from.sidecars) > 0:
		w.add(sidecarStage.ok("%s has %s.", from.name, count(len(from.sidecars), "sidecar")))
		return w.inspectSidecars(ctx, from, start)
	case from.native:
		w.add(sidecarStage.ok("%s speaks the mesh's TLS itself, so it needs no upstream and follows no chain.", from.name))
	case from.meshInstances.partial:
		w.add(sidecarStage.hidden("whether " + from.name + " has a sidecar"))
	default:
		w.add(noSidecar(from.name))
	}
	return true
}

func noSidecar(service string) Step {
	return sidecarStage.step(Broken, NoSidecar, "%s has no sidecar, so it is not in the mesh.", service).
		advise("Register it with connect { sidecar_service {} }, and start the proxy. For plain DNS, run: muster explain %s", shellWord(service))
}

func (w *walk) inspectIngress(ctx context.Context, from *caller, start *way) {
	for i := range from.own.all {
		if in := &from.own.all[i]; in.Service.Kind == store.IngressGatewayKind {
			start.proxies = append(start.proxies, in)
		}
	}
	services, _, err := get(ctx, w.scan, w.home, store.GatewayServices{Gateway: from.name})
	i := slices.IndexFunc(services, func(s store.GatewayService) bool {
		return s.GatewayKind == store.IngressGatewayKind && strings.EqualFold(s.Service, w.To)
	})
	switch {
	case err != nil:
		w.add(upstreamStage.unread("the services of "+from.name, err))
	case i >= 0:
		start.chain = store.DiscoveryChain{Service: services[i].Service}
		w.add(upstreamStage.ok("%s leads to %s on port %d (%s).", from.name, w.To, services[i].Port, services[i].Protocol).with(services[i].Hosts...))
	case !w.mayRead(w.To):
		w.add(upstreamStage.hidden("whether " + from.name + " leads to " + w.To))
	default:
		w.add(upstreamStage.step(Broken, NotOnIngress, "No listener of the ingress gateway %s leads to %s.", from.name, w.To).
			advise("Add it to the ingress-gateway entry, as muster connect expose does. A wildcard covers only services of its listener's protocol."))
	}
}

// A sidecarUpstream is how one sidecar calls the destination.
type sidecarUpstream struct {
	sidecar     *store.Instance
	upstream    store.Upstream
	chain       store.DiscoveryChain
	transparent bool
}

func (w *walk) inspectSidecars(ctx context.Context, from *caller, start *way) (goesOn bool) {
	var found []sidecarUpstream
	var lacking []string
	for _, sidecar := range from.sidecars {
		p, err := w.configured(ctx, w.home, &sidecar.Service)
		if err != nil {
			w.add(upstreamStage.unread("the defaults of "+from.name, err))
			return true
		}
		u, transparent := w.upstreamIn(&p)
		if u == nil {
			lacking = append(lacking, nameOf(sidecar)+" has "+listUpstreams(&p))
			continue
		}
		found, start.proxies = append(found, sidecarUpstream{sidecar, *u, chainQuery(&p, u), transparent}), append(start.proxies, sidecar)
	}
	missing := upstreamStage.step(Broken, NoUpstream, "%s has no upstream %s, and is not in transparent mode.", from.name, w.destination()).with(lacking...).
		advise("Add an upstream with destination_name = %q and a local_bind_port to its sidecar, and call that port.", w.To)
	switch {
	case len(found) == 0 && from.meshInstances.partial:
		w.add(upstreamStage.hidden("whether other sidecars of " + from.name + " have the upstream").with(lacking...))
		return true
	case len(found) == 0:
		w.add(missing)
		return true
	case len(lacking) > 0:
		missing.Text = clip(fmt.Sprintf("The upstream %s is missing from %d of the %d sidecars of %s.", w.To, len(lacking), len(from.sidecars), from.name))
		w.add(missing.as(Warning))
	}
	// This agent's own sidecar is the one of which most is known.
	d := found[max(slices.IndexFunc(found, func(d sidecarUpstream) bool { return w.ownProxy(w.home, d.sidecar) != nil }), 0)]
	start.chain, start.transparent = d.chain, d.transparent
	step := w.checkUpstream(from.name, &d)
	if slices.ContainsFunc(found, func(other sidecarUpstream) bool { return other.chain != d.chain }) {
		step = step.with("Its sidecars differ in this upstream. What follows is for " + nameOf(d.sidecar) + ".")
	}
	w.add(step)
	return step.Status == OK
}

func (w *walk) destination() string {
	if w.ToDatacenter == "" {
		return w.To
	}
	return w.To + " in " + w.ToDatacenter
}

// upstreamIn returns the upstream by which a proxy reaches the destination, or nil. Unless the question
// names a datacenter, the caller's own comes first.
func (w *walk) upstreamIn(p *store.Proxy) (found *store.Upstream, transparent bool) {
	var elsewhere, unbound *store.Upstream
	for i := range p.Upstreams {
		u := &p.Upstreams[i]
		if !strings.EqualFold(u.DestinationName, w.To) {
			continue
		}
		here := strings.EqualFold(cmp.Or(u.Datacenter, w.home), cmp.Or(w.ToDatacenter, w.home)) && !isQuery(u) && u.DestinationPeer == ""
		switch {
		case here && isBound(u):
			return u, false
		case here:
			unbound = u
		case isBound(u) && w.ToDatacenter == "":
			elsewhere = cmp.Or(elsewhere, u)
		}
	}
	if elsewhere == nil && isTransparent(p) && w.isHome(w.ToDatacenter) {
		return cmp.Or(unbound, &store.Upstream{DestinationName: w.To}), true
	}
	return elsewhere, false
}

func listUpstreams(p *store.Proxy) string {
	var names []string
	for i := range p.Upstreams {
		if u := &p.Upstreams[i]; isBound(u) {
			names = append(names, strings.TrimSuffix(u.DestinationName+" in "+u.Datacenter, " in "))
		}
	}
	if len(names) == 0 {
		return "no upstream with a port"
	}
	return "the upstreams " + strings.Join(names, ", ")
}

func (w *walk) checkUpstream(from string, d *sidecarUpstream) Step {
	u := &d.upstream
	at := u.LocalBindSocketPath
	if u.LocalBindPort != 0 {
		at = net.JoinHostPort(cmp.Or(strings.Trim(u.LocalBindAddress, "[]"), "127.0.0.1"), strconv.Itoa(u.LocalBindPort))
	}
	switch {
	case u.DestinationPeer != "":
		return upstreamStage.step(Broken, Peering, "The upstream %s names the peer %s, and Muster has no peering.", w.To, u.DestinationPeer).
			advise("Federate the datacenters, and give the upstream a datacenter in place of the peer.")
	case isQuery(u):
		return upstreamStage.step(Unknown, PreparedQuery, "The upstream %s, at %s, is a prepared query, which is not followed.", w.To, at).
			advise("GET /v1/query/NAME/execute?connect shows what it finds.")
	case d.transparent:
		return upstreamStage.ok("%s is in transparent mode, and reaches %s by its virtual IP.", from, w.To).
			with("Whether its traffic is redirected to the proxy cannot be seen from here.")
	}
	return upstreamStage.ok("%s has the upstream %s at %s.", from, strings.TrimSuffix(w.To+" in "+u.Datacenter, " in "), at)
}

// callersOf returns the caller's proxies, with the words by which their trouble shows to be about this path.
func (w *walk) callersOf(ctx context.Context, start way) proxyGroup {
	p := proxyGroup{service: w.source, proxies: start.proxies, topics: []string{w.To, "outbound_listener"}}
	chain, _, _ := get(ctx, w.scan, w.home, start.chain) // an error has been reported
	for _, t := range chain.Targets {
		p.topics = append(p.topics, t.Service)
	}
	for _, node := range chain.Nodes {
		p.failsOver = p.failsOver || node.Resolver != nil && node.Resolver.Failover != nil
	}
	return p
}
