package cluster

import (
	"context"
	"io"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/remote"
	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/store"
)

// A remoteBackend sends each request to another agent: a client's server, or a follower's leader.
type remoteBackend struct{ *remote.Remote }

func (r remoteBackend) apply(ctx context.Context, token string, id *requestID, c store.Command) (any, error) {
	return r.Apply(ctx, token, id.nextAttempt(), c)
}

func (r remoteBackend) read(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error) {
	return r.Read(ctx, token, q, opts)
}

func (r remoteBackend) await(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error) {
	answer, err := r.Await(ctx, token, q, opts.Wait, func(a *store.Answer) bool { return a.Index > opts.MinIndex })
	if err != nil {
		return catalog.Reply{}, err
	}
	return r.Streamed(answer), nil
}

func (r remoteBackend) call(ctx context.Context, request *wire.Frame) (*wire.Frame, error) {
	return r.Call(ctx, wire.Call, request)
}

func (r remoteBackend) save(ctx context.Context, token string, mode catalog.Consistency, begin func(uint64) io.Writer) error {
	return r.Save(ctx, token, mode, begin)
}

func (r remoteBackend) restore(ctx context.Context, token string, begin func() io.Reader) (*store.ConsulReport, error) {
	return r.Restore(ctx, token, begin)
}
