package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// recountInterval is how long a quorum can go unnoticed that came about by the removal of a voter.
const recountInterval = 100 * time.Millisecond

// confirmations tell whether a quorum has accepted this server as its leader since some moment. Raft's
// VerifyLeader does not: it counts servers without a vote, and answers to messages of any age.
//
//  1. The followers accept some messages, and their answers are held up in the network.
//  2. They elect another leader, which commits a write.
//  3. A read arrives here. Then the answers do, and VerifyLeader succeeds.
//
// So moments are numbered, and an answer counts for the moment at which its message was sent.
type confirmations struct {
	mu     sync.Mutex
	moment uint64
	// latest is the moment of the last message that each server has accepted.
	latest map[raft.ServerID]uint64
	// changed is closed, and replaced, when that rises.
	changed chan struct{}
}

func newConfirmations() *confirmations {
	return &confirmations{latest: map[raft.ServerID]uint64{}, changed: make(chan struct{})}
}

// begin returns a moment that no message so far has been sent at.
func (c *confirmations) begin() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moment++
	return c.moment
}

func (c *confirmations) now() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moment
}

func (c *confirmations) note(from raft.ServerID, sentAt uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sentAt > c.latest[from] {
		c.latest[from] = sentAt
		close(c.changed)
		c.changed = make(chan struct{})
	}
}

// await returns once most of the voters, of whom self may be one, have accepted a message sent since a moment.
func (c *confirmations) await(ctx context.Context, since uint64, self raft.ServerID, servers func() []raft.Server) error {
	for {
		confirmed, changed := c.hasQuorum(since, self, servers())
		if confirmed {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(recountInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *confirmations) hasQuorum(since uint64, self raft.ServerID, servers []raft.Server) (_ bool, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	voters, confirmed := 0, 0
	for _, s := range servers {
		if s.Suffrage != raft.Voter {
			continue
		}
		voters++
		if s.ID == self || c.latest[s.ID] >= since {
			confirmed++
		}
	}
	return confirmed > voters/2, c.changed
}
