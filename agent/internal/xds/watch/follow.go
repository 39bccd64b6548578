package watch

import (
	"context"
	"iter"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

// fromAnyServer lets a proxy start while there is no leader.
var fromAnyServer = catalog.WatchOptions{Consistency: catalog.Stale, LastRetry: 3 * time.Second}

// Convert passes each value of a sequence through a function.
func Convert[From, To any](values iter.Seq2[From, error], convert func(From) (To, error)) iter.Seq2[To, error] {
	return func(yield func(To, error) bool) {
		for from, err := range values {
			var to To
			if err == nil {
				to, err = convert(from)
			}
			if !yield(to, err) {
				return
			}
		}
	}
}

// derive yields what compute makes of other sources, at first and whenever one of them changes. Like [Get],
// compute may return a value together with an error, or neither.
func derive[T any](ctx context.Context, env *Env, token string, compute func(*Set) (value T, known bool, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		hub := NewHub(env)
		defer hub.Wait()
		set := hub.NewSet()
		defer set.Close()
		for {
			var value T
			var known bool
			var err error
			set.Pass(Caller{Token: token}, func() bool {
				value, known, err = compute(set)
				return true
			})
			if known && !yield(value, nil) || err != nil && !yield(*new(T), err) {
				return
			}
			select {
			case <-set.Changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// followIn watches a query in a datacenter. The empty name is the agent's own.
func followIn[T any](ctx context.Context, env *Env, datacenter, token string, q store.QueryOf[T]) iter.Seq2[T, error] {
	return valuesIn(ctx, env, datacenter, token, q, fromAnyServer)
}

func valuesIn[T any](ctx context.Context, env *Env, datacenter, token string, q store.QueryOf[T], opts catalog.WatchOptions) iter.Seq2[T, error] {
	return Convert(repliesIn(ctx, env, datacenter, token, q, opts), func(r catalog.Reply) (T, error) { return r.Value.(T), nil })
}

// followList is [followIn] for a list, which leaves out without an error what the token may not read.
// If that is all of it, the empty list is followed by an error which names the rights that it takes.
func followList[T any](ctx context.Context, env *Env, datacenter, token string, q store.QueryOf[[]T], rights string) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		wasHidden := false
		for reply, err := range repliesIn(ctx, env, datacenter, token, q, fromAnyServer) {
			var list []T
			if err == nil {
				list = reply.Value.([]T)
			}
			hidden := err == nil && reply.Filtered && len(list) == 0
			if hidden && wasHidden {
				continue
			}
			wasHidden = hidden
			if !yield(list, err) || hidden && !yield(nil, store.Errorf(store.Denied, "the token may read none of them: it needs %s", rights)) {
				return
			}
		}
	}
}
