package consensus

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/store"
)

// proposals are the commands of a term that have yet to be applied.
type proposals struct {
	queue proposalQueue
	// applying is held from when an entry is given to Raft until it has been applied: for writing
	// by an entry with a precondition, and for reading by any other.
	applying sync.RWMutex
}

// Commit replicates a command and returns its result. After [ErrUndecided], only one with a
// request ID is safe to commit again.
//
// A precondition, if there is one, is called once every earlier entry has been applied. Unless it
// fails, the command is the next entry, so it meets the rows that the precondition saw.
func (t *Term) Commit(ctx context.Context, command store.Message, request string, precondition func() error) (any, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	data, err := t.node.opts.Store.EncodeEntry(command, request)
	if err != nil {
		return nil, store.Errorf(store.Invalid, "Cannot encode this request: %v", err)
	}
	stall := t.node.disk.stall()
	if stall.Err() != nil {
		return nil, context.Cause(stall)
	}
	p := &proposal{data: data, precondition: precondition, done: make(chan struct{})}
	needsWorker, err := t.proposals.queue.add(p)
	if err != nil {
		return nil, err
	}
	if needsWorker {
		go t.proposeQueued()
	}
	select {
	case <-p.done:
	case <-stall.Done():
		t.proposals.queue.withdraw(p)
		return nil, fmt.Errorf("the request may yet take effect: %w", context.Cause(stall))
	case <-ctx.Done():
		t.proposals.queue.withdraw(p)
		return nil, context.Cause(ctx)
	}
	if p.err != nil {
		return nil, p.err
	}
	if p.outcome.Err != nil {
		return nil, p.outcome.Err
	}
	return p.outcome.Result, nil
}

// proposeQueued runs until the queue is empty. Once Raft is closed, every entry fails at once.
func (t *Term) proposeQueued() {
	for {
		// Requests that are about to queue get their turn first, and so share this entry.
		runtime.Gosched()
		entry := t.proposals.queue.take()
		if len(entry) == 0 {
			return
		}
		var outcomes []store.Outcome
		err := t.node.whileOpen(func() (err error) {
			outcomes, err = t.propose(entry)
			return err
		})
		for i, p := range entry {
			if err != nil {
				p.err = translate(err)
			} else {
				p.outcome = outcomes[i]
			}
			close(p.done)
		}
	}
}

// propose makes one entry of the commands, and waits until it has been applied.
func (t *Term) propose(entry []*proposal) ([]store.Outcome, error) {
	precondition := entry[0].precondition
	lock := t.proposals.applying.RLocker()
	if precondition != nil {
		lock = &t.proposals.applying
	}
	lock.Lock()
	defer lock.Unlock()
	if !t.Current() {
		return nil, raft.ErrNotLeader
	}
	if precondition != nil {
		if err := precondition(); err != nil {
			return nil, err
		}
	}
	future := t.node.Apply(entryData(entry), 0)
	if err := future.Error(); err != nil {
		return nil, err
	}
	outcomes, applied := future.Response().([]store.Outcome)
	if !applied {
		return nil, ErrUndecided // this server is stopping, and another will apply the entry
	}
	return outcomes, nil
}

// entryData joins the commands. A lone one, which may be large, is not copied.
func entryData(entry []*proposal) []byte {
	if len(entry) == 1 {
		return entry[0].data
	}
	commands := make([][]byte, len(entry))
	for i, p := range entry {
		commands[i] = p.data
	}
	return slices.Concat(commands...)
}
