package cluster

import (
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/agent/internal/cluster/gossip"
	"github.com/muster/muster/store"
)

// commandGaps names, for each command that some server lacks, one such server.
type commandGaps struct {
	membership *gossip.Membership
	// allComplete means that every server in gossip knows what this one does.
	allComplete bool
	lacking     map[string]string
	// allPeersComplete is set once that is known of every server in Raft's configuration too. It stays
	// true for this membership, as the leader adds only servers that are in gossip.
	allPeersComplete atomic.Bool
}

func (l *leadership) commandGaps() *commandGaps {
	membership := l.server.pool.Membership()
	if gaps := l.gaps.Load(); gaps != nil && gaps.membership == membership {
		return gaps
	}
	gaps := findGaps(membership, store.CommandTags())
	l.gaps.Store(gaps)
	return gaps
}

func findGaps(membership *gossip.Membership, tags []string) *commandGaps {
	gaps, complete := &commandGaps{membership: membership, allComplete: true, lacking: map[string]string{}}, gossip.NewCommandSet(tags)
	for _, m := range membership.Servers {
		gaps.allComplete = gaps.allComplete && m.Commands == complete
		if m.Status == gossip.Left || m.Commands == complete {
			continue
		}
		for _, tag := range tags {
			if !m.Commands.Has(tag) {
				gaps.lacking[tag] = m.Name
			}
		}
	}
	return gaps
}

// serverWithout names a server that may not know a tag, or returns "" if all do.
func (l *leadership) serverWithout(tag string) string {
	gaps := l.commandGaps()
	if server := gaps.lacking[tag]; server != "" {
		return server
	}
	if gaps.allPeersComplete.Load() || slices.Contains(firstTags, tag) {
		return ""
	}
	peers := l.server.raft.Servers()
	if gaps.allComplete && !slices.ContainsFunc(peers, gaps.hasNotMet) {
		gaps.allPeersComplete.Store(true)
		return ""
	}
	return unconfirmedPeer(gaps.membership, peers, tag)
}

func (g *commandGaps) hasNotMet(p raft.Server) bool {
	return !slices.ContainsFunc(g.membership.Servers, func(m gossip.Member) bool { return m.ID == string(p.ID) })
}

// unconfirmedPeer returns the ID of a server that Raft sends entries to, and that gossip does not
// show to know a tag. A leader that has just started may not have met every server, and one that
// has left stays in Raft's configuration for a moment.
func unconfirmedPeer(membership *gossip.Membership, peers []raft.Server, tag string) string {
	for _, p := range peers {
		knows := func(m gossip.Member) bool { return m.ID == string(p.ID) && m.Commands.Has(tag) }
		if !slices.ContainsFunc(membership.Servers, knows) {
			return string(p.ID)
		}
	}
	return ""
}

// firstTags are those of the first release, which every server knows. The list is final.
var firstTags = []string{
	"kv/1", "register/1", "deregister/1", "txn/1", "session-create/1", "session-destroy/1", "expire/1",
	"member/1", "member-remove/1", "coordinate/1", "autopilot/1", "import/1", "ca-set/1", "ca-drop-roots/1",
	"config-put/1", "config-delete/1", "intention-put/1", "intention-delete/1", "prepared-query-put/1", "prepared-query-delete/1",
	"acl-bootstrap/1", "acl-policy-put/1", "acl-policy-delete/1", "acl-role-put/1", "acl-role-delete/1",
	"acl-token-create/1", "acl-token-update/1", "acl-token-clone/1", "acl-token-delete/1", "acl-token-expire/1",
}
