package agent

import (
	"context"
	"iter"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/dns"
	"github.com/muster/muster/store"
)

type (
	// ReadOptions say when and where a query is answered.
	ReadOptions = catalog.ReadOptions
	// A Reply is an answer with what is known about its age.
	Reply = catalog.Reply
)

// The values of [ReadOptions.Consistency].
const (
	DefaultRead    = catalog.Default
	StaleRead      = catalog.Stale
	ConsistentRead = catalog.Consistent
)

// Apply changes the catalog, wherever that is. A new policy or role without an ID is given one.
func Apply[R any](ctx context.Context, a *Agent, token string, c store.CommandOf[R]) (R, error) {
	if put, isEntry := store.Command(c).(store.PutConfigEntry); isEntry {
		// The store knows nothing of Envoy's types.
		if err := checkEntryHatches(put.Entry); err != nil {
			return *new(R), err
		}
	}
	return catalog.Apply(ctx, a.catalogOf(ctx), a.access.orDefault(token), withNewID(c).(store.CommandOf[R]))
}

// Read asks the catalog, wherever that is.
func (a *Agent) Read(ctx context.Context, token string, q store.Query, opts ReadOptions) (Reply, error) {
	if opts.MinIndex > 0 {
		a.metrics.blocked.Add(1)
		defer a.metrics.blocked.Add(-1)
	}
	return a.catalogOf(ctx).Read(ctx, a.access.orDefault(token), q, opts)
}

// WatchOptions adjust [Agent.Watch]. All may be left out.
type WatchOptions struct {
	// RepeatAfter is called each time the caller has dealt with a reply. If nothing changes for as
	// long as it returns, the same answer is yielded again.
	RepeatAfter func() time.Duration
}

// Watch yields the answer to a query, and then each answer that differs from the one before, until
// ctx ends or the caller leaves the loop. A slow caller gets the latest answer, never a backlog.
//
// Errors are yielded too. If the caller stays in the loop, the watch backs off and reads again.
func (a *Agent) Watch(ctx context.Context, token string, q store.Query, opts WatchOptions) iter.Seq2[Reply, error] {
	return catalog.WatchReplies(ctx, a, catalog.Token(token), q, catalog.WatchOptions{Consistency: DefaultRead, RepeatAfter: opts.RepeatAfter})
}

// CacheAge returns for how long a cached read may have missed changes: 0 while there is a leader.
func (a *Agent) CacheAge() time.Duration { return a.cluster.servers.Leaderless() }

// Leaderless returns how long ago the agent last heard of a leader in the datacenter that a context
// is addressed to, or 0 if it knows one. It is the [Agent.CacheAge] of that datacenter.
func (a *Agent) Leaderless(ctx context.Context) time.Duration {
	return a.datacenters.Of(ctx).Servers.Leaderless()
}

// ReadLocal asks about the agent's own services, checks and leases.
func (a *Agent) ReadLocal(ctx context.Context, token string, q store.Query) (*store.Answer, error) {
	grant, err := a.access.grant(ctx, token)
	if err != nil {
		return nil, err
	}
	return a.store.Read(ctx, grant.Permit, q)
}

// A reader asks the catalog on behalf of one request.
type reader struct {
	in    *datacenter.Datacenter
	token string
	opts  ReadOptions
	// noWait makes a read fail with dns.ErrMustWait unless its answer is in memory.
	noWait bool
	// remoteWaits, unless it is nil, bounds the waits for other datacenters. isRemote says that in is one.
	remoteWaits *dns.RemoteWaits
	isRemote    bool
}

// beginRemoteWait fails if too many are under way. Those of all failovers count under the empty name.
func (r reader) beginRemoteWait(datacenter string) (end func(), err error) {
	if r.remoteWaits == nil {
		return func() {}, nil
	}
	return r.remoteWaits.Begin(datacenter)
}

// fetch answers a query. The caller must not modify the value.
func fetch[R any](ctx context.Context, r reader, q store.QueryOf[R]) (value R, reply Reply, err error) {
	reply, err = r.read(ctx, q)
	if err != nil {
		return value, reply, err
	}
	return reply.Value.(R), reply, nil
}

func (r reader) read(ctx context.Context, q store.Query) (Reply, error) {
	if !r.noWait {
		if r.isRemote {
			end, err := r.beginRemoteWait(r.in.Name)
			if err != nil {
				return Reply{}, err
			}
			defer end()
		}
		return r.in.Catalog.Read(ctx, r.token, q, r.opts)
	}
	if peeker, ok := r.in.Catalog.(catalog.Peeker); ok {
		if answer := peeker.Peek(r.token, q, r.opts); answer != nil {
			return Reply{Answer: answer}, nil
		}
	}
	return Reply{}, dns.ErrMustWait
}

// In addresses a context to a datacenter, or fails if the agent has no path to it. The empty name
// is the agent's own datacenter, which is also where a context that is not addressed goes.
//
// Given that context, this agent's operations on the catalog and on its servers go to that
// datacenter. Those on the agent itself, its own services and its gossip pool stay here.
func (a *Agent) In(ctx context.Context, name string) (context.Context, error) {
	dc, err := a.datacenters.In(name)
	if err != nil {
		return nil, err
	}
	return datacenter.NewContext(ctx, dc), nil
}

// DatacenterOf returns the name of the datacenter that a context is addressed to. See [Agent.In].
func (a *Agent) DatacenterOf(ctx context.Context) string { return a.datacenters.Of(ctx).Name }

// isHere reports whether a request is addressed to the agent's own datacenter.
func (a *Agent) isHere(ctx context.Context) bool { return a.datacenters.IsLocal(a.datacenters.Of(ctx)) }

// catalogOf returns the catalog that a request is addressed to.
func (a *Agent) catalogOf(ctx context.Context) catalog.Catalog { return a.datacenters.Of(ctx).Catalog }
