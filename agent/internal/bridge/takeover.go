package bridge

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

// snapshotTimeout bounds the saving of Consul's snapshot and its conversion.
const snapshotTimeout = 30 * time.Minute

// takeOver replaces the catalog by Consul's snapshot and Muster's own nodes. The bridge goes on as next, or ends if that is nil.
func (mgr *manager) takeOver(ctx context.Context, c *consul, next *store.Bridge) (report store.ConsulReport, err error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	err = mgr.server.Install(ctx, func(dir string) (path string, err error) {
		// A consistent snapshot has every write that Consul has acknowledged, even if it has just had an election.
		silent := time.AfterFunc(callTimeout, cancel)
		archive, err := c.open(ctx, call{method: http.MethodGet, path: "/v1/snapshot", query: map[string][]string{"consistent": {""}}})
		silent.Stop()
		if err != nil {
			return "", store.Errorf(store.Rejected, "Cannot save Consul's snapshot: %v", err)
		}
		defer archive.Body.Close()
		nodes, err := store.Get(ctx, mgr.store, store.Unrestricted, store.WholeNodes{})
		if err != nil {
			return "", err
		}
		if next == nil {
			nodes = slices.DeleteFunc(slices.Clone(nodes), func(n store.WholeNode) bool { return n.IsCopy() })
		}
		path, report, err = store.TakeOver(ctx, archive.Body, dir, store.Takeover{Nodes: nodes, Bridge: next})
		return path, err
	})
	if err != nil {
		return report, err
	}
	for _, tally := range report.Kinds {
		for _, remark := range tally.Remarks {
			mgr.Logger.Warn("not all of Consul's snapshot was carried over", "kind", tally.Kind, "remark", remark)
		}
	}
	return report, nil
}

// becomeOwner finishes the bridge. If it cannot, it lets the bridge run on, and so the writes that were held.
func (l *link) becomeOwner(ctx context.Context, b store.Bridge) {
	began := time.Now()
	_, err := l.takeOver(ctx, l.consul, nil)
	if err == nil {
		l.Logger.Info("the bridge has finished: Muster owns the datacenter", "took", time.Since(began))
		return
	}
	if ctx.Err() != nil {
		return // the next leader finds the bridge finishing, or finished
	}
	l.Logger.Error("the bridge cannot finish, and runs on", "error", err)
	b.State, b.Failure = store.BridgeRunning, err.Error()
	for {
		_, err := l.leader(ctx, store.SetBridge{From: store.BridgeFinishing, Bridge: b})
		if err == nil || !loop.Sleep(ctx, retryPause) {
			return
		}
	}
}

// followCA takes over Consul's snapshot anew when its CA has a new root, as only a snapshot has the key.
func (l *link) followCA(ctx context.Context, b store.Bridge) {
	const part = "the mesh's CA"
	for after := (position{wait: listWait}); ; {
		roots, index, err := get[store.CARoots](ctx, l.consul, "/v1/connect/ca/roots", after)
		if err == nil && roots.ActiveRootID != b.RootID {
			l.Logger.Info("Consul's CA has a new root", "root", roots.ActiveRootID)
			_, err = l.takeOver(ctx, l.consul, &b)
		}
		pause := time.Second
		switch {
		case isAbsent(err):
			pause = listWait
			l.report(ctx, part)
		case err != nil:
			after.index, pause = 0, nodesWait
			l.report(ctx, part, err.Error())
		default:
			after.index = index
			l.report(ctx, part)
		}
		if !loop.Sleep(ctx, pause) {
			return
		}
	}
}
