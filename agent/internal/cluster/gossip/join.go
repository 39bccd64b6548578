package gossip

import (
	"context"
	"slices"

	"github.com/hashicorp/serf/serf"

	"github.com/muster/muster/agent/internal/discover"
)

// maxLoggedAddresses is for a tag that a whole fleet has.
const maxLoggedAddresses = 20

// Join contacts the addresses, and fails only if none of them lets this agent in, or if it then
// finds another agent with its node ID.
func (p *Pool) Join(addresses ...string) error {
	errJoin := p.join(addresses)
	// A conflict may be why the join failed, so it is reported first.
	if conflicts := p.IDConflicts(); len(conflicts) > 0 {
		return &IDConflictError{conflicts[0]}
	}
	if err := p.Withdrawn(); err != nil {
		return err
	}
	return errJoin
}

func (p *Pool) join(addresses []string) error {
	p.joining <- struct{}{}
	joined, err := p.serf.Join(addresses, true)
	<-p.joining
	// Serf's events may still be queued when the caller asks for the members. This comes before
	// answered is set, or a server could see that and no other member, and found a second cluster.
	p.invalidate()
	if joined > 0 {
		p.answered.Store(true)
		return nil // err is about the other addresses
	}
	return err
}

// Answered reports whether an agent, which may be this one, has answered at any address to join.
func (p *Pool) Answered() bool { return p.answered.Load() }

// takesPart is false once the agent has begun to leave, or has withdrawn.
func (p *Pool) takesPart() bool { return p.serf.State() == serf.SerfAlive }

// stayJoined joins the configured addresses. A client goes back to them whenever it has no live
// server, since those that it knew may have been replaced. A server does not: Raft has its peers.
// It fails only if retry_max is used up by the first join.
func (p *Pool) stayJoined(ctx context.Context) error {
	c := p.opts.Config
	entries := slices.Concat(c.StartJoin, c.RetryJoin)
	if len(entries) == 0 {
		return nil
	}
	// Agents that each reach only themselves at first must still meet.
	metAnother := func() bool { return p.serf.NumNodes() > 1 || c.Bootstrap }
	if p.opts.WAN {
		metAnother = p.hasOtherDatacenter // a list that all servers share has this datacenter's too
	}
	if err := p.retryJoin(ctx, entries, c.RetryMax, metAnother); err != nil {
		return err
	}
	for !p.opts.Profile.IsServer() && p.awaitNoServer(ctx) {
		p.opts.Logger.Warn("no server is alive: trying the addresses to join again")
		if err := p.retryJoin(ctx, entries, 0, p.hasLiveServer); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pool) hasOtherDatacenter() bool {
	return slices.ContainsFunc(p.Membership().Servers, func(m Member) bool {
		return m.Status == Alive && m.Datacenter != p.opts.Profile.Datacenter
	})
}

func (p *Pool) hasLiveServer() bool { return p.Membership().HasLiveServer() }

// awaitNoServer returns true once no server is alive, and false if the agent is going.
func (p *Pool) awaitNoServer(ctx context.Context) bool {
	for ctx.Err() == nil && p.takesPart() {
		membership := p.Membership()
		if !membership.HasLiveServer() {
			return true
		}
		select {
		case <-ctx.Done():
		case <-membership.Changed:
		}
	}
	return false
}

// retryJoin joins the entries until that has made enough true, or the agent is going. It fails
// only after more than maxFailures attempts at each, unless that is 0.
func (p *Pool) retryJoin(ctx context.Context, entries []string, maxFailures int, enough func() bool) error {
	retry := joinRetry{
		interval: p.opts.Config.RetryInterval, maxFailures: maxFailures, logger: p.opts.Logger, enough: enough, wan: p.opts.WAN,
		// A server may come back by itself, and then the list is needed no more, even if it is out of date.
		needless: func() bool { return !p.takesPart() || p.Answered() && !p.opts.Profile.IsServer() && p.hasLiveServer() },
	}
	if err := retry.run(ctx, p.joinMethods(entries)); p.takesPart() {
		return err
	}
	return nil
}

// joinMethods returns one for each cloud, and one for all the plain addresses.
func (p *Pool) joinMethods(entries []string) (methods []joinMethod) {
	var addresses []string
	for _, entry := range entries {
		if discover.IsSpec(entry) {
			methods = append(methods, func(ctx context.Context) error { return p.joinDiscovered(ctx, entry) })
		} else {
			addresses = append(addresses, entry)
		}
	}
	if len(addresses) > 0 {
		methods = append(methods, func(context.Context) error { return p.join(addresses) })
	}
	return methods
}

// joinDiscovered asks a cloud anew, since its instances come and go, and joins the addresses that it
// names. The spec may hold credentials.
func (p *Pool) joinDiscovered(ctx context.Context, spec string) error {
	addresses, err := discover.Addresses(ctx, spec)
	if err != nil {
		return err
	}
	p.opts.Logger.Info("discovered addresses to join", "spec", discover.Redact(spec),
		"count", len(addresses), "addresses", addresses[:min(len(addresses), maxLoggedAddresses)])
	return p.join(addresses)
}
