package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// callTimeout bounds a request to the primary, be it one that waits or a page on a slow link.
	callTimeout = pollWait + 15*time.Second
	// The pause after a failure doubles from the first to the longest.
	firstRetry, longestRetry = 100 * time.Millisecond, 3 * time.Second
)

// Options configure a [Follower].
type Options struct {
	ACL config.ACL
	// Primary is that datacenter's name, and Catalog the way to it.
	Primary string
	Catalog catalog.Catalog
	// Reachable tells without waiting whether the primary has a leader that this server reaches.
	Reachable func() bool
	// LeaderDissents returns an error while another server leads, and does not take this datacenter for a secondary.
	LeaderDissents func() error
	// Token returns the replication token.
	Token  func() string
	Logger hclog.Logger
}

// A Follower is a server's part in a secondary datacenter. It copies while the server leads.
// Its methods may be called concurrently.
type Follower struct {
	opts  Options
	store *store.Store
	kinds kinds
	// retry ends the pause after a failure, and catchUp tells of a round that is waiting.
	retry, catchUp loop.Signal

	mu      sync.Mutex
	leading bool
	// status is the leader's, as last heard if that is another server.
	status store.ReplicationStatus
	// copied is the cursor up to which the changes have been stored. It is zero during a comparison.
	copied cursor
	// progress is closed and replaced whenever copied is set.
	progress chan struct{}
	// nextRound is nil unless somebody waits for one. See [Follower.CatchUp].
	nextRound *round
	// interrupt ends the step in progress. It may be nil.
	interrupt context.CancelFunc
}

// ServeSecondary makes a replica that of a secondary datacenter. The caller runs [Follower.Run].
func ServeSecondary(ctx context.Context, r *catalog.Replica, opts Options) (*Follower, error) {
	status, err := store.Get(ctx, r.Store, store.Unrestricted, store.SavedReplicationStatus{})
	if err != nil {
		return nil, fmt.Errorf("read the status of replication: %w", err)
	}
	if status.Primary != opts.Primary {
		status = store.ReplicationStatus{Primary: opts.Primary}
	}
	fallBehind(&status)
	f := &Follower{
		opts: opts, store: r.Store, kinds: kindsFor(opts.ACL), status: status,
		retry: loop.NewSignal(), catchUp: loop.NewSignal(), progress: make(chan struct{}),
	}
	r.Secondary = f
	r.AddDuty("replication", f.follow)
	r.AddDuty("catching up", f.runRounds)
	getReport.Handle(r, f.report)
	getStatus.Handle(r, func(context.Context, catalog.Invocation, store.Done) (store.ReplicationStatus, error) {
		return f.currentStatus(), nil
	})
	accept.Handle(r, f.accept)
	// A secondary that followed this datacenter when it was the primary may be at any of these.
	notPrimary := store.Errorf(store.Rejected, "That datacenter is not the primary: its own primary_datacenter is %q", opts.Primary)
	refuse(r, getHead, notPrimary)
	refuse(r, getChanges, notPrimary)
	refuse(r, getList, notPrimary)
	refuse(r, getObjects, notPrimary)
	return f, nil
}

func refuse[Request, Response any](r *catalog.Replica, p catalog.Procedure[Request, Response], err error) {
	p.Handle(r, func(context.Context, catalog.Invocation, Request) (none Response, _ error) { return none, err })
}

func kindsFor(c config.ACL) kinds {
	switch {
	case !c.Enabled:
		return kinds{store.ReplicatedEntries}
	case !c.EnableTokenReplication:
		return kinds{store.ReplicatedPolicies, store.ReplicatedRoles, store.ReplicatedEntries}
	}
	return kinds{store.ReplicatedPolicies, store.ReplicatedRoles, store.ReplicatedTokens, store.ReplicatedEntries}
}

func (f *Follower) copiesTokens() bool { return slices.Contains(f.kinds, store.ReplicatedTokens) }

// TokenChanged puts a new replication token to use at once.
func (f *Follower) TokenChanged() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.interrupt != nil {
		f.interrupt()
	}
	f.retry.Raise()
}

// follow is the leader's duty.
func (f *Follower) follow(ctx context.Context, leader catalog.Leader) error {
	f.setLeading(true)
	defer f.setLeading(false)
	c := &copier{Follower: f, leader: leader}
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstRetry, MaxInterval: longestRetry, Multiplier: 2, RandomizationFactor: 0.25}
	for ctx.Err() == nil {
		stepCtx, interrupt := context.WithCancel(ctx)
		f.mu.Lock()
		f.interrupt = interrupt
		f.mu.Unlock()
		err := c.step(stepCtx)
		interrupted := stepCtx.Err() != nil
		interrupt()
		if err == nil || interrupted {
			pauses.Reset()
			continue
		}
		f.fail(err)
		if _, ofPrimary := errors.AsType[primaryError](err); ofPrimary {
			f.retry.Wait(ctx, pauses.NextBackOff())
		} else {
			// That the primary answers is no reason to try again sooner, and the next step compares everything.
			loop.Sleep(ctx, pauses.NextBackOff())
		}
	}
	return nil
}

// A primaryError is one that a request to the primary has met.
type primaryError struct{ error }

func (e primaryError) Unwrap() error { return e.error }

// ask calls a procedure of the primary with the replication token.
func ask[Request, Response any](ctx context.Context, f *Follower, p catalog.Procedure[Request, Response], request Request) (Response, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("no answer within %v", callTimeout))
	defer cancel()
	token := f.opts.Token()
	response, err := p.Call(ctx, f.opts.Catalog, token, request)
	switch {
	case err == nil:
		return response, nil
	case store.CodeOf(err) != store.Denied:
		err = fmt.Errorf("cannot ask the primary datacenter %q: %w", f.opts.Primary, err)
	case token == "":
		err = fmt.Errorf("the primary datacenter %q needs a token, and acl.tokens.replication is not set: %w", f.opts.Primary, err)
	default:
		err = fmt.Errorf("the primary datacenter %q refuses acl.tokens.replication: %w", f.opts.Primary, err)
	}
	return response, primaryError{err}
}

func (f *Follower) setLeading(leading bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.leading = leading
	fallBehind(&f.status)
	f.setCopied(cursor{})
}

// setCopied needs f.mu.
func (f *Follower) setCopied(c cursor) {
	f.copied = c
	close(f.progress)
	f.progress = make(chan struct{})
}

// advance notes that the changes up to a cursor are stored. Unless complete is 0, none is left up to that
// index but for what the fault names, if there is one.
func (f *Follower) advance(to cursor, complete uint64, fault error) {
	if fault != nil {
		f.fail(fault)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setCopied(to)
	if complete == 0 || fault != nil {
		fallBehind(&f.status)
		return
	}
	if f.status.Failing {
		f.opts.Logger.Info("replication works again", "primary", f.opts.Primary)
	}
	f.status.Index, f.status.LastSuccess, f.status.BehindSince, f.status.Failing = complete, time.Now().UTC(), time.Time{}, false
}
