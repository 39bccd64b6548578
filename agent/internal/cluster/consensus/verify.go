package consensus

import (
	"context"
	"sync"

	"github.com/muster/muster/agent/internal/cluster/wire"
)

// Verify confirms with a quorum that the term still goes on.
func (t *Term) Verify(ctx context.Context) error {
	if !t.node.IsOnlyVoter() {
		if err := t.verifications.await(ctx, t.askQuorum); err != nil {
			return err
		}
	}
	if !t.Current() {
		return wire.ErrNoLeader
	}
	return nil
}

// askQuorum has Raft send a heartbeat to each follower, and waits until enough have accepted theirs.
func (t *Term) askQuorum() error {
	n := t.node
	since := n.transport.confirmations.begin()
	// The future is left alone: it proves too little, and Raft never answers it if the followers
	// that it needs are removed first.
	n.VerifyLeader()
	if n.transport.confirmations.await(t.ctx, since, n.raftConfig.LocalID, n.Servers) != nil {
		return wire.ErrNoLeader
	}
	return nil
}

// verifications let callers share a round of heartbeats. Nobody joins a round that has begun, as the
// followers may have answered it before they elected another leader. All who come meanwhile share the next.
type verifications struct {
	mu sync.Mutex
	// next is nil while nobody is waiting for a round to begin.
	next    *verification
	running bool
}

type verification struct {
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// await returns the result of a call to ask that began after await was called.
func (v *verifications) await(ctx context.Context, ask func() error) error {
	v.mu.Lock()
	if v.next == nil {
		v.next = &verification{done: make(chan struct{})}
	}
	round := v.next
	if !v.running {
		v.running = true
		go v.run(ask)
	}
	v.mu.Unlock()
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// run ends when nobody is waiting. Once the term is over, every round fails at once.
func (v *verifications) run(ask func() error) {
	for {
		v.mu.Lock()
		round := v.next
		v.next, v.running = nil, round != nil
		v.mu.Unlock()
		if round == nil {
			return
		}
		round.err = ask()
		close(round.done)
	}
}
