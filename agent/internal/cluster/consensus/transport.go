package consensus

import (
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// peerTimeout bounds one exchange with another server, and peerConns the idle connections to it.
	peerTimeout = 10 * time.Second
	peerConns   = 2
	// Raft stops reading a pipeline at the first refusal, but may send a few more messages on it.
	// With no room for their answers, as by default, it would never send to that server again,
	// nor shut down.
	pipelineDepth = 32
)

// A transport is Raft's, except that it sends at most maxBatchBytes of entries in one message and
// holds on to none that it has sent, and that elections go through the voter.
type transport struct {
	*raft.NetworkTransport
	log           *boundedLog
	syncing       *syncingLog
	voter         *voter
	followers     followers
	confirmations *confirmations
	// filtered has the requests that [Node.filterRequests] lets through.
	filtered        chan raft.RPC
	handleHeartbeat func(raft.RPC)
}

func newTransport(opts Options, s *storage, v *voter) *transport {
	network := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: opts.Layer, ServerAddressProvider: locator(opts.Locate), Logger: opts.Logger,
		MaxPool: peerConns, MaxRPCsInFlight: pipelineDepth, Timeout: peerTimeout, MsgpackUseNewTimeFormat: true,
	})
	return &transport{
		NetworkTransport: network, log: s.log, syncing: s.syncing, voter: v, confirmations: newConfirmations(), filtered: make(chan raft.RPC),
	}
}

type locator func(id string) string

func (l locator) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	if address := l(string(id)); address != "" {
		return raft.ServerAddress(address), nil
	}
	return "", fmt.Errorf("server %s is not a member", id)
}

// Consumer returns the requests for Raft, other than heartbeats.
func (t *transport) Consumer() <-chan raft.RPC { return t.filtered }

// SetHeartbeatHandler keeps Raft's handler for [Node.filterHeartbeat], which takes its place.
func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) { t.handleHeartbeat = handle }

// RequestVote leaves the response as it is, which is a refusal, if this server may not campaign.
func (t *transport) RequestVote(id raft.ServerID, address raft.ServerAddress,
	request *raft.RequestVoteRequest, response *raft.RequestVoteResponse,
) error {
	if !t.voter.mayCampaign(request.Term) {
		return nil
	}
	return t.NetworkTransport.RequestVote(id, address, request, response)
}

// RequestPreVote does likewise. It asks in a term below the floor too, since the answers raise the term.
func (t *transport) RequestPreVote(id raft.ServerID, address raft.ServerAddress,
	request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse,
) error {
	if t.voter.abstains() {
		return nil
	}
	return t.NetworkTransport.RequestPreVote(id, address, request, response)
}

// sendEntries cuts a request down to one batch, and has its data in place while send runs. Raft
// looks at the request afterwards to learn how far it has come, and sends the rest next.
func (t *transport) sendEntries(to raft.ServerID, request *raft.AppendEntriesRequest, send func() error) error {
	request.LeaderCommitIndex = t.syncing.capCommit(request.LeaderCommitIndex)
	if len(request.Entries) == 0 {
		return send()
	}
	batch, err := t.log.loadBatch(request.Entries)
	if err != nil {
		return err
	}
	// Raft made these entries for this request alone. The goroutine that reads a pipeline's answers
	// may look at them as soon as they are sent, but only at their indexes.
	request.Entries = request.Entries[:len(batch)]
	for i, entry := range request.Entries {
		entry.Data = batch[i].Data
	}
	err = send()
	for _, entry := range request.Entries {
		entry.Data = nil
	}
	if err != nil {
		return err
	}
	t.followers.note(to, progress{needs: request.PrevLogEntry})
	return nil
}

// AppendEntries carries the heartbeats, and entries while there is no pipeline.
func (t *transport) AppendEntries(id raft.ServerID, address raft.ServerAddress,
	request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	sentAt := t.confirmations.now()
	err := t.sendEntries(id, request, func() error { return t.NetworkTransport.AppendEntries(id, address, request, response) })
	if err == nil && response.Success {
		t.confirmations.note(id, sentAt)
	}
	return err
}

func (t *transport) AppendEntriesPipeline(id raft.ServerID, address raft.ServerAddress) (raft.AppendPipeline, error) {
	p, err := t.NetworkTransport.AppendEntriesPipeline(id, address)
	if err != nil {
		return nil, err
	}
	return pipeline{p, t, id}, nil
}

type pipeline struct {
	raft.AppendPipeline
	transport *transport
	to        raft.ServerID
}

func (p pipeline) AppendEntries(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) (future raft.AppendFuture, err error) {
	err = p.transport.sendEntries(p.to, request, func() error {
		future, err = p.AppendPipeline.AppendEntries(request, response)
		return err
	})
	return future, err
}

func (t *transport) InstallSnapshot(id raft.ServerID, address raft.ServerAddress,
	request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, state io.Reader,
) error {
	if snapshot, ok := state.(*snapshotReader); ok && snapshot.err != nil {
		return snapshot.err
	}
	t.followers.note(id, progress{needs: request.LastLogIndex, installing: true})
	if err := t.NetworkTransport.InstallSnapshot(id, address, request, response, state); err != nil {
		t.followers.forget(id)
		return err
	}
	t.followers.note(id, progress{needs: request.LastLogIndex})
	return nil
}
