package mesh

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// The pause after a failure to follow the primary doubles from the first to the last.
	firstPrimaryRetry, lastPrimaryRetry = 250 * time.Millisecond, 5 * time.Second
	// recheckPrimary is how soon a primary that was built anew is found. Its index has gone back, which wakes no watch.
	recheckPrimary = 30 * time.Second
	// repeatWarning is how often the log is told of a trouble that lasts.
	repeatWarning = 10 * time.Minute
)

// GetTrouble asks the leader what is amiss between its authority and the primary's. The answer is nil if nothing is.
const GetTrouble catalog.Procedure[struct{}, *Trouble] = "ca-trouble"

// A Trouble is something about a secondary's authority that an operator should know.
type Trouble struct {
	Problem, Advice string
	// Critical is set if certificates cannot be signed, or if other datacenters refuse them.
	Critical bool
}

// Follow makes the authority that of a secondary datacenter. It comes before the replica is used.
func (a *Authority) Follow(r *catalog.Replica, primary Primary) {
	a.primary = &primary
	if a.config.Connect.Enabled {
		r.AddDuty("primary's certificate authority", a.followPrimary)
	}
}

// Trouble is nil unless this server leads a secondary that has one.
func (a *Authority) Trouble() *Trouble { return a.trouble.Load() }

func (a *Authority) getTrouble(_ context.Context, in catalog.Invocation, _ struct{}) (*Trouble, error) {
	if err := in.Permit.Require(store.OperatorResource.Read("")); err != nil {
		return nil, err
	}
	return a.Trouble(), nil
}

// followPrimary is the duty of a secondary's leader. It reviews its rows when they or the primary's
// roots change, when the intermediate is due, and again and again after a failure.
func (a *Authority) followPrimary(ctx context.Context, leader catalog.Leader) error {
	defer a.trouble.Store(nil)
	var wg sync.WaitGroup
	defer wg.Wait()
	wakeOnRoots := func(c catalog.Reader, opts catalog.WatchOptions) {
		for _, err := range catalog.Watch(ctx, c, catalog.Token(""), store.GetCARoots{}, opts) {
			if err == nil { // the review reads for itself, and reports what fails
				a.reviewPrimary.Raise()
			}
		}
	}
	wg.Go(func() { wakeOnRoots(a.own, catalog.WatchOptions{}) }) // which tells of a restored snapshot
	wg.Go(func() {
		wakeOnRoots(a.primary.Catalog, catalog.WatchOptions{LastRetry: lastPrimaryRetry, RepeatAfter: func() time.Duration { return recheckPrimary }})
	})
	if ca := a.config.Connect.CA; ca.PrivateKey != "" || ca.RootCert != "" {
		a.logger.Warn("private_key and root_cert in connect.ca_config make no root in a secondary datacenter", "primary", a.primary.Name)
	}
	retry := backoff.ExponentialBackOff{InitialInterval: firstPrimaryRetry, MaxInterval: lastPrimaryRetry, Multiplier: 2}
	var warned time.Time
	for wait := time.Duration(0); a.reviewPrimary.Wait(ctx, wait); {
		r := a.review(ctx, leader)
		if ctx.Err() != nil {
			return nil
		}
		trouble := r.trouble(a.primary.Name)
		switch before := a.trouble.Swap(trouble); {
		case trouble != nil && (before == nil || *before != *trouble || time.Since(warned) >= repeatWarning):
			a.logger.Warn(trouble.Problem, "advice", trouble.Advice)
			warned = time.Now()
		case trouble == nil && before != nil:
			a.logger.Info("the mesh's certificate authority is in step with the primary datacenter's")
		}
		if wait = r.untilNext(); r.err != nil {
			wait = retry.NextBackOff()
		} else {
			retry.Reset()
		}
		loop.Sleep(ctx, firstPrimaryRetry) // however often it is asked for
	}
	return nil
}

// A review is how a secondary stands after an attempt to follow the primary.
type review struct {
	// current is nil while there is nothing to sign with.
	current *store.CASigner
	ours    []store.CARoot
	// theirs is empty if the primary has not answered.
	theirs store.CARoots
	err    error
}

func (a *Authority) review(ctx context.Context, leader catalog.Leader) (r review) {
	r.theirs, r.err = a.primary.roots(ctx)
	if r.err == nil {
		r.err = a.catchUp(ctx, leader, r.theirs)
	}
	current, signerErr := catalog.Get(ctx, a.own, "", store.GetCASigner{}, catalog.ReadOptions{})
	ours, rootsErr := catalog.Get(ctx, a.own, "", store.GetCARoots{}, catalog.ReadOptions{})
	r.current, r.ours, r.err = current, ours.Roots, errors.Join(r.err, signerErr, rootsErr)
	return r
}

func (a *Authority) catchUp(ctx context.Context, leader catalog.Leader, theirs store.CARoots) error {
	current, err := catalog.Get(ctx, a.own, "", store.GetCASigner{}, catalog.ReadOptions{})
	if err != nil {
		return err
	}
	var want secondaryChange
	if current != nil {
		want = keepSettings(current)
	} else if want, err = a.firstChange(); err != nil {
		return err
	} else {
		current = beforeFirstRoot(a.config.Connect.CA)
	}
	t, err := a.beginTransition(ctx, leader, current)
	if err != nil {
		return err
	}
	return t.follow(ctx, theirs, want)
}

// untilNext is the time until the intermediate is due, or until it is time to look at the primary anyway.
func (r *review) untilNext() time.Duration {
	if r.current != nil {
		if inUse := IntermediateOf(&r.current.Root); inUse != nil && time.Now().Before(halfLife(inUse)) {
			return min(time.Until(halfLife(inUse)), maxReviewPause)
		}
	}
	return maxReviewPause
}

const (
	adviceOnPrimary = "Check that the primary datacenter is up and joined, and that acl.tokens.replication has operator:write. The leader keeps trying."
	adviceOnRebuild = "Services here keep their certificates and reach each other, but not the primary's. Restore the primary's snapshot. " +
		"If there is none, join its new mesh: run `muster connect ca set-config -force-without-cross-signing` in this datacenter."
)

// trouble is nil for a failure that has no effect yet, such as a primary that is away for a while.
func (r *review) trouble(primary string) *Trouble {
	failing := func(critical bool, format string, args ...any) *Trouble {
		return &Trouble{Problem: fmt.Sprintf(format, args...) + ": " + r.err.Error(), Advice: adviceOnPrimary, Critical: critical}
	}
	if other, ok := errors.AsType[*otherMeshError](r.err); ok {
		return &Trouble{Problem: other.Error(), Advice: adviceOnRebuild, Critical: true}
	}
	switch {
	case r.err == nil && r.current != nil:
		return r.wentBack(primary)
	case r.err == nil || errors.Is(r.err, errChangedMeanwhile):
		return nil
	case r.current == nil:
		return failing(true, "the mesh has no intermediate certificate from %s yet, and so signs nothing", primary)
	case r.current.Primary == "":
		return failing(false, "the mesh still signs with this datacenter's own root, which other datacenters do not trust")
	}
	for _, root := range r.ours {
		if !awaited(root) {
			continue
		}
		for _, old := range r.theirs.Roots {
			if old.ID == r.current.Root.ID && !old.Active {
				return failing(false, "the mesh still signs under a root that other datacenters trust only until %s", old.TrustedUntil.Format(time.RFC3339))
			}
		}
		return failing(r.theirs.ActiveRootID != "", "the mesh still signs under a root that %s has replaced, and other datacenters may refuse its leaves", primary)
	}
	if isDue(&r.current.Root) {
		end := IntermediateOf(&r.current.Root).NotAfter
		cutsLeavesShort := time.Until(end) < time.Duration(r.current.Config.Settings.LeafCertTTL)
		return failing(cutsLeavesShort, "the mesh's intermediate certificate ends at %s, and cannot be renewed", end.UTC().Format(time.RFC3339))
	}
	if r.theirs.ActiveRootID != "" {
		return failing(false, "the mesh's certificate authority cannot follow that of %s", primary)
	}
	return nil
}

func (r *review) wentBack(primary string) *Trouble {
	forgotten := forgottenRoot(r.ours, r.theirs)
	if forgotten == nil {
		return nil
	}
	return &Trouble{
		Problem: fmt.Sprintf("the primary datacenter %s has gone back to an earlier root, as after the restore of an old snapshot", primary),
		Advice: fmt.Sprintf("This datacenter has followed, and trusts the later root until %s. If the earlier one was replaced for a reason, rotate it again in %s.",
			forgotten.TrustedUntil.Format(time.RFC3339), primary),
	}
}
