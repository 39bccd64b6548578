package watch

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/store"
)

const (
	// firstAnswerWait is how long a proxy waits for what it has never had from another datacenter. Without
	// any wait, each new cluster would fail its first requests for the length of a round trip.
	firstAnswerWait = time.Second

	// A policy reaches each datacenter in its own time, and wakes no blocking read there. So answers are
	// read again: soon if the token's rights have hidden something, and otherwise now and then.
	rereadHidden, rereadAny = 3 * time.Second, 30 * time.Second
)

// A remoteError comes from another datacenter, or from the way there. No proxy waits for it to pass.
type remoteError struct {
	datacenter string
	error
}

func (e remoteError) Error() string { return fmt.Sprintf("datacenter %q: %v", e.datacenter, e.error) }

func (e remoteError) Unwrap() error { return e.error }

// repliesIn watches a query in a datacenter. The empty name is the agent's own. Another one yields an
// answer or an error within firstAnswerWait, and is asked again after any error, even that it is unknown.
func repliesIn(ctx context.Context, env *Env, name, token string, q store.Query, opts catalog.WatchOptions) iter.Seq2[catalog.Reply, error] {
	if env.IsLocal(name) {
		return catalog.WatchReplies(ctx, env.Datacenters.Of(ctx).Catalog, catalog.Token(token), q, opts)
	}
	r := &remoteReader{directory: env.Datacenters, name: name}
	opts.RepeatAfter = r.rereadAfter
	return catalog.WatchReplies(ctx, r, catalog.Token(token), q, opts)
}

// A remoteReader serves one watch. It looks its datacenter up for each read, as that may come and go.
type remoteReader struct {
	directory     *datacenter.Directory
	name          string
	tried, hidden bool
}

func (r *remoteReader) Read(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error) {
	dc, err := r.directory.In(r.name)
	if err != nil {
		return catalog.Reply{}, remoteError{r.name, err}
	}
	if !r.tried {
		// Later reads take as long as they need, so a link that is slower than this still gets through.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, firstAnswerWait)
		defer cancel()
		r.tried = true
	}
	reply, err := dc.Catalog.Read(ctx, token, q, opts)
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = store.Errorf(store.Unavailable, "it has not answered yet")
		}
		return catalog.Reply{}, remoteError{r.name, err}
	}
	r.hidden = reply.Filtered
	return reply, nil
}

func (r *remoteReader) rereadAfter() time.Duration {
	if r.hidden {
		return rereadHidden
	}
	return rereadAny
}

// otherDatacenters is their names, in the order of the alphabet: that of distance changes for no reason.
type otherDatacenters struct{}

func (otherDatacenters) Follow(ctx context.Context, env *Env, _ string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for {
			names, changed := env.Datacenters.Names()
			if !yield(slices.Sorted(slices.Values(names[1:])), nil) {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}
