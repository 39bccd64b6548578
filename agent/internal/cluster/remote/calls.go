package remote

import (
	"context"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/store"
)

// Call sends a request to the current server.
func (r *Remote) Call(ctx context.Context, m wire.Method, request *wire.Frame) (*wire.Frame, error) {
	c, err := r.acquire(0)
	if err != nil {
		return nil, err
	}
	defer r.release(c, 0)
	if err := r.address(ctx, request); err != nil {
		return nil, err
	}
	return c.Call(ctx, m, request)
}

// address completes a request for the way that it goes.
func (r *Remote) address(ctx context.Context, request *wire.Frame) (err error) {
	request.Forwarded, request.Datacenter = r.isFollower(), r.relayTo
	if r.opts.Token != nil {
		request.Token, err = r.opts.Token(ctx, request.Token)
	}
	return err
}

// An Attempt is one sending of a command. All that have one ID take effect once.
type Attempt struct {
	ID    string
	First bool
}

// Apply has the leader commit a command.
func (r *Remote) Apply(ctx context.Context, token string, attempt Attempt, c store.Command) (any, error) {
	if r.opts.Rebalance != nil && r.relayTo == "" {
		r.writes.note()
	}
	send := func(ctx context.Context, request *wire.Frame) (*wire.Frame, error) {
		return r.Call(ctx, wire.Apply, request)
	}
	return ApplyWith(ctx, send, token, attempt, c)
}

// ApplyWith is [Remote.Apply] over another way of sending the request.
func ApplyWith(ctx context.Context, send func(context.Context, *wire.Frame) (*wire.Frame, error), token string, attempt Attempt, c store.Command) (any, error) {
	m, err := store.EncodeCommand(c)
	if err != nil {
		return nil, err
	}
	response, err := send(ctx, &wire.Frame{
		Token: token, ID: attempt.ID, First: attempt.First, Tag: m.Tag, Body: m.Body, Requester: store.RequesterOf(ctx),
	})
	if err != nil {
		return nil, err
	}
	return store.DecodeResult(c, response.Body)
}

// Peek returns the answer of a subscription, if there is one and the options allow it.
// Only a cached read takes one that no server is keeping up to date.
func (r *Remote) Peek(token string, q store.Query, opts catalog.ReadOptions) *store.Answer {
	if !allowsSubscription(opts) {
		return nil
	}
	answer, live := r.subscriptions.peek(r.keyOf(token, q))
	if !live && !opts.Cached {
		return nil
	}
	if opts.MaxStale > 0 && r.Streamed(answer).LastContact > opts.MaxStale {
		return nil
	}
	return answer
}

func allowsSubscription(opts catalog.ReadOptions) bool {
	if opts.Consistency == catalog.Consistent {
		return false
	}
	return opts.Consistency == catalog.Stale || opts.Cached
}

// Read answers a query without waiting for a change. Stale and cached reads that are repeated
// come from a subscription.
func (r *Remote) Read(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error) {
	if answer := r.Peek(token, q, opts); answer != nil {
		return r.Streamed(answer), nil
	}
	key := r.keyOf(token, q)
	if allowsSubscription(opts) && store.Watchable(q) {
		// A stale read is worth a subscription only once it is repeated.
		if opts.Cached || r.answers.get(key) != nil {
			r.subscriptions.prefetch(key)
		}
	}
	return r.sharedReads.share(ctx, readKey{key, opts.Consistency}, r.fetch)
}

// Streamed returns an answer from a subscription with what is known about its age.
func (r *Remote) Streamed(answer *store.Answer) catalog.Reply {
	reply := catalog.Reply{Answer: answer, Streamed: true, KnownLeader: r.KnownLeader()}
	if !reply.KnownLeader {
		reply.LastContact = r.Contact().Age()
	}
	return reply
}

// fetch makes the call of a [sharedRead].
func (r *Remote) fetch(ctx context.Context, key readKey) (catalog.Reply, error) {
	known := r.answers.get(key.queryKey)
	request, err := key.request(known)
	if err != nil {
		return catalog.Reply{}, err
	}
	request.Consistency = string(key.mode)
	response, err := r.In(key.relayTo).Call(ctx, wire.Read, request)
	if err != nil {
		return catalog.Reply{}, err
	}
	cached, err := r.answers.receive(key.queryKey, known, response)
	if err != nil {
		return catalog.Reply{}, err
	}
	return catalog.Reply{Answer: cached.answer, KnownLeader: !response.NoLeader, LastContact: time.Duration(response.LastContact)}, nil
}
