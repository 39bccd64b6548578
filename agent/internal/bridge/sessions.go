package bridge

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

// copyWait is how long a new session waits for the copy of its node.
const copyWait = 5 * time.Second

// A newSession is the body of a request for one, as every version of Consul reads it.
type newSession struct {
	Name                string
	Node, Behavior, TTL string `json:",omitzero"`
	LockDelay           store.Duration
	// NodeChecks has the IDs of all its checks. Some versions take an empty one to mean that it has no others either.
	NodeChecks []string
}

// rewriteSession takes the JSON of a [store.Session]. It ties one of Muster's nodes to the check of its
// copy in the place of serfHealth, and waits for that copy, since the node may have only just joined.
func (mgr *manager) rewriteSession(ctx context.Context, r *Request) error {
	var s store.Session
	if err := json.Unmarshal(r.Body, &s); err != nil {
		return store.Errorf(store.Invalid, "Request decode failed: %v", err)
	}
	body := newSession{
		Name: s.Name, Node: s.Node, Behavior: s.Behavior, TTL: s.TTL, LockDelay: store.Duration(s.LockDelay), NodeChecks: slices.Concat(s.Checks, s.NodeChecks),
	}
	if s.ServiceChecks != nil {
		for _, c := range *s.ServiceChecks {
			body.NodeChecks = append(body.NodeChecks, c.ID)
		}
	}
	if l := mgr.link.Load(); l != nil && mgr.isMember(s.Node) {
		for i, id := range body.NodeChecks {
			if id == store.SerfCheckID {
				body.NodeChecks[i] = store.CopyCheckID
			}
		}
		if !l.mirror.awaitCopy(ctx, s.Node, body.NodeChecks) {
			return store.Errorf(store.Rejected, "Consul has no copy of node %q yet: see muster bridge status", s.Node)
		}
	}
	slices.Sort(body.NodeChecks)
	body.NodeChecks = slices.Compact(body.NodeChecks)
	var err error
	r.Body, err = json.Marshal(body)
	return err
}

// awaitCopy waits a little for Consul to have a node's copy, with those of its checks passing that pass
// here. It reports whether there is a copy, or Consul is not heard from and so nobody can tell.
func (m *mirror) awaitCopy(ctx context.Context, node string, checkIDs []string) bool {
	name := strings.ToLower(node)
	for deadline := time.Now().Add(copyWait); ; {
		var ours, theirs *store.WholeNode
		if v := m.inMuster.Load(); v != nil {
			ours = v.nodes[name]
		}
		v := m.inConsul.Load()
		if v != nil {
			theirs = v.nodes[name]
		}
		isCopied := theirs != nil && theirs.IsCopy()
		lags := func(id string) bool { return (id == store.CopyCheckID || isUsable(ours, id)) && !isUsable(theirs, id) }
		if isCopied && !slices.ContainsFunc(checkIDs, lags) {
			return true
		}
		if time.Now().After(deadline) || !loop.Sleep(ctx, minPause) {
			return isCopied || v == nil
		}
	}
}

// isUsable reports whether a session can be tied to a check of a node, which may be nil.
func isUsable(n *store.WholeNode, checkID string) bool {
	return n != nil && slices.ContainsFunc(n.Checks, func(c store.Check) bool { return c.ID == checkID && c.Status != store.Critical })
}
