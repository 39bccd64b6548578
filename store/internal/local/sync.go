package local

import (
	"cmp"
	"context"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// The kinds of row in sync_queue.
const (
	syncService = "service"
	syncCheck   = "check"
)

// A syncItem is a local service or check that the catalog has to hear of.
type syncItem struct {
	Kind, ID string
	// Token is set for a removal, as the local row that would have one is gone.
	Token string
}

func (tx *changeTx) changedService(id, removalToken string) {
	tx.RequireSync()
	tx.Wake(localServices, localServiceTopic.Named(id))
	tx.aliases.noteService(id)
	tx.items = append(tx.items, syncItem{syncService, id, removalToken})
}

func (tx *changeTx) changedCheck(id, removalToken string) {
	tx.RequireSync()
	tx.Wake(localChecks)
	tx.items = append(tx.items, syncItem{syncCheck, id, removalToken})
}

func (tx *changeTx) syncResult(checkID string) {
	tx.items = append(tx.items, syncItem{Kind: syncCheck, ID: checkID})
}

// syncLocalChanges ends a request by passing its changes on to the catalog, or by queueing them.
func (tx *changeTx) syncLocalChanges() error {
	direct, err := tx.syncsDirectly()
	if err != nil {
		return err
	}
	if direct {
		command, _, err := syncCommand(tx.Reader, tx.Self, tx.items)
		if err != nil {
			return err
		}
		// The catalog refuses if someone has removed what the change builds on. The queue mends that.
		if _, err := command.Apply(tx.Tx); model.CodeOf(err) == "" {
			return err
		}
	}
	for _, item := range tx.items {
		if err := tx.enqueue(item); err != nil {
			return err
		}
	}
	if len(tx.items) > 0 || tx.awaitsEarlier {
		tx.receipt.Sync = tx.LastSequence()
	}
	return nil
}

// syncsDirectly reports whether the request's changes go into the catalog in its own transaction.
// They must not overtake the queue: a sync that is on its way would then undo them.
func (tx *changeTx) syncsDirectly() (bool, error) {
	if !tx.opts.Standalone || len(tx.items) == 0 {
		return false, nil
	}
	if tx.LastSequence() == 0 {
		return true, nil // nothing has been queued yet
	}
	return sqlite.SelectValue[bool](tx.Conn, `SELECT NOT EXISTS (SELECT 1 FROM sync_queue WHERE seq > 0)`)
}

func (tx *changeTx) enqueue(item syncItem) error {
	tx.Wake(SyncQueued)
	return tx.Exec(`
		INSERT INTO sync_queue (seq, kind, id, token, queued_at) VALUES (?1, ?2, ?3, ?4, ?5)
		ON CONFLICT (kind, id) DO UPDATE SET seq = ?1, token = ?4`, tx.NextSequence(), item.Kind, item.ID, item.Token, tx.Now)
}

// LastSync returns the number of the last pending sync, or 0.
func LastSync(c *sqlite.Conn) (int64, error) {
	return sqlite.SelectValue[int64](c, `SELECT coalesce(max(seq), 0) FROM sync_queue`)
}

// syncCommand returns what makes the catalog agree with the local rows of the items, and the
// token that each item syncs with.
func syncCommand(tx *engine.Reader, self *model.Node, items []syncItem) (c catalog.Register, tokens []string, err error) {
	c = catalog.Register{Node: *self, SkipNodeUpdate: true}
	for _, item := range items {
		addToSync := addCheckToSync
		if item.Kind == syncService {
			addToSync = addServiceToSync
		}
		token, err := addToSync(tx, &c, item.ID)
		if err != nil {
			return catalog.Register{}, nil, err
		}
		tokens = append(tokens, cmp.Or(token, item.Token))
	}
	return c, tokens, nil
}

func addServiceToSync(tx *engine.Reader, c *catalog.Register, id string) (token string, err error) {
	row, err := getLocalService(tx, id)
	if err != nil {
		return "", err
	}
	if row == nil {
		c.RemoveServices = append(c.RemoveServices, id)
		return "", nil
	}
	s, err := row.Service()
	if err != nil {
		return "", err
	}
	c.Services = append(c.Services, s)
	return row.Token, nil
}

func addCheckToSync(tx *engine.Reader, c *catalog.Register, id string) (token string, err error) {
	row, err := getLocalCheck(tx, id)
	if err != nil {
		return "", err
	}
	if row == nil {
		c.RemoveChecks = append(c.RemoveChecks, id)
		return "", nil
	}
	row.ServiceName, row.ServiceTags = "", "" // the catalog has them from the service
	check, err := row.check()
	if err != nil {
		return "", err
	}
	c.Checks = append(c.Checks, check)
	return row.Token, nil
}

// A PendingSync is a change that has yet to reach the catalog.
type PendingSync struct {
	// Seq orders the pending syncs. A further change to the same thing raises it.
	Seq int64
	// What names the service or check, for a log.
	What  string
	Token string
	// Command makes the change. Those of one token can be combined with [catalog.Register.Merge].
	Command catalog.Register
	// Size is about how many bytes the command takes.
	Size int
}

// PendingSyncs returns up to limit of the pending syncs that come after the given one.
func (s *State) PendingSyncs(ctx context.Context, after int64, limit int) (pending []PendingSync, err error) {
	type queued struct {
		syncItem
		Seq int64
	}
	err = s.engine.View(ctx, model.Unrestricted, func(tx *engine.ReadTx) error {
		pending, err = sqlite.SelectAs(tx.Conn, func(q *queued) (PendingSync, error) {
			before := tx.Weight
			command, tokens, err := syncCommand(tx.Reader, tx.Self, []syncItem{q.syncItem})
			if err != nil {
				return PendingSync{}, err
			}
			return PendingSync{Seq: q.Seq, What: q.Kind + " " + q.ID, Token: tokens[0], Command: command, Size: tx.Weight - before}, nil
		}, `SELECT seq, kind, id, token FROM sync_queue WHERE seq > ? ORDER BY seq LIMIT ?`, after, limit)
		return err
	})
	return pending, err
}

// FinishSyncs deletes the pending syncs, or notes why they failed. One that has changed since it
// was read has another Seq, so it stays.
func (s *State) FinishSyncs(ctx context.Context, syncs []PendingSync, failure error) error {
	seqs := make([]int64, len(syncs))
	for i := range syncs {
		seqs[i] = syncs[i].Seq
	}
	list, err := model.ToJSON(seqs)
	if err != nil {
		return err
	}
	return s.engine.Write(ctx, "sync", func(tx *engine.LocalTx) error {
		const listed = ` WHERE seq IN (SELECT value FROM json_each(?1))`
		if failure != nil {
			return tx.Exec(`UPDATE sync_queue SET attempts = attempts + 1, last_error = ?2`+listed, list, failure.Error())
		}
		return tx.Exec(`DELETE FROM sync_queue`+listed, list)
	})
}
