package consensus

import (
	"context"
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

// filterRequests passes other servers' requests on to Raft until ctx ends, except those that would harm it.
func (n *Node) filterRequests(ctx context.Context) {
	var pacer commitPacer
	for {
		select {
		case <-ctx.Done():
			return
		case rpc := <-n.transport.NetworkTransport.Consumer():
			pacer.pace(rpc)
			n.filter(ctx, rpc)
		}
	}
}

func (n *Node) filter(ctx context.Context, rpc raft.RPC) {
	if n.refuseForeign(rpc) || n.voter.filter(rpc) || n.skipKnownSnapshot(ctx, rpc) {
		return
	}
	select {
	case n.transport.filtered <- rpc:
	case <-ctx.Done():
	}
}

func (n *Node) filterHeartbeat(rpc raft.RPC) {
	if !n.refuseForeign(rpc) {
		n.transport.handleHeartbeat(rpc)
	}
}

// discardSnapshot reads what follows a request, which would otherwise be taken for the next one.
func discardSnapshot(rpc raft.RPC) {
	if rpc.Reader != nil {
		_, _ = io.Copy(io.Discard, rpc.Reader) // a broken connection takes no answer either
	}
}

var errForeign = errors.New("the server at this address has founded a cluster of its own")

// refuseForeign keeps the only voter of a cluster from following a leader, and reports whether it
// has answered. That leader is of another cluster, which knew this address before its data was wiped.
// Raft would take the two logs for one as far as their terms agree, and the replicas would differ.
func (n *Node) refuseForeign(rpc raft.RPC) bool {
	if _, ok := rpc.Command.(*raft.RequestPreVoteRequest); ok {
		return false // it changes nothing
	}
	if !n.IsOnlyVoter() || n.Abstains() {
		return false
	}
	discardSnapshot(rpc)
	rpc.Respond(nil, errForeign)
	return true
}

// skipKnownSnapshot accepts a snapshot without installing it if this server has all that it covers,
// and reports whether it has answered. That happens when a server is removed and added again:
//
//  1. The leader's replication from before the removal is still backing off, and a new one starts.
//  2. The new one brings the server up to date.
//  3. The old one wakes, finds its next entry gone from the log, and sends the latest snapshot.
//
// Raft would install it and empty the log, with the later entries that the server has acknowledged.
// It would go on as if it had them, and panic when it came to apply one.
func (n *Node) skipKnownSnapshot(ctx context.Context, rpc raft.RPC) bool {
	request, ok := rpc.Command.(*raft.InstallSnapshotRequest)
	if !ok {
		return false
	}
	n.awaitEarlierRequests(ctx)
	if request.Term != n.CurrentTerm() || !n.covers(request) {
		return false
	}
	discardSnapshot(rpc)
	rpc.Respond(&raft.InstallSnapshotResponse{Term: request.Term, Success: true}, nil)
	return true
}

// awaitEarlierRequests returns once Raft has finished with the requests that it was passed, which may
// add to the log. It sends one more on the unbuffered channel: Raft handles one request at a time,
// so it takes that only when it is done with the others. An append for term 0 is refused, and has
// no other effect.
func (n *Node) awaitEarlierRequests(ctx context.Context) {
	request := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: n.raftConfig.ProtocolVersion}}
	select {
	case n.transport.filtered <- raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)}:
	case <-ctx.Done():
	}
}

// covers reports whether this server's log is the same as the leader's up to the end of its snapshot.
func (n *Node) covers(snapshot *raft.InstallSnapshotRequest) bool {
	last := n.LastEntry()
	if last.Index < snapshot.LastLogIndex {
		return false
	}
	if last.Term == snapshot.Term {
		return true // this leader has sent that entry, so all before it are the leader's too
	}
	var entry raft.Log
	err := n.storage.log.GetLog(snapshot.LastLogIndex, &entry)
	return err == nil && entry.Term == snapshot.LastLogTerm
}
