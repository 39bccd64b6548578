package cluster

import (
	"context"
	"io"

	"github.com/google/uuid"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/remote"
	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/store"
)

// A backend makes one attempt at a request, here or on another agent. An error with the code
// [store.Unavailable] means that the attempt may be repeated, unless it is a [finalError].
type backend interface {
	KnownLeader() bool
	apply(ctx context.Context, token string, id *requestID, c store.Command) (any, error)
	// read does not block, whatever the options say.
	read(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error)
	// await returns the first answer past opts.MinIndex, or the latest, if any, after opts.Wait.
	await(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error)
	call(ctx context.Context, request *wire.Frame) (*wire.Frame, error)
	save(ctx context.Context, token string, mode catalog.Consistency, begin func(uint64) io.Writer) error
	restore(ctx context.Context, token string, begin func() io.Reader) (*store.ConsulReport, error)
}

// finalError wraps an error after which an attempt must not be repeated.
type finalError struct{ error }

// A requestID lets the state machine recognise a write that is sent again. It is made on first use,
// since the only voter of a cluster never sends one again.
type requestID string

func (id *requestID) nextAttempt() remote.Attempt {
	first := *id == ""
	if first {
		*id = requestID(uuid.Must(uuid.NewV7()).String())
	}
	return remote.Attempt{ID: string(*id), First: first}
}
