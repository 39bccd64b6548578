package gossip

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/muster/muster/agent/internal/loop"
)

// announcePause is the time between two joins of an agent that is known by a former address.
const announcePause = time.Second

// Meet has the agent join the member whose server port is at that address. It does not block.
//
// It is for a server that answers there but does not know this agent, as after it has lost its
// data. Serf would take up to a minute to find out, and the leader removes unknown nodes sooner.
func (p *Pool) Meet(serverAddress string) {
	select {
	case p.toMeet <- serverAddress:
	default: // the join that is waiting reaches the same pool
	}
}

// meetServers serves [Pool.Meet] until ctx ends.
func (p *Pool) meetServers(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case address := <-p.toMeet:
			servers := p.Membership().Servers
			i := slices.IndexFunc(servers, func(m Member) bool { return m.ServerAddress() == address })
			if i < 0 || !p.takesPart() {
				continue
			}
			if err := p.join([]string{servers[i].gossipAddress().String()}); err != nil {
				p.opts.Logger.Debug("cannot join a server that does not know this agent", "server", address, "error", err)
			}
		}
	}
}

// noteIfMisplaced is given each piece of news about a member with this agent's node ID.
func (p *Pool) noteIfMisplaced(m *Member) {
	if own := p.address.Load(); own != nil && m.Name == p.opts.Name && m.gossipAddress().String() != *own {
		p.misplaced.Raise()
	}
}

// announceAddress serves an agent that has come back at a new address, as a pod does, until ctx ends:
//
//  1. It joins. The others still take the old address for alive, and so ignore the new one.
//  2. Some seconds later they find that the old one has failed.
//  3. Nothing would tell them the new one before the next exchange of states, in up to a minute.
//
// So it joins again. If that member has the old address too, its answer starts the next round.
func (p *Pool) announceAddress(ctx context.Context) {
	for p.misplaced.Wait(ctx, loop.Forever) && loop.Sleep(ctx, announcePause) && p.takesPart() {
		others := slices.DeleteFunc(p.Members(), func(m Member) bool { return m.Status != Alive || m.Name == p.opts.Name })
		if len(others) == 0 {
			continue
		}
		other := &others[rand.N(len(others))]
		p.opts.Logger.Debug("another member has this agent at a former address: joining again", "member", other.Name)
		if err := p.join([]string{other.gossipAddress().String()}); err != nil {
			p.misplaced.Raise() // to try another
		}
	}
}
