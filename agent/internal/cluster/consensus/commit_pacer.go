package consensus

import (
	"time"

	"github.com/hashicorp/raft"
)

// applyInterval is how often a follower applies entries while they keep coming. It is well below the
// 50 ms that Raft takes to tell a follower of a commit that no further entry follows.
const applyInterval = 20 * time.Millisecond

// A commitPacer has a busy follower apply many entries in one transaction. No write waits for that
// to be done, and a transaction for each message would cost the follower more than the commands do.
type commitPacer struct{ lastPassed time.Time }

// pace hides the leader's commit index in a request, if one was passed on to Raft a moment ago.
// The leader repeats that index in every request, and sends one without entries when it falls idle.
func (p *commitPacer) pace(rpc raft.RPC) {
	request, ok := rpc.Command.(*raft.AppendEntriesRequest)
	if !ok || len(request.Entries) == 0 {
		return
	}
	if time.Since(p.lastPassed) < applyInterval {
		request.LeaderCommitIndex = 0
		return
	}
	p.lastPassed = time.Now()
}
