package gossip

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
)

// conflictPings is how many pings a member may leave unanswered before it counts as not running.
const conflictPings = 3

// noteSameID is given each piece of news about a member with this agent's node ID.
func (p *Pool) noteSameID(m *Member) {
	p.noteIfMisplaced(m)
	if p.opts.WAN {
		return // an ID need only be unique in its datacenter, whose own pool sees to that
	}
	p.sameID.add(new(*m))
	if notify := p.opts.OnSameID; notify != nil {
		notify()
	}
}

// sameID holds the latest news of each member that has this agent's node ID, the agent included.
type sameID struct {
	mu      sync.Mutex
	members map[nameAndAddress]*Member
}

type nameAndAddress struct{ name, address string }

func (m *Member) gossipAddress() *net.UDPAddr { return &net.UDPAddr{IP: m.Addr, Port: int(m.Port)} }

func (m *Member) nameAndAddress() nameAndAddress {
	return nameAndAddress{m.Name, m.gossipAddress().String()}
}

func (s *sameID) add(m *Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[nameAndAddress]*Member{}
	}
	key := m.nameAndAddress()
	if earlier := s.members[key]; earlier != nil && !earlier.Syncing {
		m.Syncing = false // Serf also passes on news that is out of date
	}
	s.members[key] = m
}

// remove forgets m, unless there has been news of it since.
func (s *sameID) remove(m *Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if key := m.nameAndAddress(); s.members[key] == m {
		delete(s.members, key)
	}
}

func (s *sameID) list() []*Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.members))
}

// IDConflicts returns the other running agents that have this agent's node ID. Gossip takes seconds to
// notice a crash, so each is pinged: this agent's former self does not answer.
func (p *Pool) IDConflicts() (conflicts []*Member) {
	self := p.Self()
	for _, m := range p.sameID.list() {
		if m.nameAndAddress().address != self.nameAndAddress().address && p.respondsToPing(m) {
			conflicts = append(conflicts, m)
		} else {
			p.sameID.remove(m)
		}
	}
	return conflicts
}

func (p *Pool) respondsToPing(m *Member) bool {
	for range conflictPings {
		if _, err := p.serf.Memberlist().Ping(m.Name, m.gossipAddress()); err == nil {
			return true
		}
	}
	return false
}

// An IDConflictError says that another running agent has this agent's node ID.
type IDConflictError struct{ Other *Member }

func (e *IDConflictError) Error() string {
	return fmt.Sprintf("member %q at %s has conflicting node ID %q with this agent: "+
		"give the copy a node_id and a node_name of its own, or an empty data directory, and restart it",
		e.Other.Name, e.Other.gossipAddress(), e.Other.ID)
}

// Withdraw stops gossiping for good, in favour of another agent with its ID. The pool is empty from then on, and
// refuses to join. It does not announce that it leaves, as the other may have the same name.
func (p *Pool) Withdraw(reason *IDConflictError) error {
	p.withdrawn.Store(reason)
	defer p.invalidate()
	return p.serf.Shutdown()
}

// Withdrawn returns the reason that was given to [Pool.Withdraw], if it has been called.
func (p *Pool) Withdrawn() error {
	if reason := p.withdrawn.Load(); reason != nil {
		return reason
	}
	return nil
}
