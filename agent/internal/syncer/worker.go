package syncer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/agent/internal/acl"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/store"
)

const (
	// maxBatch bounds the services and checks in one command.
	maxBatch = 256
	// maxBatchBytes bounds the size of one command. A service or check that is larger goes alone.
	maxBatchBytes = 512 << 10
	// deleteDelay lets the rows of finished syncs be deleted together, and not while a request waits.
	deleteDelay = 20 * time.Millisecond
)

// A worker is what [Syncer.Run] remembers from one round to the next. No other goroutine uses it.
type worker struct {
	Options
	syncer *Syncer
	// after is the last pending sync that was sent. Those up to it that remain have been refused.
	after int64
	// synced are the pending syncs that are done, but whose rows remain until deleteDue fires.
	synced    []store.PendingSync
	deleteDue <-chan time.Time
	// refusal is the last of this round.
	refusal error
	// lastLogged is the text of the last failure that was logged.
	lastLogged string
	// established means that the agent has caught up once, so the node ID is its own.
	established bool
}

// round sends what is new. A full round also repeats what was refused, and compares everything.
func (w *worker) round(ctx context.Context, full bool) error {
	if !w.established && w.RequireOriginal != nil {
		// Reachable is asked first. The other way round, a clone could get through:
		//  1. RequireOriginal finds no other member with this ID, as the agent has not joined yet.
		//  2. The agent joins, and learns of the original and of the servers together.
		//  3. Reachable is true, and the clone overwrites the original's services.
		// In this order the round ends instead, and the news of a leader starts another.
		reachable := w.Reachable()
		if err := w.RequireOriginal(ctx); err != nil {
			w.syncer.markUnavailable()
			return err
		}
		if !reachable {
			return w.noteNoLeader(ctx)
		}
	}
	w.refusal = nil
	work := w.drain
	if full {
		work = w.catchUp
	}
	if err := work(ctx); err != nil {
		w.syncer.markUnavailable()
		w.logFailure(ctx, "the catalog", err)
		return err
	}
	if w.refusal != nil {
		return w.refusal
	}
	w.syncer.markAvailable()
	if full {
		w.lastLogged = ""
	}
	return nil
}

// noteNoLeader tells the operator why the oldest sync is pending.
func (w *worker) noteNoLeader(ctx context.Context) error {
	pending, err := w.Store.PendingSyncs(ctx, 0, 1)
	if err != nil {
		return err
	}
	if len(pending) == 0 {
		return nil
	}
	return w.Store.FinishSyncs(ctx, pending, wire.ErrNoLeader)
}

func (w *worker) catchUp(ctx context.Context) error {
	if err := w.deleteSynced(ctx); err != nil {
		return err
	}
	w.after = 0
	// The comparison queues what differs, so the queue is drained again after it.
	for _, step := range []func(context.Context) error{w.drain, w.deleteSynced, w.compareAll, w.drain} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	w.established = true
	w.CaughtUp()
	return nil
}

// deleteSynced deletes the rows of the syncs that are done. If it fails, the next full round sends
// them again, which does no harm.
func (w *worker) deleteSynced(ctx context.Context) error {
	synced := w.synced
	w.synced, w.deleteDue = nil, nil
	if len(synced) == 0 {
		return nil
	}
	return w.Store.FinishSyncs(ctx, synced, nil)
}

// logFailure logs a failure, but not the same one over and over.
func (w *worker) logFailure(ctx context.Context, what string, err error) {
	if ctx.Err() == nil && err.Error() != w.lastLogged {
		w.lastLogged = err.Error()
		w.Logger.Warn("cannot sync; will retry", "what", what, "error", err)
	}
}

// drain sends the pending syncs that have not been sent yet.
func (w *worker) drain(ctx context.Context) error {
	for {
		pending, err := w.Store.PendingSyncs(ctx, w.after, maxBatch)
		if err != nil {
			return err
		}
		if len(pending) == 0 {
			return nil
		}
		for _, group := range byToken(pending) {
			for _, batch := range bySize(group) {
				if err := w.send(ctx, batch); err != nil {
					return err
				}
			}
		}
		w.after = pending[len(pending)-1].Seq
		w.syncer.markTried(w.after)
		if w.deleteDue == nil {
			w.deleteDue = time.After(deleteDelay)
		}
		if len(pending) < maxBatch {
			return nil
		}
		if err := w.deleteSynced(ctx); err != nil {
			return err
		}
	}
}

// byToken keeps the order within each group, and that of their first members.
func byToken(pending []store.PendingSync) (groups [][]store.PendingSync) {
	place := map[string]int{}
	for _, p := range pending {
		if _, known := place[p.Token]; !known {
			place[p.Token], groups = len(groups), append(groups, nil)
		}
		groups[place[p.Token]] = append(groups[place[p.Token]], p)
	}
	return groups
}

// bySize splits the syncs, in their order, into batches of at most maxBatchBytes or else of one.
func bySize(pending []store.PendingSync) (batches [][]store.PendingSync) {
	start, total := 0, 0
	for i, p := range pending {
		if i > start && total+p.Size > maxBatchBytes {
			batches = append(batches, pending[start:i])
			start, total = i, 0
		}
		total += p.Size
	}
	return append(batches, pending[start:])
}

// send applies the syncs of one token. If the catalog refuses them together, they go
// one by one, so that one bad sync holds up no other.
func (w *worker) send(ctx context.Context, group []store.PendingSync) error {
	command := store.Register{Node: group[0].Command.Node, SkipNodeUpdate: true}
	for _, p := range group {
		command.Merge(p.Command)
	}
	_, err := w.Catalog.Apply(ctx, w.Tokens.OrDefault(group[0].Token), command)
	if store.CodeOf(err) == store.Denied && len(command.Services)+len(command.Checks) == 0 {
		// The token that registered it may be gone, and then only the agent's can remove it.
		_, err = w.Catalog.Apply(ctx, w.Tokens.For(acl.Agent), command)
	}
	switch {
	case err == nil:
		w.synced = append(w.synced, group...)
		return nil
	case !refused(err):
		w.Store.FinishSyncs(ctx, group, err) //nolint:errcheck // only a note for the operator
		return err
	case len(group) == 1:
		w.refusal = err
		w.logFailure(ctx, group[0].What, err)
		return w.Store.FinishSyncs(ctx, group, err)
	}
	for one := range slices.Chunk(group, 1) {
		if err := w.send(ctx, one); err != nil {
			return err
		}
	}
	return nil
}

// refused reports whether the catalog has answered no, rather than being unavailable or overloaded.
func refused(err error) bool {
	code := store.CodeOf(err)
	return code != "" && code != store.Unavailable && code != store.Overloaded
}

// compareAll registers the node if it differs, and queues a sync for each service and check that does.
func (w *worker) compareAll(ctx context.Context) error {
	c, token, self := w.Catalog, w.Tokens.For(acl.Agent), store.Register{Node: w.Node()}
	node, err := catalog.Get(ctx, c, token, store.NodeDetail{Node: self.Node.Name}, catalog.ReadOptions{})
	if err != nil {
		w.syncer.noteNodeSync(err)
		return w.noteRefusal(ctx, err)
	}
	if node == nil || !sameNode(node.Node, self.Node) {
		_, err = c.Apply(ctx, token, self)
	}
	w.syncer.noteNodeSync(err)
	if store.CodeOf(err) == store.Conflict {
		return err // the node's ID is taken, so every service and check would be refused too
	}
	if err := w.noteRefusal(ctx, err); err != nil {
		return err
	}
	checks, err := catalog.Get(ctx, c, token, store.NodeChecks{Node: self.Node.Name}, catalog.ReadOptions{})
	if err != nil {
		return w.noteRefusal(ctx, err)
	}
	var services []store.Service
	if node != nil && node.Node.ID == self.Node.ID {
		services = node.Services
	}
	return w.Store.CompareWithCatalog(ctx, services, checks)
}

// noteRefusal returns err unless it is a refusal, which does not mean that the catalog is unavailable.
func (w *worker) noteRefusal(ctx context.Context, err error) error {
	if !refused(err) {
		return err
	}
	w.logFailure(ctx, "the node", err)
	// Asking again soon would not help a token that lacks the right.
	if store.CodeOf(err) != store.Denied {
		w.refusal = err
	}
	return nil
}

func sameNode(a, b store.Node) bool {
	return a.ID == b.ID && a.Address == b.Address && a.Datacenter == b.Datacenter &&
		maps.Equal(a.TaggedAddresses, b.TaggedAddresses) && maps.Equal(a.Meta, b.Meta) &&
		(a.Locality == b.Locality || a.Locality != nil && b.Locality != nil && *a.Locality == *b.Locality)
}
