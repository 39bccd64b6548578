package replication

import (
	"context"
	"fmt"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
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

// OwnReport returns this server's own report if its leader has none to give, and otherwise nil.
func (f *Follower) OwnReport() *Report {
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
