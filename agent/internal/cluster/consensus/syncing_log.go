package consensus

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/agent/internal/loop"
)

// An appendLog holds Raft's log and votes. A change is on disk when its method returns, except with Append.
type appendLog interface {
	logStore
	Append(entries []*raft.Log) error
	// Sync puts all that was appended on disk. It may run beside any other method.
	Sync() error
}

// A syncingLog lets the leader write commands to its own disk while its followers write them to
// theirs. Raft sends an entry only once StoreLogs has returned, so that returns before the sync.
//
// Raft then counts the leader among those who have the entry, and may take it for committed too
// early. That has only two ways out of Raft, and both wait for the sync:
//
//   - The state machine calls [syncingLog.syncThrough] before it applies an entry.
//   - The transport tells followers of no commit past [syncingLog.capCommit].
//
// Raft's own entries, such as a new configuration, take effect without either, so they are synced at once.
// A deposed leader syncs the file as it stores the new term, before it tells its successor what it has.
type syncingLog struct {
	appendLog
	disk *disk
	// appended tells [syncingLog.run] that there is something to sync.
	appended loop.Signal
	// syncing has a value during a sync.
	syncing chan struct{}

	mu sync.Mutex
	// unsynced is zero if all entries are on disk.
	unsynced indexRange
}

func newSyncingLog(file appendLog, d *disk) *syncingLog {
	return &syncingLog{appendLog: file, disk: d, appended: loop.NewSignal(), syncing: make(chan struct{}, 1)}
}

// run syncs what is appended, until ctx ends.
func (l *syncingLog) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.appended:
			_ = l.syncAll() // it has stopped the server
		}
	}
}

func (l *syncingLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs is called by Raft's main loop, which alone makes a server the leader. So if it is the
// leader now, these entries are its own, and no other server is waiting to hear that they are safe.
func (l *syncingLog) StoreLogs(entries []*raft.Log) error {
	isRaftsOwn := func(entry *raft.Log) bool { return entry.Type != raft.LogCommand }
	if !l.disk.isLeader() || slices.ContainsFunc(entries, isRaftsOwn) {
		if err := l.syncAll(); err != nil {
			return err
		}
		return l.appendLog.StoreLogs(entries)
	}
	if err := l.Append(entries); err != nil {
		return err
	}
	l.mu.Lock()
	if l.unsynced.from == 0 {
		l.unsynced.from = entries[0].Index
	}
	l.unsynced.to = entries[len(entries)-1].Index
	l.mu.Unlock()
	l.appended.Raise()
	return nil
}

func (l *syncingLog) pending() indexRange {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsynced
}

// capCommit returns as much of Raft's commit index as is on this server's disk.
func (l *syncingLog) capCommit(commit uint64) uint64 {
	if from := l.pending().from; from > 0 {
		return min(commit, from-1)
	}
	return commit
}

func (l *syncingLog) syncAll() error { return l.syncThrough(l.pending().to) }

// syncThrough returns once the entries up to an index are on disk. An error stops the server.
func (l *syncingLog) syncThrough(index uint64) error {
	if l.capCommit(index) == index {
		return nil
	}
	l.syncing <- struct{}{}
	defer func() { <-l.syncing }()
	if l.capCommit(index) == index {
		return nil // the sync that this one waited for has covered it
	}
	// What is appended from here on may miss the sync.
	covered := l.pending().to
	if err := l.disk.failure(); err != nil {
		return err
	}
	if err := l.Sync(); err != nil {
		l.disk.fail(fmt.Errorf("this server cannot use Raft's log: %w", err))
		return l.disk.failure()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsynced.from = covered + 1
	if l.unsynced.to == covered {
		l.unsynced = indexRange{}
	}
	return nil
}
