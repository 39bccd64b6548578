package consensus

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// A slowSyncLog is a log in memory in which each sync waits for its result.
type slowSyncLog struct {
	memoryLog
	results chan error
}

func newSlowSyncLog() slowSyncLog {
	return slowSyncLog{memoryLog{raft.NewInmemStore()}, make(chan error)}
}

func (l slowSyncLog) Sync() error { return <-l.results }

func TestALeaderAppliesNothingBeforeItIsOnDisk(t *testing.T) {
	for _, result := range []error{nil, errBroken} {
		synctest.Test(t, func(t *testing.T) {
			log := newSlowSyncLog()
			n := startSole(t, log)
			letElectionsPass()
			future := n.Apply(setKey(t, n.opts.Store, "key", 1), 0)
			synctest.Wait()
			if n.CommitIndex() != n.LastIndex() {
				t.Fatal("Raft is waiting for the sync, so it could not send the entry meanwhile")
			}
			if hasKey(t, n.opts.Store, "key") {
				t.Error("the key can be read before the sync")
			}

			log.results <- result
			check(t, future.Error())
			if applied := hasKey(t, n.opts.Store, "key"); applied != (result == nil) {
				t.Errorf("after a sync that gave %v, applied is %v", result, applied)
			}
			expectStopped(t, n, result)
		})
	}
}

func TestASyncCoversOnlyWhatCameBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newSlowSyncLog()
		n := startSole(t, log)
		letElectionsPass()
		before := n.LastIndex()
		for i := range 2 {
			n.Apply(setKey(t, n.opts.Store, fmt.Sprint("key", i), 1), 0)
			synctest.Wait()
		}
		for synced := range uint64(2) {
			if told := n.storage.syncing.capCommit(n.CommitIndex()); told != before+synced {
				t.Errorf("after %d syncs, followers are told of %d commits", synced, told-before)
			}
			log.results <- nil
			synctest.Wait()
		}
	})
}

// A countingLog counts the appends that are not synced.
type countingLog struct {
	memoryLog
	unsynced *atomic.Int64
}

func (l countingLog) Append(entries []*raft.Log) error {
	l.unsynced.Add(1)
	return l.memoryLog.Append(entries)
}

func TestOnlyALeadersCommandsAreStoredWithoutASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := countingLog{memoryLog{raft.NewInmemStore()}, new(atomic.Int64)}
		follower := newSyncingLog(log, newDisk(hclog.NewNullLogger()))
		check(t, follower.StoreLog(&raft.Log{Index: 1, Type: raft.LogCommand}))
		check(t, log.DeleteRange(1, 1))

		n := startSole(t, log)
		letElectionsPass()
		check(t, n.Barrier(0).Error())
		check(t, n.AddNonvoter("other", "127.0.0.1:1", 0, 0).Error())
		check(t, n.Apply(setKey(t, n.opts.Store, "key", 1), 0).Error())
		if count := log.unsynced.Load(); count != 1 {
			t.Errorf("%d appends were not synced at once, want that of the leader's command alone", count)
		}
	})
}

func TestFollowersHearOfNoCommitThatTheLeaderHasNotSynced(t *testing.T) {
	leader, follower := listeningTransport(t, nil), listeningTransport(t, nil)
	leader.syncing.unsynced = indexRange{from: 6, to: 9}
	sent := make(chan error)
	go func() {
		sent <- leader.AppendEntries("follower", follower.LocalAddr(), &raft.AppendEntriesRequest{LeaderCommitIndex: 8}, new(raft.AppendEntriesResponse))
	}()
	rpc := <-follower.NetworkTransport.Consumer()
	rpc.Respond(&raft.AppendEntriesResponse{Success: true}, nil)
	check(t, <-sent)
	if told := rpc.Command.(*raft.AppendEntriesRequest).LeaderCommitIndex; told != 5 {
		t.Errorf("the follower was told of the commit %d, want 5", told)
	}
}
