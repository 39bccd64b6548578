package preflight

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/store"
)

// examineState finds what a restore stores, but an agent could not use, or would use to no effect.
func (r *Report) examineState(ctx context.Context, db *store.Store) error {
	// The nodes come first, as they tell which datacenter this is.
	for _, examine := range []func(context.Context, *store.Store) error{
		r.examineNodes, r.examinePolicies, r.examineAuthMethods, r.examineExtensions, r.examineResolvers, r.examineQueries,
	} {
		if err := examine(ctx, db); err != nil {
			return fmt.Errorf("read the restored snapshot: %w", err)
		}
	}
	return nil
}

// elsewhere names a datacenter or a peer. It is empty for this datacenter.
func (r *Report) elsewhere(datacenter, peer string) string {
	switch {
	case peer != "":
		return fmt.Sprintf("the peer %q", peer)
	case datacenter != "" && datacenter != r.Datacenter:
		return fmt.Sprintf("the datacenter %q", datacenter)
	}
	return ""
}

// addOutOfReach reports a service that is in a peer, which is out of reach for good, or else in another datacenter.
func (r *Report) addOutOfReach(peer, kind, name, fact string) {
	if peer != "" {
		r.add(Blocker, kind, name, fact+", and Muster has no peering", "Register that service here as an external one, and use that.")
	} else {
		r.add(Warning, kind, name, fact+", which is out of reach until it runs Muster too",
			"Move that datacenter and federate the two, or register that service here as an external one.")
	}
}

func (r *Report) examineNodes(ctx context.Context, db *store.Store) error {
	nodes, err := store.Get(ctx, db, store.Unrestricted, store.Nodes{})
	if err != nil {
		return err
	}
	for _, n := range nodes {
		r.Datacenter = cmp.Or(r.Datacenter, n.Datacenter)
	}
	for _, n := range nodes {
		detail, err := store.Get(ctx, db, store.Unrestricted, store.NodeDetail{Node: n.Name})
		if err != nil {
			return err
		}
		for _, s := range detail.Services {
			r.examineService(n.Name+"/"+s.ID, &s)
		}
	}
	return nil
}

func (r *Report) examineService(name string, s *store.Service) {
	if s.ID == "consul" {
		r.sawVersion(s.Meta["version"])
	}
	if s.Kind == store.MeshGatewayKind {
		r.add(Warning, "services", name, "a mesh gateway will carry traffic only between datacenters that run Muster, and none to peers",
			"Make sure that nothing relies on it until the other datacenters have moved.")
	}
	for _, u := range s.Proxy.Upstreams {
		if place := r.elsewhere(u.Datacenter, u.DestinationPeer); place != "" {
			r.addOutOfReach(u.DestinationPeer, "services", name, fmt.Sprintf("its upstream %q is in %s", u.DestinationName, place))
		}
	}
}

func (r *Report) examinePolicies(ctx context.Context, db *store.Store) error {
	policies, err := store.Get(ctx, db, store.Unrestricted, store.Policies{})
	if err != nil {
		return err
	}
	for _, p := range policies {
		warnings, err := agent.ValidatePolicy(p)
		if err != nil {
			r.add(Blocker, "policies", p.Name, fmt.Sprintf("its tokens would be refused, as Muster cannot read its rules: %v", err),
				"Mend the rules with `consul acl policy update`.")
		}
		for _, warning := range warnings {
			r.add(Warning, "policies", p.Name, warning, "Make sure that no token relies on the block, and take it out.")
		}
	}
	return nil
}

func (r *Report) examineAuthMethods(ctx context.Context, db *store.Store) error {
	methods, err := store.Get(ctx, db, store.Unrestricted, store.AuthMethods{})
	if err != nil {
		return err
	}
	for _, m := range methods {
		rules, err := store.Get(ctx, db, store.Unrestricted, store.BindingRules{AuthMethod: m.Name})
		if err != nil {
			return err
		}
		if err := agent.ValidateAuthMethod(m, rules); err != nil {
			r.add(Blocker, "auth methods", m.Name, fmt.Sprintf("its tokens go on working, but logins would fail: %v", err),
				"Mend it in Consul, or move its clients to a jwt or kubernetes method and delete it.")
		}
	}
	return nil
}

// eachEntry decodes the settings of each config entry of a kind into a T.
func eachEntry[T any](ctx context.Context, db *store.Store, kind string, use func(name string, settings T)) error {
	entries, err := store.Get(ctx, db, store.Unrestricted, store.ConfigEntries{Kind: kind})
	if err != nil {
		return err
	}
	for _, e := range entries {
		if len(e.Settings) == 0 {
			continue
		}
		var settings T
		if err := json.Unmarshal(e.Settings, &settings); err != nil {
			return err
		}
		use(kind+"/"+e.Name, settings)
	}
	return nil
}

// storedOnly are the settings of proxies that Muster keeps and does not apply.
type storedOnly struct {
	RateLimits      *struct{}
	EnvoyExtensions []struct {
		Name     string
		Required bool
	}
}

func (r *Report) examineExtensions(ctx context.Context, db *store.Store) error {
	examine := func(name string, e storedOnly) {
		if e.RateLimits != nil {
			r.add(Warning, "config entries", name, "its RateLimits are stored, and not applied", "Limit the rate in the service.")
		}
		for _, x := range e.EnvoyExtensions {
			severity, problem := Warning, fmt.Sprintf("its Envoy extension %q is stored, and not applied", x.Name)
			if x.Required {
				severity, problem = Blocker, problem+". As it is required, the proxies would be sent nothing"
			}
			r.add(severity, "config entries", name, problem, "Do its work in the service or with an escape hatch, and take it out.")
		}
	}
	return cmp.Or(eachEntry(ctx, db, "proxy-defaults", examine), eachEntry(ctx, db, "service-defaults", examine))
}

// resolverTargets are the settings of a service-resolver that may name another datacenter or a peer.
type resolverTargets struct {
	Redirect *store.FailoverTarget
	Failover map[string]store.QueryFailover
}

func (r *Report) examineResolvers(ctx context.Context, db *store.Store) error {
	return eachEntry(ctx, db, "service-resolver", func(name string, e resolverTargets) {
		if to := e.Redirect; to != nil {
			if place := r.elsewhere(to.Datacenter, to.Peer); place != "" {
				r.addOutOfReach(to.Peer, "config entries", name, "it redirects to "+place)
			}
		}
		for _, subset := range slices.Sorted(maps.Keys(e.Failover)) {
			r.examineFailover("config entries", name, e.Failover[subset])
		}
	})
}

func (r *Report) examineQueries(ctx context.Context, db *store.Store) error {
	queries, err := store.Get(ctx, db, store.Unrestricted, store.PreparedQueries{})
	if err != nil {
		return err
	}
	for _, q := range queries {
		// The ID of a query without a name is a secret.
		r.examineFailover("prepared queries", cmp.Or(q.Name, "for "+q.Service.Service), q.Service.Failover)
	}
	return nil
}

// examineFailover reports the first place that is elsewhere.
func (r *Report) examineFailover(kind, name string, f store.QueryFailover) {
	var place string
	for _, datacenter := range f.Datacenters {
		place = cmp.Or(place, r.elsewhere(datacenter, ""))
	}
	for _, t := range f.Targets {
		place = cmp.Or(place, r.elsewhere(t.Datacenter, t.Peer))
	}
	if f.NearestN > 0 {
		place = cmp.Or(place, "the nearest datacenters")
	}
	if place != "" {
		r.add(Warning, kind, name, "its failover to "+place+" finds instances only in datacenters that run Muster, and none in a peer",
			"Keep enough instances in this datacenter until the others have moved.")
	}
}
