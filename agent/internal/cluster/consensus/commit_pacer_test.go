package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

func TestABusyFollowerHearsOfCommitsAtIntervals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pacer commitPacer
		passes := func(entries int) bool {
			request := &raft.AppendEntriesRequest{Entries: make([]*raft.Log, entries), LeaderCommitIndex: 7}
			pacer.pace(raft.RPC{Command: request})
			return request.LeaderCommitIndex == 7
		}
		if !passes(1) || passes(1) {
			t.Error("of two requests at once, the first alone should pass its commit on")
		}
		if !passes(0) {
			t.Error("a leader that has fallen idle is not heard")
		}
		time.Sleep(applyInterval)
		if !passes(1) {
			t.Error("no commit is passed on after the interval")
		}
	})
}
