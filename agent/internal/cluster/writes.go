package cluster

import (
	"context"
	"errors"

	"github.com/muster/muster/agent/internal/cluster/consensus"
	"github.com/muster/muster/agent/internal/cluster/remote"
	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/store"
)

// maxRequestID bounds what another agent can make every replica remember.
const maxRequestID = 64

func (s *Server) apply(ctx context.Context, token string, id *requestID, c store.Command) (any, error) {
	l := s.leading()
	if l == nil {
		if err := s.mayGoToLeader(ctx, func() (store.Command, error) { return c, nil }); err != nil {
			return nil, err
		}
		return s.toLeader.apply(ctx, token, id, c)
	}
	if elsewhere, err := s.belongsToPrimary(ctx, c); err != nil {
		return nil, err
	} else if elsewhere {
		return remote.ApplyWith(ctx, s.applyInPrimary, token, id.nextAttempt(), c)
	}
	if *id != "" || !s.raft.IsOnlyVoter() {
		return s.replica.Submit(ctx, token, c, l.logFor(id.nextAttempt()))
	}
	// The only voter has no election to lose, so it spares the state machine an ID to remember.
	// Without one, a write that may be in the log must not be tried again.
	result, err := s.replica.Submit(ctx, token, c, l.logFor(remote.Attempt{First: true}))
	if errors.Is(err, consensus.ErrUndecided) {
		return nil, finalError{err}
	}
	return result, err
}

func (s *Server) serveApply(ctx context.Context, request *wire.Frame) (*wire.Frame, error) {
	if err := s.limit.AdmitWrite(s.IsLeader); err != nil {
		return nil, err
	}
	l := s.leading()
	if l == nil {
		if err := s.mayGoToLeader(ctx, func() (store.Command, error) { return commandOf(request) }); err != nil {
			return nil, err
		}
		return s.forward(ctx, wire.Apply, request)
	}
	if len(request.ID) > maxRequestID {
		return nil, store.Errorf(store.Invalid, "The request's ID is longer than %d bytes", maxRequestID)
	}
	// What enters the log is the command as this server has understood and checked it.
	c, err := commandOf(request)
	if err != nil {
		return nil, err
	}
	if elsewhere, err := s.belongsToPrimary(ctx, c); err != nil {
		return nil, err
	} else if elsewhere {
		return s.applyInPrimary(ctx, request)
	}
	result, err := s.replica.Submit(store.WithRequester(ctx, request.Requester), request.Token, c, l.logFor(remote.Attempt{ID: request.ID, First: request.First}))
	if err != nil {
		return nil, err
	}
	return jsonFrame(result)
}

func commandOf(request *wire.Frame) (store.Command, error) {
	c, err := store.DecodeCommand(store.Message{Tag: request.Tag, Body: request.Body})
	if err != nil && store.CodeOf(err) != store.TooLarge {
		return nil, store.Errorf(store.Rejected, "The leader cannot read this command, and may need an upgrade: %v", err)
	}
	return c, err
}

// submit is the term's [catalog.Leader].
func (l *leadership) submit(ctx context.Context, c store.Command) (any, error) {
	return l.server.replica.Store.Submit(ctx, store.Unrestricted, c, l.logFor(remote.Attempt{}))
}

// logFor returns the log as one attempt at a request uses it. The ID may be empty.
func (l *leadership) logFor(attempt remote.Attempt) *store.Log {
	return &store.Log{
		Request:       attempt.ID,
		FirstAttempt:  attempt.First,
		ServerWithout: l.serverWithout,
		Commit: func(ctx context.Context, m store.Message, precondition func() error) (any, error) {
			return l.replicate(ctx, m, attempt.ID, precondition)
		},
		Verify: l.Verify,
	}
}

// replicate is the one way into the log. It refuses a command that would stop an older server.
func (l *leadership) replicate(ctx context.Context, m store.Message, request string, precondition func() error) (any, error) {
	if server := l.serverWithout(m.Tag); server != "" {
		return nil, store.Errorf(store.Rejected, "Server %q does not know the command %q: upgrade or remove it first", server, m.Tag)
	}
	return l.Commit(ctx, m, request, precondition)
}
