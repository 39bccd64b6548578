package bridge

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/agent/internal/cluster/gossip"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

// syncedMeta is a key that every agent puts into the meta of its node.
const syncedMeta = "consul-network-segment"

type dumpedNode struct {
	store.Node
	PeerName string
	Services []store.Service
	Checks   []store.Check
}

// nodes uses the one route that has every node with its services and checks, at one index.
func (c *consul) nodes(ctx context.Context, after position) (*view, error) {
	dump, index, err := get[[]dumpedNode](ctx, c, "/v1/internal/ui/nodes", after)
	if err != nil {
		return nil, err
	}
	var nodes []store.WholeNode
	for _, d := range dump {
		n := store.WholeNode{Node: d.Node, Services: d.Services, Checks: d.Checks}
		if isOverwrittenCopy(&n) {
			n.Node.Meta = map[string]string{store.CopyMeta: "overwritten"}
		}
		if d.PeerName == "" {
			nodes = append(nodes, n)
		}
	}
	if !slices.ContainsFunc(nodes, func(n store.WholeNode) bool { return isServer(&n) }) {
		return nil, errors.New("it shows none of its servers, so the bridge's token cannot read it all")
	}
	return viewOf(nodes, index), nil
}

// isOverwrittenCopy reports whether a copy has lost its mark to a registration that was not an agent's.
func isOverwrittenCopy(n *store.WholeNode) bool {
	_, synced := n.Node.Meta[syncedMeta]
	return !synced && !n.IsCopy() && n.SerfHealth() == "" && slices.ContainsFunc(n.Checks, func(c store.Check) bool { return c.ID == store.CopyCheckID })
}

// A member is one of Consul's gossip. Its statuses are numbered as Muster's are.
type member struct {
	Name   string
	Status int
	Tags   struct {
		Role string `json:"role"`
	}
}

func (m member) isAlive() bool { return m.Status == int(gossip.Alive) }

func (c *consul) members(ctx context.Context) ([]member, error) {
	all, _, err := get[[]member](ctx, c, "/v1/agent/members", position{})
	return all, err
}

// evict makes Consul forget an agent that has moved. While its gossip remembers one that has left or
// failed, its leader would remove the node's copy, or fail it, every minute.
func (m *mirror) evict(ctx context.Context, name string, inCatalog *store.WholeNode, members func() ([]member, error)) error {
	all, err := members()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(known member) bool { return strings.EqualFold(known.Name, name) })
	switch {
	case i >= 0 && all[i].isAlive():
		return errLater
	case i >= 0:
		_, err = m.consul.put(ctx, "/v1/agent/force-leave/"+all[i].Name, url.Values{"prune": {"1"}}, nil)
	case inCatalog != nil:
		_, err = m.consul.put(ctx, "/v1/catalog/deregister", nil, deregistration{Node: inCatalog.Node.Name})
	default:
		return nil
	}
	if err != nil {
		return err
	}
	// Consul's leader removes the node when it hears of this, and must not find the copy in its place.
	loop.Sleep(ctx, retryPause)
	return errLater
}

// restoreSerfHealth gives serfHealth to an agent that has returned to Consul soon after it was evicted. Consul's
// leader overlooks such a join for up to a minute, and until then the node could hold no lock.
func (m *mirror) restoreSerfHealth(ctx context.Context, n *store.WholeNode, members func() ([]member, error)) error {
	if _, syncedByAgent := n.Node.Meta[syncedMeta]; !syncedByAgent || n.SerfHealth() != "" {
		return nil
	}
	all, err := members()
	if err != nil || !slices.ContainsFunc(all, func(known member) bool { return known.Name == n.Node.Name && known.isAlive() }) {
		return err
	}
	serfHealth := store.Check{ID: store.SerfCheckID, Name: "Serf Health Status", Status: store.Passing, Output: "Agent alive and reachable"}
	_, err = m.consul.put(ctx, "/v1/catalog/register", nil, registrationsOf(store.WholeNode{Node: n.Node, Checks: []store.Check{serfHealth}})[""])
	return err
}
