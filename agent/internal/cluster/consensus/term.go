package consensus

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/agent/internal/cluster/wire"
)

// retryPause follows a term that could not be served although this server still leads.
const retryPause = 100 * time.Millisecond

// A Term is a time in which this server leads, and has applied all that earlier leaders committed.
// Its methods fail with [wire.ErrNoLeader] once it is over.
type Term struct {
	node   *Node
	number uint64
	ctx    context.Context
	end    context.CancelCauseFunc

	proposals     proposals
	verifications verifications
}

// Lead calls serve for each term until ctx ends. The context of serve ends with the term.
// If serve returns while this server still leads, a new term begins.
func (n *Node) Lead(ctx context.Context, serve func(context.Context, *Term) error) {
	// A write that waits for a full disk would hold up the shutdown, so the end of ctx ends its retries.
	// The deferred call is needed too, as the loop can see that end before the context runs the function.
	stop := context.AfterFunc(ctx, n.disk.stopRetrying)
	defer stop()
	defer n.disk.stopRetrying()
	for ctx.Err() == nil {
		if n.State() != raft.Leader {
			select {
			case <-ctx.Done():
			case <-n.LeaderCh():
			}
			continue
		}
		if err := n.serveTerm(ctx, serve); err != nil && ctx.Err() == nil {
			if !errors.Is(err, wire.ErrNoLeader) {
				n.opts.Logger.Error("cannot serve as the leader", "error", err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(retryPause):
			}
		}
	}
}

// serveTerm runs one term, ends its context when the leadership is lost, and waits for it.
func (n *Node) serveTerm(ctx context.Context, serve func(context.Context, *Term) error) error {
	t := &Term{node: n, number: n.CurrentTerm()}
	t.ctx, t.end = context.WithCancelCause(ctx)
	done := make(chan error)
	go func() { done <- t.run(serve) }()
	defer t.end(wire.ErrNoLeader)
	for {
		select {
		case err := <-done:
			return err
		case <-n.LeaderCh():
			if !t.Current() {
				t.end(wire.ErrNoLeader)
			}
		}
	}
}

// run waits until every earlier entry has been applied, and then serves.
func (t *Term) run(serve func(context.Context, *Term) error) error {
	n, began := t.node, time.Now()
	if err := n.await(t.ctx, func() raft.Future { return n.Barrier(0) }); err != nil {
		return fmt.Errorf("wait for earlier entries: %w", err)
	}
	n.opts.BarrierTime.Since(began)
	if err := n.opts.Store.RestartDeadlines(t.ctx); err != nil {
		return fmt.Errorf("restart the deadlines: %w", err)
	}
	return serve(t.ctx, t)
}

// Current reports whether the term goes on, as far as this server knows.
func (t *Term) Current() bool {
	return t.node.State() == raft.Leader && t.node.CurrentTerm() == t.number && t.ctx.Err() == nil
}

// Restore replaces every replica's catalog by an imported snapshot. That ends the term, so that
// the leader takes up its duties afresh.
func (t *Term) Restore(ctx context.Context, path string) error {
	n := t.node
	if err := context.Cause(n.disk.stall()); err != nil {
		return err
	}
	// The lock keeps commands out between the stamp and the restore. Otherwise:
	//
	//  1. The snapshot is stamped with an index above the catalog's.
	//  2. Commands take that index and later ones, and watchers see them.
	//  3. The restore takes the index back.
	n.callsMu.Lock()
	defer n.callsMu.Unlock()
	if n.closed || !t.Current() {
		return wire.ErrNoLeader
	}
	if err := n.opts.Store.StampSnapshot(ctx, path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("open the imported snapshot: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return fmt.Errorf("find the imported snapshot's size: %w", err)
	}
	t.end(wire.ErrNoLeader)
	return translate(n.Restore(&raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Size: info.Size()}, file, 0))
}
