// Package failover looks in other datacenters for a prepared query that has no instance in its own.
//
// The agent that was asked reads them itself, so those reads are shared and cached as any other.
// It leaves two cases to the leader of the query's datacenter: a token that the query has captured
// must not reach a client, and only that datacenter knows which others are nearest to it.
package failover

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/store"
)

// attemptTimeout is how long a datacenter gets while there is another to try. It counts only for one that
// has just gone silent, as one that is known to be away is not asked. DNS clients wait five seconds.
const attemptTimeout = 2 * time.Second

// A Finder's methods may be called concurrently.
type Finder struct {
	Datacenters *datacenter.Directory
	// Replica is nil on a client.
	Replica *store.Store
	Logger  hclog.Logger
}

// A Request is a run of a prepared query that has found nothing.
type Request struct {
	Plan  store.ExecuteQuery
	Token string
	// Consistency and Cached are as in [catalog.ReadOptions].
	Consistency catalog.Consistency
	Cached      bool
}

func (r *Request) options() catalog.ReadOptions {
	return catalog.ReadOptions{Consistency: r.Consistency, Cached: r.Cached}
}

const onLeader = catalog.Procedure[Request, *store.QueryResult]("prepared-query-failover")

// Serve lets other agents leave a failover to this server while it leads.
func (f *Finder) Serve(r *catalog.Replica) {
	onLeader.Handle(r, func(ctx context.Context, _ catalog.Invocation, request Request) (*store.QueryResult, error) {
		// What to look for comes from the rows: the caller must not choose what a captured token reads.
		answer, err := r.Read(ctx, request.Token, request.Plan, catalog.ReadOptions{})
		if err != nil {
			return nil, err
		}
		result := answer.Value.(*store.QueryResult)
		if result == nil || result.Fallback == nil {
			return result, nil
		}
		return f.search(ctx, request, *result, f.targets(result.Fallback), read)
	})
}

// Find takes the result of a request in the query's home, which has a Fallback, and returns the one
// to answer with. That is nil if the query has changed since its plan.
func (f *Finder) Find(ctx context.Context, home *datacenter.Datacenter, request Request, empty store.QueryResult) (*store.QueryResult, error) {
	targets := f.targets(empty.Fallback)
	if !f.Datacenters.IsLocal(home) || empty.Fallback.CapturedToken && f.Replica == nil && len(targets) > 0 {
		return onLeader.Call(ctx, home.Catalog, request.Token, request)
	}
	return f.search(ctx, request, empty, targets, read)
}

// Peek is Find if that takes no waiting, and otherwise returns nil.
func (f *Finder) Peek(ctx context.Context, home *datacenter.Datacenter, request Request, empty store.QueryResult) *store.QueryResult {
	targets := f.targets(empty.Fallback)
	if !f.Datacenters.IsLocal(home) || empty.Fallback.CapturedToken && len(targets) > 0 {
		return nil
	}
	result, _ := f.search(ctx, request, empty, targets, peek) // whatever fails is tried again by Find
	return result
}

// targets returns the other datacenters to try, in order. Those that are unknown are left out.
func (f *Finder) targets(fallback *store.QueryFallback) []string {
	failover := &fallback.Service.Failover
	names, _ := f.Datacenters.Names()
	others := names[1:]
	targets := slices.Clone(others[:min(failover.NearestN, len(others))])
	add := func(name string) {
		if name = strings.ToLower(name); slices.Contains(others, name) && !slices.Contains(targets, name) {
			targets = append(targets, name)
		}
	}
	for _, name := range failover.Datacenters {
		add(name)
	}
	for _, target := range failover.Targets {
		if target.Peer == "" {
			add(target.Datacenter)
		}
	}
	return targets
}

// A source gets instances from another datacenter.
type source func(ctx context.Context, from catalog.Catalog, request *Request) ([]store.Instance, error)

func read(ctx context.Context, from catalog.Catalog, request *Request) ([]store.Instance, error) {
	return catalog.Get(ctx, from, request.Token, request.Plan.Source, request.options())
}

var errMustWait = errors.New("the answer is not in memory")

func peek(_ context.Context, from catalog.Catalog, request *Request) ([]store.Instance, error) {
	if peeker, ok := from.(catalog.Peeker); ok {
		if answer := peeker.Peek(request.Token, request.Plan.Source, request.options()); answer != nil {
			return answer.Value.([]store.Instance), nil
		}
	}
	return nil, errMustWait
}

// search tries one datacenter after another. One that fails counts as one without instances.
func (f *Finder) search(ctx context.Context, request Request, result store.QueryResult, targets []string, get source) (_ *store.QueryResult, err error) {
	fallback := result.Fallback
	result.Fallback = nil
	if fallback.CapturedToken && len(targets) > 0 {
		if request.Token, err = f.Replica.ActingToken(ctx, request.Plan, request.Token); err != nil {
			return nil, err
		}
	}
	for i, name := range targets {
		result.Failovers++
		instances, err := f.ask(ctx, name, &request, get, i == len(targets)-1)
		switch {
		case errors.Is(err, errMustWait):
			return nil, err
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			f.Logger.Debug("a prepared query skips a datacenter", "service", result.Service, "datacenter", name, "error", err)
			continue
		}
		// Distances are of no use across datacenters.
		result.Datacenter, result.Instances, result.Origin = name, fallback.Choose(instances), ""
		if len(result.Instances) > 0 {
			break
		}
	}
	return &result, nil
}

var errAway = errors.New("it has no leader, or cannot be reached")

func (f *Finder) ask(ctx context.Context, name string, request *Request, get source, last bool) ([]store.Instance, error) {
	dc, err := f.Datacenters.In(name)
	if err != nil {
		return nil, err
	}
	// A cached answer would outlive the datacenter, and send clients to instances that nobody checks.
	if !dc.Servers.KnownLeader() {
		return nil, errAway
	}
	if !last {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
	}
	return get(ctx, dc.Catalog, request)
}
