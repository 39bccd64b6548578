package bridge

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/store"
)

// requireManagement guards what hands over every token, and the datacenter itself.
func requireManagement(p store.Permit) error {
	if err := p.Require(store.ACLResource.Write("")); err != nil {
		return err
	}
	return p.Require(store.OperatorResource.Write(""))
}

// checkConsul refuses a cluster that is not this datacenter's Consul, or would judge tokens otherwise.
func (mgr *manager) checkConsul(ctx context.Context, c *consul) error {
	type agentSelf struct {
		Config      struct{ Datacenter string }
		DebugConfig struct {
			// The default policy has moved in Consul 1.11.
			ACLDefaultPolicy    string
			ACLResolverSettings struct{ ACLDefaultPolicy string }
		}
		Stats struct {
			Build struct {
				Muster string `json:"muster_version"`
			} `json:"build"`
		}
	}
	self, _, err := get[agentSelf](ctx, c, "/v1/agent/self", position{})
	if err != nil {
		return store.Errorf(store.Rejected, "Cannot ask Consul: %v", err)
	}
	hasACLs, err := c.requireManagementToken(ctx)
	denies := self.DebugConfig.ACLDefaultPolicy == "deny" || self.DebugConfig.ACLResolverSettings.ACLDefaultPolicy == "deny"
	switch {
	case self.Stats.Build.Muster != "":
		return store.Errorf(store.Rejected, "The agent at that address is Muster, and not Consul")
	case self.Config.Datacenter != mgr.Datacenter:
		return store.Errorf(store.Rejected, "Consul's datacenter is %q, and Muster's is %q", self.Config.Datacenter, mgr.Datacenter)
	case err != nil:
		return err
	case hasACLs != mgr.ACLs || hasACLs && denies != mgr.DefaultDeny:
		return store.Errorf(store.Rejected, "Muster's acl.enabled and acl.default_policy must be the same as Consul's")
	}
	return nil
}

func (c *consul) requireManagementToken(ctx context.Context) (hasACLs bool, err error) {
	own, _, err := get[store.Token](ctx, c, "/v1/acl/token/self", position{})
	switch {
	case statusOf(err) == http.StatusUnauthorized:
		return false, nil
	case err != nil:
		return true, store.Errorf(store.Rejected, "Cannot ask Consul about the bridge's token: %v", err)
	case !slices.ContainsFunc(own.Policies, func(l store.Link) bool { return l.ID == store.ManagementPolicyID }):
		return true, store.Errorf(store.Rejected, "The bridge's token needs the policy global-management: Consul leaves out of its lists what a token may not read")
	}
	return true, nil
}

// requireEmpty keeps a bridge from wiping a cluster that is in use.
func (mgr *manager) requireEmpty(ctx context.Context) error {
	held, err := mgr.store.Holdings(ctx, "")
	if err != nil {
		return err
	}
	// A new cluster has its servers' nodes, and the tokens and entries of their configuration.
	held = slices.DeleteFunc(held, func(kind string) bool { return kind == "other nodes" || kind == "ACL data" || kind == "config entries" })
	nodes, err := store.Get(ctx, mgr.store, store.Unrestricted, store.WholeNodes{})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(nodes, func(n store.WholeNode) bool { return n.SerfHealth() == "" }) {
		held = append(held, "external nodes")
	}
	if len(mgr.clients()) > 0 {
		held = append(held, "clients")
	}
	if len(held) > 0 {
		return store.Errorf(store.Rejected, "A bridge starts on new servers, and this cluster has %s", strings.Join(held, ", "))
	}
	return nil
}

// requireAllMoved refuses while something on Consul's side would go on there alone, with locks of its own.
func (mgr *manager) requireAllMoved(ctx context.Context) error {
	l := mgr.link.Load()
	if l == nil {
		return store.Errorf(store.Unavailable, "The leader has yet to take up the bridge")
	}
	v, err := l.consul.nodes(ctx, position{})
	if err != nil {
		return store.Errorf(store.Rejected, "Cannot ask Consul: %v", err)
	}
	members, err := l.consul.members(ctx)
	if err != nil {
		return store.Errorf(store.Rejected, "Cannot ask Consul: %v", err)
	}
	clients := clientsIn(v)
	for _, m := range members { // gossip hears of a new one before the catalog does
		if m.isAlive() && m.Tags.Role == "node" && !slices.Contains(clients, m.Name) {
			clients = append(clients, m.Name)
		}
	}
	if len(clients) > 0 {
		return errStillThere("Consul still has the clients", clients)
	}
	sessions, _, err := get[[]store.Session](ctx, l.consul, "/v1/session/list", position{})
	if err != nil {
		return store.Errorf(store.Rejected, "Cannot ask Consul: %v", err)
	}
	var inUse []string
	for _, n := range v.nodes {
		hasSession := slices.ContainsFunc(sessions, func(s store.Session) bool { return s.Node == n.Node.Name && s.Name != store.HeartbeatSession })
		if n.SerfHealth() == store.Passing && (hasSession || len(n.Services) > 1) {
			inUse = append(inUse, n.Node.Name)
		}
	}
	if len(inUse) > 0 {
		return errStillThere("Services or sessions are still on Consul's servers", inUse)
	}
	return nil
}

func errStillThere(what string, nodes []string) error {
	slices.Sort(nodes)
	return store.Errorf(store.Rejected, "%s %q (%d in all): move them, or use -force", what, nodes[:min(len(nodes), 10)], len(nodes))
}
