package xds

import (
	"slices"
	"strconv"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/muster/muster/agent/internal/xds/translate"
)

// A delta is the agent's side of the incremental xDS protocol, on one stream.
type delta struct {
	secrets, clusters, endpoints, listeners, routes *ledger

	send   func(*discoveryv3.DeltaDiscoveryResponse) error
	nonces int
}

func newDelta(send func(*discoveryv3.DeltaDiscoveryResponse) error) *delta {
	return &delta{
		send:      send,
		secrets:   newLedger("extensions.transport_sockets.tls.v3.Secret", false),
		clusters:  newLedger("config.cluster.v3.Cluster", true),
		endpoints: newLedger("config.endpoint.v3.ClusterLoadAssignment", false),
		listeners: newLedger("config.listener.v3.Listener", true),
		routes:    newLedger("config.route.v3.RouteConfiguration", false),
	}
}

func (d *delta) ledgers() []*ledger {
	return []*ledger{d.secrets, d.clusters, d.endpoints, d.listeners, d.routes}
}

// idle reports whether the proxy has answered every response.
func (d *delta) idle() bool {
	return !slices.ContainsFunc(d.ledgers(), func(l *ledger) bool { return len(l.unanswered) > 0 })
}

// ledgerOf returns nil for a type that the agent does not serve.
func (d *delta) ledgerOf(typeURL string) *ledger {
	for _, l := range d.ledgers() {
		if l.typeURL == typeURL {
			return l
		}
	}
	return nil
}

// receive takes a request, which may answer a response.
func (d *delta) receive(l *ledger, r *discoveryv3.DeltaDiscoveryRequest) (verdict, error) {
	if l == d.endpoints && !d.clusters.subscribed {
		// Envoy asks for clusters first, unless one is still waiting for its endpoints: the last stream
		// broke between the two. It then needs them even in the version that it has.
		r.InitialResourceVersions = nil
	}
	v := l.settle(r)
	if l == d.clusters && len(v.accepted) > 0 {
		// They may have been refused for want of one of these.
		d.listeners.resend(d.listeners.refused())
		d.routes.resend(d.routes.refused())
	}
	return v, l.subscribe(r)
}

// assignments are the endpoints of a proxy's clusters.
type assignments struct {
	known map[string]translate.Resource
	// failed names those that cannot be read.
	failed []string
}

// advance sends what the proxy lacks and is ready for. It is called again after each request and change.
//
// The order makes before it breaks: nothing is sent before what it leads to is in use, and nothing is
// removed while something may lead to it. Envoy accepts a cluster only once that has its endpoints.
func (d *delta) advance(c *translate.Config, endpoints assignments) error {
	if err := d.sendNamed(d.secrets, c.Secrets); err != nil {
		return err
	}
	if err := d.sendClusters(c); err != nil {
		return err
	}
	if err := d.sendEndpoints(c, endpoints); err != nil {
		return err
	}
	if d.clusters.subscribed && !d.clusters.ready() || awaitsAny(d.secrets, c.Secrets) || awaitsAny(d.endpoints, c.Pools) {
		return nil
	}
	if err := d.sendListeners(c); err != nil {
		return err
	}
	if err := d.sendRoutes(c); err != nil {
		return err
	}
	if len(c.Keep) > 0 || !d.usesOnly(c) {
		return nil
	}
	return d.sendRemovals(c)
}

func (d *delta) respond(l *ledger, resources []translate.Resource, removed []string) error {
	d.nonces++
	response := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: l.typeURL, Nonce: strconv.Itoa(d.nonces), RemovedResources: removed}
	for _, r := range resources {
		response.Resources = append(response.Resources, &discoveryv3.Resource{Name: r.Name, Version: r.Version, Resource: r.Body})
	}
	l.sent(response.Nonce, resources, removed)
	return d.send(response)
}

func (d *delta) respondIfAny(l *ledger, resources []translate.Resource, removed []string) error {
	// A proxy that starts waits for a first answer, even one that is empty.
	if len(resources)+len(removed) == 0 && (l.answered || !l.whole) {
		return nil
	}
	if !l.singly {
		return d.respond(l, resources, removed)
	}
	l.singly = false
	for name := range slices.Chunk(removed, 1) {
		if err := d.respond(l, nil, name); err != nil {
			return err
		}
	}
	return d.respondSingly(l, resources)
}

func (d *delta) respondSingly(l *ledger, resources []translate.Resource) error {
	for one := range slices.Chunk(resources, 1) {
		if err := d.respond(l, one, nil); err != nil {
			return err
		}
	}
	return nil
}

// awaited is the condition of a resource that the proxy waits for in vain, and would until it times out.
func awaited(_ string, i *item) bool { return i.due && !i.held }

func (d *delta) sendNamed(l *ledger, wanted map[string]translate.Resource) error {
	if !l.ready() {
		return nil
	}
	return d.respondIfAny(l, l.lacking(wanted), surplus(l, wanted, awaited))
}

func (d *delta) sendClusters(c *translate.Config) error {
	if !d.clusters.ready() {
		return nil
	}
	d.clusters.keepHeldVersions(c.Clusters, c.Provisional)
	lacks := d.clusters.lacking(c.Clusters)
	// A cluster that changes may come to lead to new ones, as it does when failover is added.
	added := slices.DeleteFunc(slices.Clone(lacks), func(r translate.Resource) bool { return d.clusters.items[r.Name] != nil })
	if len(added) > 0 {
		lacks = added
	}
	for _, r := range lacks {
		d.endpoints.resend(r.Needs)
	}
	return d.respondIfAny(d.clusters, lacks, nil)
}

func (d *delta) sendEndpoints(c *translate.Config, endpoints assignments) error {
	if !d.endpoints.ready() {
		return nil
	}
	lacks := d.endpoints.lacking(endpoints.known)
	for _, name := range endpoints.failed {
		// A proxy that has endpoints keeps them. One that has none must not be left waiting.
		if i := d.endpoints.items[name]; i != nil && awaited(name, i) {
			lacks = append(lacks, translate.Endpoints(name, nil))
		}
	}
	return d.respondIfAny(d.endpoints, lacks, surplus(d.endpoints, c.Pools, awaited))
}

// awaitsAny reports whether the proxy has asked for one of the wanted resources, and has none of it yet.
func awaitsAny[T any](l *ledger, wanted map[string]T) bool {
	for name, i := range l.items {
		if _, isWanted := wanted[name]; isWanted && awaited(name, i) {
			return true
		}
	}
	return false
}

// sendListeners removes in the same response, since a new listener may take the address of an old one.
func (d *delta) sendListeners(c *translate.Config) error {
	if !d.listeners.ready() {
		return nil
	}
	lacks := d.listeners.lacking(c.Listeners)
	for _, r := range lacks {
		d.routes.resend(r.Needs)
	}
	removed := surplus(d.listeners, c.Listeners, func(name string, _ *item) bool {
		return !slices.ContainsFunc(c.Keep, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	return d.respondIfAny(d.listeners, lacks, removed)
}

// sendRoutes gives each a response of its own: Envoy drops those that follow one which it refuses.
func (d *delta) sendRoutes(c *translate.Config) error {
	if !d.routes.ready() {
		return nil
	}
	if err := d.respondSingly(d.routes, d.routes.lacking(c.Routes)); err != nil {
		return err
	}
	return d.respondIfAny(d.routes, nil, surplus(d.routes, c.Routes, awaited))
}

// usesOnly reports whether the proxy has accepted all the clusters, listeners and routes of c, and so
// has none that leads elsewhere.
func (d *delta) usesOnly(c *translate.Config) bool {
	if !d.clusters.ready() || !d.listeners.ready() || len(d.routes.unanswered) > 0 {
		return false
	}
	if len(d.clusters.lacking(c.Clusters))+len(d.listeners.lacking(c.Listeners))+len(d.routes.lacking(c.Routes)) > 0 {
		return false
	}
	for _, l := range c.Listeners {
		for _, name := range l.Needs {
			if i := d.routes.items[name]; i == nil || !i.held {
				return false
			}
		}
	}
	refusesAny := func(l *ledger, wanted map[string]translate.Resource) bool {
		return slices.ContainsFunc(l.refused(), func(name string) bool { return wanted[name].Name != "" })
	}
	return !refusesAny(d.clusters, c.Clusters) && !refusesAny(d.listeners, c.Listeners) && !refusesAny(d.routes, c.Routes)
}

func (d *delta) sendRemovals(c *translate.Config) error {
	if removed := surplus(d.clusters, c.Clusters, func(string, *item) bool { return true }); len(removed) > 0 {
		return d.respondIfAny(d.clusters, nil, removed)
	}
	// Envoy gives these up by itself, with the last thing that used them. Other clients may not.
	wasSent := func(_ string, i *item) bool { return i.version != "" }
	for l, removed := range map[*ledger][]string{
		d.endpoints: surplus(d.endpoints, c.Pools, wasSent),
		d.routes:    surplus(d.routes, c.Routes, wasSent),
		d.secrets:   surplus(d.secrets, c.Secrets, wasSent),
	} {
		if len(removed) > 0 && l.ready() {
			if err := d.respond(l, nil, removed); err != nil {
				return err
			}
		}
	}
	return nil
}
