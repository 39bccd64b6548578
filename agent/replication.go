package agent

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/acl"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/login"
	"github.com/muster/muster/agent/internal/replication"
	"github.com/muster/muster/store"
)

// A ReplicationReport says how a secondary datacenter's copy of the primary is doing.
type ReplicationReport = replication.Report

// serveACLs gives the replica its part in the ACL system and in replication, which both depend on whether
// the datacenter is a secondary. It returns how the agent finds tokens, and on a secondary's server the follower.
func serveACLs(ctx context.Context, cfg *config.Config, r *catalog.Replica, place *membership, journal *replication.Journal,
	tokens *acl.Tokens, logger hclog.Logger,
) (acl.Lookup, *replication.Follower, error) {
	if place.primary == nil {
		acl.Serve(r, cfg.ACL, cfg.DataDir)
		login.Serve(r, cfg, nil)
		replication.ServePrimary(r, journal, cfg.ACL)
		return acl.LookupIn(place.replica, place.catalog), nil, r.Store.SaveReplicationStatus(ctx, store.ReplicationStatus{})
	}
	primary := place.primary
	follower, err := replication.ServeSecondary(ctx, r, replication.Options{
		ACL: cfg.ACL, Primary: primary.Name, Catalog: primary.Catalog, Reachable: primary.Servers.KnownLeader, LeaderDissents: place.leaderDissents,
		Token: func() string { return tokens.Get(acl.Replication) }, Logger: logger.Named("replication"),
	})
	if err != nil {
		return nil, nil, err
	}
	secondary := &acl.Secondary{
		ACL: cfg.ACL, Own: r.Store, PrimaryName: primary.Name, Primary: primary.Catalog,
		Reachable: primary.Servers.KnownLeader, CaughtUp: follower.CaughtUp,
	}
	secondary.Serve(r)
	login.Serve(r, cfg, primary.Catalog)
	if len(cfg.ConfigEntries) > 0 {
		logger.Warn("config_entries.bootstrap is ignored: config entries come from the primary datacenter", "primary", primary.Name)
	}
	return secondary.Lookup(place.catalog), follower, nil
}

// ReplicationSummary is [Agent.Replication] without the list of deletions. It takes no token.
func (a *Agent) ReplicationSummary(ctx context.Context) (ReplicationReport, error) {
	if a.cluster.replica != nil && a.follower == nil && a.DatacenterOf(ctx) == a.Config().Datacenter {
		return ReplicationReport{}, nil // which a server knows without a leader
	}
	if report := a.ownReport(ctx); report != nil {
		return *report, nil
	}
	return replication.Summary(ctx, a.catalogOf(ctx))
}

// ownReport is [replication.Follower.OwnReport], on a secondary's server that is asked about its own datacenter.
func (a *Agent) ownReport(ctx context.Context) *ReplicationReport {
	if a.follower == nil || !a.isHere(ctx) {
		return nil
	}
	return a.follower.OwnReport()
}

// Replication asks the leader how the datacenter's copy of the primary is doing.
func (a *Agent) Replication(ctx context.Context, token string) (ReplicationReport, error) {
	if report := a.ownReport(ctx); report != nil {
		return *report, nil // it has no more than a summary, which takes no right
	}
	return replication.Details(ctx, a.catalogOf(ctx), a.access.orDefault(token))
}

// AcceptDeletions deletes the objects that a secondary has kept although the primary lacks them, and counts them.
func (a *Agent) AcceptDeletions(ctx context.Context, token string) (int, error) {
	return replication.Accept(ctx, a.catalogOf(ctx), a.access.orDefault(token))
}
