package remote

import (
	"cmp"
	"context"
	"hash/maphash"
	"math"
	"slices"
	"time"
)

// connect goes round the servers, starting after the given one, and makes the first that answers
// the current one. It returns nil once ctx has ended.
func (r *Remote) connect(ctx context.Context, address string) *conn {
	pauses := NewBackOff(firstPause, longestPause)
	for ctx.Err() == nil {
		servers, changed := r.opts.Servers()
		for range servers {
			address = r.nextServer(address, servers)
			c, status, err := r.dial(ctx, address)
			if err != nil {
				r.opts.Logger.Debug("cannot connect to a server", "server", address, "error", err)
				continue
			}
			r.setCurrent(c, status)
			return c
		}
		var again <-chan time.Time // without servers, only a change is worth waking for
		if len(servers) > 0 {
			again = time.After(pauses.NextBackOff())
		}
		select {
		case <-ctx.Done():
		case <-changed:
			pauses.Reset()
		case <-again:
		}
	}
	return nil
}

// nextServer returns the server that follows last on a ring of the addresses' hashes. The distance
// wraps around, and is largest for last itself, which need not be among the servers any more.
func (r *Remote) nextServer(last string, servers []string) string {
	distance := func(address string) uint64 {
		return maphash.String(r.seed, address) - maphash.String(r.seed, last) - 1
	}
	return slices.MinFunc(servers, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}

// monitor pings the current connection, and switches servers when it is time to rebalance, the server has
// no leader, or a busy client is not with the leader. It returns the connection that has replaced c, or nil if c is lost.
func (r *Remote) monitor(ctx context.Context, c *conn) *conn {
	interval := r.opts.PingInterval
	since, stay := time.Now(), time.Duration(math.MaxInt64)
	if r.opts.Rebalance != nil {
		stay = r.opts.Rebalance()
	}
	// Without a leader it pings more often, to learn of the next one soon.
	leaderlessPauses := NewBackOff(firstPause, min(longestPause, interval))
	// A leader that this client cannot reach is tried once, as no ping is sent during a dial.
	triedLeader := ""
	for {
		pause := min(interval, stay-time.Since(since))
		if r.KnownLeader() {
			leaderlessPauses.Reset()
		} else {
			pause = leaderlessPauses.NextBackOff()
		}
		select {
		case <-c.done:
			return nil
		case <-r.writes.turnedBusy:
		case <-time.After(pause):
		}
		status, err := pingUntilSilent(ctx, c, r.timeout())
		if err != nil {
			r.opts.Logger.Debug("lost the connection to a server", "server", c.Address, "error", err)
			c.close()
			return nil
		}
		r.recordStatus(status)

		if status.KnownLeader && r.writes.busy() {
			if status.Leader == c.Address {
				since = time.Now()
			} else if status.Leader != triedLeader {
				triedLeader = status.Leader
				if next := r.switchTo(ctx, c, status.Leader); next != nil {
					return next
				}
			}
		}
		age := time.Since(since)
		mayBeCutOff := !status.KnownLeader && age >= interval // the other servers may have a leader
		if age < stay && !mayBeCutOff {
			continue
		}
		if next := r.switchServer(ctx, c); next != nil {
			return next
		}
		since = time.Now()
	}
}

// switchServer goes round the other servers, and returns the first connection that has replaced old, or nil.
func (r *Remote) switchServer(ctx context.Context, old *conn) *conn {
	servers, _ := r.opts.Servers()
	address := old.Address
	for range len(servers) - 1 {
		address = r.nextServer(address, servers)
		if next := r.switchTo(ctx, old, address); next != nil {
			return next
		}
	}
	return nil
}

// switchTo replaces the current connection if that server answers and has a leader.
// It returns nil if not, or if the current connection is carrying a snapshot.
func (r *Remote) switchTo(ctx context.Context, old *conn, address string) *conn {
	if r.isTransferring(old) {
		return nil
	}
	next, status, err := r.dial(ctx, address)
	if err != nil {
		r.opts.Logger.Debug("cannot connect to a server", "server", address, "error", err)
		return nil
	}
	if !status.KnownLeader || !r.replaceUnlessTransferring(next) {
		next.close()
		return nil
	}
	r.recordStatus(status)
	select {
	case <-old.done:
	case <-time.After(drainTimeout):
		old.close()
	}
	return next
}
