package replication

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/agent/internal/telemetry"
	"github.com/muster/muster/store"
)

const (
	// overdueAfter is when the copy counts as behind, though the request for changes has not failed yet.
	overdueAfter = pollWait + 2*time.Second
	// mirrorInterval is the time between two updates of a server's own row.
	mirrorInterval = time.Second
	// maxListed bounds the withheld deletions in a report, and acceptStep those in one command.
	maxListed, acceptStep = 1000, 512
)

const (
	getReport catalog.Procedure[reportRequest, Report]               = "replication-report"
	getStatus catalog.Procedure[store.Done, store.ReplicationStatus] = "replication-status"
	accept    catalog.Procedure[store.Done, int]                     = "replication-accept"
)

type reportRequest struct{ Detailed bool }

// A Report says how a datacenter's copy of the primary is doing. It is the zero value in one that has none.
type Report struct {
	store.ReplicationStatus
	// Kinds are those that the datacenter copies.
	Kinds []store.ReplicatedKind
	// Lag is for how long the copy has not been known to be up to date.
	Lag store.Duration
	// Withheld counts the objects that are kept although the primary lacks them. Deletions lists the first.
	Withheld  int
	Deletions []store.WithheldDeletion
}

// Summary asks the leader for a report without its Deletions. That takes no right.
func Summary(ctx context.Context, c catalog.Catalog) (Report, error) {
	return getReport.Call(ctx, c, "", reportRequest{})
}

// Details asks the leader for a whole report.
func Details(ctx context.Context, c catalog.Catalog, token string) (Report, error) {
	return getReport.Call(ctx, c, token, reportRequest{Detailed: true})
}

// Accept carries out the deletions that have been withheld, and returns how many those were.
func Accept(ctx context.Context, c catalog.Catalog, token string) (int, error) {
	return accept.Call(ctx, c, token, store.Done{})
}

func admitReport(p store.Permit, detailed bool) error {
	if !detailed {
		return nil
	}
	if err := p.Require(store.OperatorResource.Read("")); err != nil {
		return err
	}
	return p.Require(store.ACLResource.Read(""))
}

func withheldMessage(primary string, count int) string {
	return fmt.Sprintf("the primary datacenter %q lacks %d objects that this one has, and may be empty or restored: "+
		"their deletion is withheld, see 'muster replication status'", primary, count)
}

func (f *Follower) currentStatus() store.ReplicationStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.leading && time.Since(f.status.LastSuccess) > overdueAfter {
		fallBehind(&f.status)
	}
	return f.status
}

func lagOf(s store.ReplicationStatus) time.Duration {
	if s.BehindSince.IsZero() {
		return 0
	}
	return max(time.Since(s.BehindSince), 0)
}

func (f *Follower) report(ctx context.Context, in catalog.Invocation, request reportRequest) (Report, error) {
	if err := admitReport(in.Permit, request.Detailed); err != nil {
		return Report{}, err
	}
	var q store.GetWithheld
	if request.Detailed {
		q.Limit = maxListed
	}
	withheld, err := store.Get(ctx, f.store, store.Unrestricted, q)
	if err != nil {
		return Report{}, err
	}
	s := f.currentStatus()
	if withheld.Count > 0 && !s.Failing {
		// Those who watch Consul's fields alone must see it too.
		s.LastError, s.LastErrorMessage = s.LastSuccess, withheldMessage(f.opts.Primary, withheld.Count)
	}
	return Report{ReplicationStatus: s, Kinds: f.kinds, Lag: store.Duration(lagOf(s)), Withheld: withheld.Count, Deletions: withheld.First}, nil
}

// Dissent returns this server's own report if its leader has none to give, and otherwise nil.
func (f *Follower) Dissent() *Report {
	err := f.opts.LeaderDissents()
	if err == nil {
		return nil
	}
	f.fail(err)
	s := f.currentStatus()
	return &Report{ReplicationStatus: s, Kinds: f.kinds, Lag: store.Duration(lagOf(s))}
}

func (f *Follower) accept(ctx context.Context, in catalog.Invocation, _ store.Done) (total int, err error) {
	if err := in.Permit.Require(store.ACLResource.Write("")); err != nil {
		return 0, err
	}
	for {
		result, err := catalog.Commit(ctx, in.Leader, store.Replicate{Accept: acceptStep})
		if err != nil {
			return total, err
		}
		if total += result.Accepted; result.Accepted < acceptStep {
			f.opts.Logger.Info("an operator has accepted the withheld deletions", "deleted", total)
			return total, nil
		}
	}
}

// Run keeps this server's own row of the status up to date, until ctx ends. own is its datacenter's catalog.
func (f *Follower) Run(ctx context.Context, own catalog.Catalog) {
	var saved store.ReplicationStatus
	for wait := time.Duration(0); loop.Sleep(ctx, wait); wait = mirrorInterval {
		f.hearLeader(ctx, own)
		status := f.currentStatus()
		if status == saved {
			continue
		}
		if err := f.store.SaveReplicationStatus(ctx, status); err == nil {
			saved = status
		} else if ctx.Err() == nil {
			f.opts.Logger.Warn("cannot save the status of replication", "error", err)
		}
	}
}

func (f *Follower) isLeading() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.leading
}

// hearLeader takes over the status of the leader, if that is another server.
func (f *Follower) hearLeader(ctx context.Context, own catalog.Catalog) {
	if f.isLeading() {
		return
	}
	if err := f.opts.LeaderDissents(); err != nil {
		f.fail(err)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, overdueAfter)
	defer cancel()
	status, err := getStatus.Call(ctx, own, "", store.Done{})
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.leading:
	case err != nil:
		fallBehind(&f.status) // without a leader nobody copies
	default:
		f.status = status
	}
}

// Measure declares the metrics. Consul's are reported by the leader alone.
func (f *Follower) Measure(to *telemetry.Registry) {
	names := map[store.ReplicatedKind]string{
		store.ReplicatedPolicies: "acl-policies", store.ReplicatedRoles: "acl-roles",
		store.ReplicatedTokens: "acl-tokens", store.ReplicatedEntries: "config-entries",
	}
	ofLeader := func(name string, pick func(store.ReplicationStatus) float64) {
		to.GaugeFunc(name, func() float64 {
			if !f.isLeading() {
				return math.NaN()
			}
			return pick(f.currentStatus())
		})
	}
	for _, kind := range f.kinds {
		ofLeader("leader.replication."+names[kind]+".index", func(s store.ReplicationStatus) float64 { return float64(s.Index) })
		ofLeader("leader.replication."+names[kind]+".status", func(s store.ReplicationStatus) float64 {
			if s.Failing || s.LastSuccess.IsZero() {
				return 0
			}
			return 1
		})
	}
	to.GaugeFunc("muster.replication.lag", func() float64 { return lagOf(f.currentStatus()).Seconds() })
	to.GaugeFunc("muster.replication.withheld", func() float64 {
		withheld, err := store.Get(context.Background(), f.store, store.Unrestricted, store.GetWithheld{})
		if err != nil {
			return math.NaN()
		}
		return float64(withheld.Count)
	})
}
