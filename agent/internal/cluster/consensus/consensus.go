// Package consensus runs Raft with the store as its state machine.
//
// The database remembers the last entry that it has applied, so a restart replays only the tail.
// A storage error that can pass is retried until it does. Any other stops the server, since
// skipping an entry would fork the replicas.
//
// A [Node] is opened, then [Node.Lead], [Node.Compact] and [Node.Rejoin] run until their context
// ends, and then it is closed. Writes go through a [Term], which exists only while the server leads
// and has applied every earlier entry. A write that fails with [wire.ErrNoLeader] had no effect,
// unless the error is also [ErrUndecided].
//
// The package wraps what it gives to hashicorp/raft, to add five things:
//
//   - Limits in bytes, where Raft only counts entries: boundedLog, transport, proposalQueue.
//   - A clean stop or a retry where Raft would panic: retryingLog, snapshotStore, fsm.
//   - No vote from a server that may have lost its log: voter.
//   - No confirmation of a leader by an old answer: confirmations.
//   - Less waiting for disks: syncingLog on the leader, commitPacer on a follower.
package consensus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/telemetry"
	"github.com/muster/muster/store"
)

// maxBatch is how many entries share a sync to disk, a message and a transaction.
const maxBatch = 128

// Options configure a [Node].
type Options struct {
	ID     string
	Config *config.Cluster
	Store  *store.Store
	// Dir holds the log and the snapshots. If it is empty, they are in memory.
	Dir   string
	Layer raft.StreamLayer
	// DeferBootstrap leaves it to the caller to found the cluster of a server that has no data.
	DeferBootstrap bool
	// Locate returns the address that a server has now, or "" if only Raft's configuration knows one.
	Locate func(id string) string
	Logger hclog.Logger
	// BarrierTime records how long each term waits for the earlier entries. It may be nil.
	BarrierTime *telemetry.Timer
}

// A Node is this server's part in Raft. Its methods may be called concurrently.
type Node struct {
	*raft.Raft
	opts       Options
	raftConfig *raft.Config
	transport  *transport
	storage    *storage
	fsm        *fsm
	disk       *disk
	voter      *voter
	observer   *raft.Observer
	// observed gets a value when the leader may have changed.
	observed chan raft.Observation
	// shortened is set between [Node.ShortenTimeouts] and [Node.ResetTimeouts].
	shortened atomic.Bool
	// reloading is held from reading Raft's settings until they are written back, as that sets them all.
	reloading sync.Mutex
	// running are the goroutines that do not hold callsMu. They end once Raft has shut down.
	running  sync.WaitGroup
	shutDown context.CancelFunc

	// callsMu is held for reading from a call to Raft until its future is answered. Raft does not
	// answer the futures in its queues when it shuts down, so their goroutines would wait for ever.
	// Close takes the lock for writing, and so shuts Raft down only when there are none.
	// [Term.Restore] takes it too, to keep entries out of the log.
	callsMu sync.RWMutex
	closed  bool
}

// Open starts Raft, as a follower. It bootstraps or recovers a cluster if it is told to.
func Open(ctx context.Context, opts Options) (*Node, error) {
	d := newDisk(opts.Logger)
	s, err := openStorage(ctx, opts, d)
	if err != nil {
		return nil, err
	}
	return start(ctx, opts, s)
}

// start takes over the storage, and closes it if it fails.
func start(ctx context.Context, opts Options, s *storage) (*Node, error) {
	v, err := loadVoter(s.votes)
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	n := &Node{
		voter: v, opts: opts, raftConfig: newRaftConfig(opts), storage: s, disk: s.disk, observed: make(chan raft.Observation, 1),
		fsm:       &fsm{store: opts.Store, log: s.log, syncing: s.syncing, disk: s.disk, scratch: s.scratch.Dir},
		transport: newTransport(opts, s, v),
	}
	// A start that waits for a full disk can be interrupted.
	stop := context.AfterFunc(ctx, n.disk.stopRetrying)
	defer stop()
	if err := n.startRaft(ctx); err != nil {
		return nil, errors.Join(err, n.transport.Close(), s.close())
	}
	n.transport.NetworkTransport.SetHeartbeatHandler(n.filterHeartbeat)
	running, shutDown := context.WithCancel(context.Background())
	n.shutDown = shutDown
	n.running.Go(func() { n.filterRequests(running) })
	n.running.Go(func() { s.syncing.run(running) })
	n.disk.node.Store(n)
	n.observer = raft.NewObserver(n.observed, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	})
	n.RegisterObserver(n.observer)
	return n, nil
}

func (n *Node) startRaft(ctx context.Context) error {
	if err := n.prepare(ctx); err != nil {
		return err
	}
	if err := n.disk.failure(); err != nil {
		return err
	}
	s := n.storage
	votes := guardedVotes{s.votes, n.voter, func() []byte { return n.transport.EncodePeer(n.raftConfig.LocalID, n.transport.LocalAddr()) }}
	r, err := raft.NewRaft(n.raftConfig, n.fsm, s.log, votes, s.snapshots, n.transport)
	if err != nil {
		return fmt.Errorf("start Raft: %w", err)
	}
	n.Raft = r
	if err := errors.Join(n.disk.failure(), n.requireOwnID()); err != nil {
		return errors.Join(err, r.Shutdown().Error())
	}
	return nil
}

func newRaftConfig(opts Options) *raft.Config {
	from := opts.Config.Raft
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = raft.ServerID(opts.ID), opts.Logger
	c.HeartbeatTimeout *= time.Duration(from.Multiplier)
	c.ElectionTimeout *= time.Duration(from.Multiplier)
	c.LeaderLeaseTimeout *= time.Duration(from.Multiplier)
	c.SnapshotThreshold, c.SnapshotInterval, c.TrailingLogs = from.SnapshotThreshold, from.SnapshotInterval, from.TrailingLogs
	c.PreVoteDisabled = from.DisablePreVote
	c.MaxAppendEntries, c.BatchApplyCh = maxBatch, true
	c.NoSnapshotRestoreOnStart, c.ShutdownOnRemove, c.NoLegacyTelemetry = true, false, true
	return c
}

// Close stops Raft, once it has answered whatever it was asked.
func (n *Node) Close() error {
	n.disk.stopRetrying()
	n.callsMu.Lock()
	n.closed = true
	n.callsMu.Unlock()
	n.DeregisterObserver(n.observer)
	err := n.Shutdown().Error()
	n.transport.CloseStreams()
	n.shutDown()
	n.running.Wait()
	return errors.Join(err, n.storage.close())
}

// Failed returns a context that ends, with the cause, when the server has to stop.
func (n *Node) Failed() context.Context { return n.disk.failed }

// Stalled reports whether writes are held up by a storage error that may pass.
func (n *Node) Stalled() bool { return n.disk.stall().Err() != nil }

// Scratch returns the room for temporary files.
func (n *Node) Scratch() *Scratch { return n.storage.scratch }

// LeaderObserved gets a value whenever the leader may have changed. It has one reader.
func (n *Node) LeaderObserved() <-chan raft.Observation { return n.observed }

// Servers returns Raft's latest configuration.
func (n *Node) Servers() []raft.Server { return n.GetConfiguration().Configuration().Servers }

// IsOnlyVoter reports whether this server is the only voter.
func (n *Node) IsOnlyVoter() bool {
	votes := false
	for _, s := range n.Servers() {
		if s.Suffrage != raft.Voter {
			continue
		}
		if s.ID != n.raftConfig.LocalID {
			return false
		}
		votes = true
	}
	return votes
}

// HasApplied reports whether the database holds every command up to an index. Raft's own applied
// index runs ahead of that, by the entries that wait for the state machine.
func (n *Node) HasApplied(ctx context.Context, index uint64) (bool, error) {
	if n.AppliedIndex() < index || n.fsm.rebuild.Load() {
		return false, nil
	}
	position, err := n.opts.Store.Position(ctx)
	if err != nil {
		return false, fmt.Errorf("read the catalog's position: %w", err)
	}
	// The database never hears of Raft's own entries, such as the barrier that begins a term.
	for ; index > position.Applied; index-- {
		var entry raft.Log
		err := n.storage.log.GetLog(index, &entry)
		if errors.Is(err, raft.ErrLogNotFound) {
			break // a snapshot covers it
		}
		if err != nil || entry.Type == raft.LogCommand {
			return false, err
		}
	}
	return true, nil
}

// TransferLeadership makes another voter the leader.
func (n *Node) TransferLeadership(ctx context.Context, to raft.Server) error {
	return n.await(ctx, func() raft.Future { return n.LeadershipTransferToServer(to.ID, to.Address) })
}

// Remove takes a server out of Raft's configuration.
func (n *Node) Remove(ctx context.Context, id raft.ServerID) error {
	return n.await(ctx, func() raft.Future { return n.RemoveServer(id, 0, 0) })
}
