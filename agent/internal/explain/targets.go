package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

// A targetState is what was found at one target.
type targetState struct {
	target *store.ChainTarget
	steps  []Step
	// serving has the proxies that get its traffic, and gateways the mesh gateways on the way, by datacenter.
	serving  []*store.Instance
	gateways []gatewayHop
	// final means that the caller's proxy sees a healthy endpoint, so it does not fail over whatever lies behind that.
	final bool
}

// follow takes each branch of the chain that the request may take. With direct, there is no chain.
func (w *walk) follow(ctx context.Context, start way, direct bool) {
	if !w.mayRead(w.To) {
		w.add(registrationStage.hidden(w.To))
		return
	}
	branches := []branch{{weight: 100, targets: []*store.ChainTarget{{Service: w.To, Datacenter: cmp.Or(w.ToDatacenter, w.home)}}}}
	protocol := ""
	if !direct {
		chain, _, err := get(ctx, w.scan, w.home, start.chain)
		if store.CodeOf(err) == store.Rejected {
			w.add(chainStage.step(Broken, ChainBroken, "%v.", err).advise("Write that entry again, or delete it. Until then, proxies keep the last chain that they had."))
			return
		}
		if err != nil {
			w.add(chainStage.unread("the chain of "+w.To, err))
			return
		}
		branches, protocol = branchesOf(&chain, w.request), chain.Protocol
		branches = slices.DeleteFunc(branches, func(b branch) bool { return b.weight == 0 })
		w.add(w.checkChain(ctx, start.chain, &chain, branches))
	}
	if start.transparent {
		// The proxy is given a way only to the names that it may call, wherever those lead.
		if step := w.checkConnection(ctx, w.home, start.chain.Service); step.Status == Broken {
			w.add(step)
		}
	}
	if len(branches) > maxTargets {
		w.add(chainStage.step(Unknown, DependsOnRequest, "Only the first %d of %d targets are followed.", maxTargets, len(branches)).advise(requestAdvice))
	}
	for i := range branches[:min(len(branches), maxTargets)] {
		w.followBranch(ctx, &branches[i], protocol, len(branches) > 1)
	}
}

func (w *walk) checkChain(ctx context.Context, q store.DiscoveryChain, chain *store.Chain, branches []branch) Step {
	if q.Overrides.Protocol != "" && chain.Nodes[chain.StartNode].Resolver != nil {
		q.Overrides.Protocol = ""
		if plain, _, err := get(ctx, w.scan, w.home, q); err == nil && plain.Nodes[plain.StartNode].Resolver == nil {
			return chainStage.step(Warning, RoutingIgnored, "The routes and splits of %s do not apply, as the upstream's protocol is set to %s.", w.To, chain.Protocol).
				advise("Remove the protocol from the upstream's config, or from the UpstreamConfig of the caller's service-defaults.")
		}
	}
	if chain.Default {
		return chainStage.ok("No router, splitter or resolver applies to %s, which is called by %s.", w.To, chain.Protocol)
	}
	details := make([]string, len(branches))
	for i := range branches {
		b := &branches[i]
		names := make([]string, len(b.targets))
		for j, t := range b.targets {
			names[j] = w.nameTarget(t)
		}
		details[i] = shareOf(b) + " to " + strings.Join(names, ", or else ")
	}
	return chainStage.ok("The chain of %s (%s) has %s.", w.To, chain.Protocol, count(len(branches), "target")).with(details...)
}

func shareOf(b *branch) string {
	share := fmt.Sprintf("%v%% of traffic", b.weight)
	if b.route != nil {
		return share + " with " + describeRoute(b.route)
	}
	return share
}

func (w *walk) nameTarget(t *store.ChainTarget) string {
	name := t.Service
	if t.ServiceSubset != "" {
		name += " (subset " + t.ServiceSubset + ")"
	}
	if !w.isHome(t.Datacenter) {
		name += " in " + t.Datacenter
	}
	return name
}

// followBranch follows one branch to the first of its targets that has a healthy instance, as Envoy does.
func (w *walk) followBranch(ctx context.Context, b *branch, protocol string, oneOfMany bool) {
	var steps []Step
	var reached targetState
	for i, t := range b.targets {
		if reached = w.inspectTarget(ctx, t); has(reached.steps, Broken) {
			if steps = append(steps, reached.steps...); reached.final {
				break
			}
			continue
		}
		for j := range steps {
			if steps[j].Status == Broken {
				steps[j].Status = Warning
			}
		}
		if steps = append(steps, reached.steps...); i > 0 {
			steps = append(steps, chainStage.step(Warning, FailedOver, "Traffic for %s fails over to %s.", w.nameTarget(b.targets[0]), w.nameTarget(t)).
				advise("It returns by itself once the first target has a healthy instance."))
		}
		break
	}
	if has(reached.steps, Broken) {
		reached = targetState{target: b.targets[0]}
	}
	if t := reached.target; t.Peer == "" {
		steps = append(steps, w.checkIntention(ctx, reached, w.request.after(b)))
		steps = append(steps, w.checkProtocol(ctx, reached, protocol)...)
		steps = append(steps, w.checkTrust(ctx, t.Datacenter)...)
		for _, c := range reached.gateways {
			steps = append(steps, w.checkEnvoys("the mesh gateways of "+c.datacenter, c.datacenter, proxyGroup{proxies: c.serving})...)
		}
		steps = append(steps, w.checkProxies(ctx, t.Datacenter, proxyGroup{service: t.Service, proxies: reached.serving, topics: inboundTopics})...)
	}
	for i := range steps {
		if steps[i].Status == Broken && oneOfMany {
			steps[i].Text = clip(steps[i].Text + " That is " + shareOf(b) + ".")
		}
	}
	w.add(steps...)
}

func (w *walk) inspectTarget(ctx context.Context, t *store.ChainTarget) targetState {
	a, name := targetState{target: t}, w.nameTarget(t)
	end := func(step Step) targetState {
		a.steps = append(a.steps, step)
		return a
	}
	if t.Peer != "" {
		return end(chainStage.step(Broken, Peering, "The chain leads to %s in the peer %s, and Muster has no peering.", t.Service, t.Peer).
			advise("Name a datacenter in the service-resolver, in place of the peer."))
	}
	own, err := w.instances(ctx, t.Datacenter, t.Service)
	var meshInstances listing
	if err == nil {
		meshInstances, err = w.meshInstances(ctx, t.Datacenter, t.Service)
	}
	if err != nil {
		return end(w.unreached(t.Datacenter, name, err))
	}
	if len(own.all) > 0 {
		a.steps = append(a.steps, registrationStage.ok("%s has %s.", w.nameTarget(&store.ChainTarget{Service: t.Service, Datacenter: t.Datacenter}), count(len(own.all), "instance")))
	}
	if len(meshInstances.all) == 0 {
		return end(w.noMeshInstance(ctx, t, own, meshInstances))
	}
	members, err := inSubset(t, meshInstances.all)
	switch {
	case err != nil:
		return end(chainStage.step(Broken, ChainBroken, "The filter of %s cannot be applied: %v.", name, err).advise("Correct it in the service-resolver."))
	case len(members) == 0 && meshInstances.partial:
		return end(chainStage.hidden("whether " + name + " has members"))
	case len(members) == 0:
		return end(emptySubset(t, name, "proxy", "A filter is applied to the sidecars, which take their instance's tags and meta unless they have their own."))
	}
	var health Step
	health, a.serving = w.checkPool(t, name, members, own)
	if health.Status == Broken && meshInstances.partial {
		health = healthStage.hidden("whether " + name + " has healthy instances besides these").with(health.Details...)
	}
	a.steps = append(a.steps, health)
	if slices.ContainsFunc(a.serving, func(in *store.Instance) bool { return in.Service.Kind == store.TerminatingGatewayKind }) {
		behind := w.behindGateway(ctx, &a, own)
		if behind.Status == Broken && a.serving[0].Service.Kind != store.TerminatingGatewayKind {
			behind.Status = Warning // its sidecars still serve
		}
		a.steps, a.final = append(a.steps, behind), behind.Status == Broken
	}
	if !w.isHome(t.Datacenter) {
		w.inspectMeshGateways(ctx, &a)
	}
	return a
}

// unreached is the step for a read that has failed in a target's datacenter.
func (s *scan) unreached(dc, what string, err error) Step {
	switch {
	case errors.Is(err, datacenter.ErrNoPath):
		return chainStage.step(Broken, DatacenterUnreachable, "There is no path to the datacenter %s.", dc).
			advise("Check its name, and that its servers are in muster members -wan.")
	case !s.isHome(dc) && store.CodeOf(err) == store.Unavailable:
		// Its servers being away does not stop traffic to its instances.
		return chainStage.step(Unknown, DatacenterUnreachable, "The datacenter %s does not answer: %v.", dc, err).
			advise("Look at its servers in muster members -wan. Meanwhile proxies keep the last instances that they had there, if any.")
	}
	return registrationStage.unread(what, err)
}

func emptySubset(t *store.ChainTarget, name, noun, hint string) Step {
	return chainStage.step(Broken, EmptySubset, "%s is empty: no %s passes its filter.", name, noun).with(t.Subset.Filter).
		advise("Correct the filter in the service-resolver, or register instances that pass it. %s", hint)
}

// noMeshInstance says why nothing takes mesh traffic for a target.
func (w *walk) noMeshInstance(ctx context.Context, t *store.ChainTarget, own, meshInstances listing) Step {
	if meshInstances.partial {
		return sidecarStage.hidden("whether " + t.Service + " has a sidecar")
	}
	entries, _, err := get(ctx, w.scan, t.Datacenter, store.ConfigEntries{Kind: string(store.TerminatingGatewayKind)})
	if err != nil {
		return sidecarStage.unread("the terminating gateways", err)
	}
	for i := range entries {
		if w.linkOf(ctx, t, entries[i].Name) != nil {
			return sidecarStage.step(Broken, NoTerminatingGateway, "%s is behind the terminating gateway %s, which has no instance.", t.Service, entries[i].Name).
				advise("Start one: muster connect envoy -gateway terminating -register -service %s", shellWord(entries[i].Name))
		}
	}
	if len(own.all) > 0 {
		return noSidecar(t.Service)
	}
	step := w.absent(ctx, t.Datacenter, t.Service, own)
	if step.Cause == NotRegistered && !strings.EqualFold(t.Service, w.To) {
		return chainStage.step(Broken, TargetMissing, "The chain of %s leads to %s, which is not registered.", w.To, w.nameTarget(t)).
			advise("Register it, or correct the router, splitter or resolver that names it.")
	}
	return step
}

// checkPool goes by the same test of an endpoint as the xDS server. own has the instances behind any sidecars.
func (w *walk) checkPool(t *store.ChainTarget, name string, members []*store.Instance, own listing) (step Step, serving []*store.Instance) {
	type place struct{ node, id string }
	behind := make(map[place]*store.Instance, len(own.all))
	for i := range own.all {
		behind[place{own.all[i].Node.Name, own.all[i].Service.ID}] = &own.all[i]
	}
	var excluded []exclusion
	for _, in := range members {
		if proxy.EndpointOf(in, t.Subset.OnlyPassing).Healthy {
			serving = append(serving, in)
		} else {
			excluded = append(excluded, w.exclusionOf(t.Datacenter, in, behind[place{in.Node.Name, in.Service.Proxy.DestinationServiceID}], t.Subset.OnlyPassing))
		}
	}
	noun := "instance"
	if kind := members[0].Service.Kind; kind != "" && kind != store.ConnectProxy {
		noun = strings.ReplaceAll(string(kind), "-", " ")
	}
	return checkHealth(name, noun, len(members), excluded), serving
}

// protocolOf returns what the first serving sidecar listens for, or "" if that is not known.
func (w *walk) protocolOf(ctx context.Context, a targetState) proxy.Protocol {
	if len(a.serving) == 0 || a.serving[0].Service.Kind != store.ConnectProxy {
		return ""
	}
	p, err := w.configured(ctx, a.target.Datacenter, &a.serving[0].Service)
	if err != nil {
		return ""
	}
	settings, _ := proxy.ParseSettings(p.Config) // what is wrong with them shows in the proxy's state
	return cmp.Or(settings.Protocol, "tcp")
}

func (w *walk) checkProtocol(ctx context.Context, a targetState, spoken string) []Step {
	heard := w.protocolOf(ctx, a)
	if spoken == "" || heard == "" || string(heard) == spoken {
		return nil
	}
	return []Step{chainStage.step(Warning, ProtocolMismatch, "%s calls %s by %s, but %s listens for %s.", w.source, a.target.Service, spoken, nameOf(a.serving[0]), heard).
		advise("That works only if the services themselves agree. Set the Protocol once, in the destination's service-defaults, and in no proxy's config.")}
}
