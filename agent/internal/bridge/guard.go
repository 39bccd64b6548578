package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	guardInterval = 2 * time.Second
	// guardGrace lets the bridge replace its session, which also ends when the server that made it is lost.
	guardGrace = 12 * time.Second
)

// A guard does on Consul's side what the bridge cannot while it is cut.
type guard struct {
	consul  *consul
	sweeper *sweeper
	logger  hclog.Logger
	// silentSince is when the bridge was first seen without a session, and zero if it may have one.
	silentSince time.Time
}

// Guard fails the copies in Consul while the bridge is cut. Consul runs no check on a node without an
// agent, so they would pass for ever. It returns an error only if it cannot begin.
func Guard(ctx context.Context, access store.ConsulAccess, logger hclog.Logger) error {
	c, err := newConsul(access)
	if err != nil {
		return err
	}
	defer c.close()
	if _, err := c.requireManagementToken(ctx); err != nil {
		return err
	}
	logger.Info("guarding the copies in Consul")
	g := &guard{consul: c, sweeper: newSweeper(c), logger: logger}
	for failing := false; loop.Sleep(ctx, guardInterval); {
		err := g.look(ctx)
		switch {
		case err != nil && !failing && ctx.Err() == nil:
			logger.Warn("cannot guard the copies, and will keep trying", "error", err)
		case err == nil && failing:
			logger.Info("guarding the copies again")
		}
		failing = err != nil
	}
	return nil
}

func (g *guard) look(ctx context.Context) error {
	sessions, _, err := get[[]store.Session](ctx, g.consul, "/v1/session/list", position{})
	if err != nil || slices.ContainsFunc(sessions, func(s store.Session) bool { return s.Name == store.HeartbeatSession }) {
		g.silentSince = time.Time{}
		return err
	}
	if g.silentSince.IsZero() {
		g.silentSince = time.Now()
	}
	if time.Since(g.silentSince) < guardGrace {
		return nil
	}
	v, err := g.consul.nodes(ctx, position{})
	if err != nil {
		return err
	}
	problems, _ := eachNode(v.nodes, func(name string) error {
		if n := v.nodes[name]; n.IsCopy() {
			return g.fail(ctx, n)
		}
		return g.sweeper.sweep(ctx, v.nodes[name]) // as agents may go back because Muster is lost
	})
	if len(problems) > 0 {
		return errors.New(problems[0])
	}
	return nil
}

// fail lasts until the bridge is back, and finds that the copy differs.
func (g *guard) fail(ctx context.Context, n *store.WholeNode) error {
	if !isUsable(n, store.CopyCheckID) {
		return nil
	}
	silent := store.Check{ID: store.CopyCheckID, Name: copyCheckName, Status: store.Critical, Output: "The bridge has been silent"}
	r := registrationsOf(store.WholeNode{Node: n.Node, Checks: []store.Check{silent}})[""]
	r.SkipNodeUpdate = true
	if _, err := g.consul.put(ctx, "/v1/catalog/register", nil, r); err != nil {
		return err
	}
	g.logger.Warn("the bridge is cut, so a copy has been failed", "node", n.Node.Name)
	return nil
}
