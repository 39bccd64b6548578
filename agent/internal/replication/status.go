package replication

import (
	"context"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

func (f *Follower) currentStatus() store.ReplicationStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.leading && time.Since(f.status.LastSuccess) > overdueAfter {
		fallBehind(&f.status)
	}
	return f.status
}

func lagOf(s store.ReplicationStatus) time.Duration {
	if s.BehindSince.IsZero() {
		return 0
	}
	return max(time.Since(s.BehindSince), 0)
}

// Run keeps this server's own row of the status up to date, until ctx ends. own is its datacenter's catalog.
func (f *Follower) Run(ctx context.Context, own catalog.Catalog) {
	var saved store.ReplicationStatus
	for wait := time.Duration(0); loop.Sleep(ctx, wait); wait = mirrorInterval {
		f.hearLeader(ctx, own)
		status := f.currentStatus()
		if status == saved {
			continue
		}
		if err := f.store.SaveReplicationStatus(ctx, status); err == nil {
			saved = status
		} else if ctx.Err() == nil {
			f.opts.Logger.Warn("cannot save the status of replication", "error", err)
		}
	}
}

func (f *Follower) isLeading() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.leading
}

// hearLeader takes over the status of the leader, if that is another server.
func (f *Follower) hearLeader(ctx context.Context, own catalog.Catalog) {
	if f.isLeading() {
		return
	}
	if err := f.opts.LeaderDissents(); err != nil {
		f.fail(err)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, overdueAfter)
	defer cancel()
	status, err := getStatus.Call(ctx, own, "", store.Done{})
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.leading:
	case err != nil:
		fallBehind(&f.status) // without a leader nobody copies
	default:
		f.status = status
	}
}

// fail logs a failure unless it repeats the last.
func (f *Follower) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.status.Failing || f.status.LastErrorMessage != err.Error() {
		f.opts.Logger.Warn("replication is failing", "error", err)
	}
	f.status.LastError, f.status.LastErrorMessage, f.status.Failing = time.Now().UTC(), err.Error(), true
	fallBehind(&f.status)
}

// fallBehind notes that the copy is no longer known to be up to date.
func fallBehind(s *store.ReplicationStatus) {
	if s.BehindSince.IsZero() {
		s.BehindSince = s.LastSuccess
	}
	if s.BehindSince.IsZero() {
		s.BehindSince = time.Now().UTC()
	}
}
