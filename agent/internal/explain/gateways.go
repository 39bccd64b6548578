package explain

import (
	"context"
	"strings"

	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

type gatewayHop struct {
	datacenter string
	serving    []*store.Instance
}

// linkOf returns nil unless a terminating gateway is known to stand for the target.
func (w *walk) linkOf(ctx context.Context, t *store.ChainTarget, gateway string) *store.GatewayService {
	services, _, _ := get(ctx, w.scan, t.Datacenter, store.GatewayServices{Gateway: gateway})
	for i := range services {
		if s := &services[i]; s.GatewayKind == store.TerminatingGatewayKind && strings.EqualFold(s.Service, t.Service) {
			return s
		}
	}
	return nil
}

// behindGateway looks at what a terminating gateway passes the traffic on to.
func (w *walk) behindGateway(ctx context.Context, a *targetState, own listing) Step {
	t, gateway := a.target, a.serving[len(a.serving)-1] // the gateways come last
	name := w.nameTarget(t) + " behind " + gateway.Service.Name
	if link := w.linkOf(ctx, t, gateway.Service.Name); link != nil && link.Destination != nil {
		return healthStage.ok("%s is an external destination, which has no checks.", name).with(link.Destination.Addresses...)
	}
	if len(own.all) == 0 {
		return w.absent(ctx, t.Datacenter, t.Service, own)
	}
	members, err := inSubset(t, own.all)
	if err != nil {
		return healthStage.unread(name, err)
	}
	step := emptySubset(t, name, "instance", "")
	if len(members) > 0 {
		step, _ = w.checkPool(t, name, members, listing{})
	}
	if step.Status == Broken && own.partial {
		return healthStage.hidden("whether " + name + " has healthy instances besides these").with(step.Details...)
	}
	return step
}

// inspectMeshGateways looks at the mesh gateways on the way to another datacenter.
func (w *walk) inspectMeshGateways(ctx context.Context, a *targetState) {
	var through []string
	switch far := a.target.Datacenter; proxy.WayOf(a.target.MeshGateway.Mode) {
	case proxy.LocalGateway:
		through = []string{w.home, far}
	case proxy.RemoteGateway:
		through = []string{far}
	default:
		a.steps = append(a.steps, chainStage.ok("The proxies in %s are dialled directly, at their WAN addresses, and not through a mesh gateway.", far))
	}
	for i, dc := range through {
		step, serving := w.checkGateways(ctx, dc, i == 0)
		a.steps, a.gateways = append(a.steps, step), append(a.gateways, gatewayHop{dc, serving})
	}
}

func (w *walk) checkGateways(ctx context.Context, dc string, dialledBySidecar bool) (step Step, serving []*store.Instance) {
	what := "the mesh gateways of " + dc
	all, partial, err := get(ctx, w.scan, dc, store.MeshGateways{})
	if err != nil {
		return w.unreached(dc, what, err), nil
	}
	endpointOf := proxy.WANEndpointOf
	if w.isHome(dc) {
		endpointOf = proxy.EndpointOf
	}
	var usable []*store.Instance
	for i := range all {
		if !dialledBySidecar || proxy.IsIP(endpointOf(&all[i], false).Host) {
			usable = append(usable, &all[i])
		}
	}
	switch {
	case len(usable) > 0:
		step, serving = w.checkPool(&store.ChainTarget{Datacenter: dc}, "The way through "+dc, usable, listing{})
	case len(all) > 0:
		step = chainStage.step(Broken, MeshGatewayHostname, "The mesh gateways of %s have host names, which only another mesh gateway looks up.", dc).
			advise("Register them with IP addresses, or reach those of another datacenter by the MeshGateway mode local.")
	default:
		step = chainStage.step(Broken, NoMeshGateway, "The traffic is to go through a mesh gateway in %s, and there is none.", dc).
			advise("Start one there with muster connect envoy -gateway mesh -register, or change the MeshGateway mode.")
	}
	if step.Status == Broken && partial {
		return chainStage.hidden(what).with(step.Details...), nil
	}
	return step, serving
}
