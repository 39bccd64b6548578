package local

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// checkState is the part of a local check that a result changes.
type checkState struct {
	ID, ServiceID, ServiceName, Type, Status, Output string

	TTL         int64 `db:"ttl_ms"`
	ReapAfter   int64 `db:"reap_after_ms"`
	OutputLimit int
	Deferred    bool
	// Untried is set while the check is critical only because it has had no result. Its checked_at is then 0.
	Untried bool
	// IsAlias is set for an alias of a local service or of this node.
	IsAlias bool
}

const selectCheckStates = `
	SELECT c.id, coalesce(c.service_id, '') AS service_id, c.type, c.status, c.output, c.ttl_ms, c.reap_after_ms, c.output_limit,
		c.alias_of IS NOT NULL AS is_alias, c.checked_at = 0 AS untried,
		coalesce((SELECT name FROM local_services s WHERE s.id = c.service_id), '') AS service_name,
		EXISTS (SELECT 1 FROM deferred_syncs WHERE check_id = c.id) AS deferred
	FROM local_checks c `

func getCheckState(tx *engine.Reader, id string) (*checkState, error) {
	return sqlite.SelectOne[checkState](tx.Conn, selectCheckStates+`WHERE c.id = ?`, id)
}

// awaitsFirstResult reports whether the catalog has yet to hear the reason for the check's status: it
// has no output, or one that only stands in until the next run. A check whose output keeps coming and
// going gains nothing by this, as the loss of its output has deferred a sync.
func (s *checkState) awaitsFirstResult() bool {
	return !s.Deferred && (s.Output == "" || s.Output == tooOldToTrust || s.Output == model.Truncate(refusalOver, s.OutputLimit))
}

// UpdateTTL records a heartbeat. A long output keeps its start.
func (s *State) UpdateTTL(ctx context.Context, c Caller, id string, status model.Status, output string) (Receipt, error) {
	if !model.ValidStatus(status) {
		return Receipt{}, model.Errorf(model.Invalid, "Invalid check status: '%s'", status)
	}
	keptStatus := false
	receipt, err := s.changeCheck(ctx, c, "heartbeat", id, func(tx *changeTx, state *checkState) error {
		if state.TTL == 0 {
			return model.Errorf(model.Rejected, "CheckID %q does not have associated TTL", id)
		}
		output := output // the request may run twice
		if len(output) > state.OutputLimit {
			output = fmt.Sprintf("%s ... (captured %d of %d bytes)", model.Truncate(output, state.OutputLimit), state.OutputLimit, len(output))
		}
		keptStatus = model.Status(state.Status) == status
		tx.SetTimer(Timer, tx.Now+state.TTL)
		return tx.setResult(state, status, output, tx.Now+state.TTL)
	})
	// Where output may be deferred, no caller counts on finding it in the catalog. So a first output is
	// synced at once, but slow servers do not hold up the heartbeat that brought it.
	if keptStatus && s.opts.CheckUpdateInterval > 0 {
		receipt.Sync = 0
	}
	return receipt, err
}

// setResult stores a check's latest result. expiresAt is 0 unless a TTL starts now.
// A change of status is synced at once, and so is a first result. Any other change of output is deferred.
func (tx *changeTx) setResult(state *checkState, status model.Status, output string, expiresAt int64) error {
	output = strings.ToValidUTF8(output, "\uFFFD")
	if tx.opts.DiscardOutput {
		output = ""
	}
	if model.Status(state.Status) == status {
		if state.Untried && !isCondition(state.Type) {
			tx.noteStatus(state, "", status)
		}
		err := tx.Exec(`UPDATE local_checks SET output = ?, checked_at = ?, expires_at = nullif(?, 0) WHERE id = ?`,
			output, tx.Now, expiresAt, state.ID)
		if err != nil || state.Output == output {
			return err
		}
		tx.Wake(localChecks)
		if !state.awaitsFirstResult() {
			return tx.deferSync(state)
		}
		tx.syncResult(state.ID)
		return nil
	}

	err := tx.Exec(`
		UPDATE local_checks SET status = ?1, output = ?2, checked_at = ?3, expires_at = nullif(?4, 0),
			critical_since = iif(?1 = 'critical', ?3, NULL)
		WHERE id = ?5`, string(status), output, tx.Now, expiresAt, state.ID)
	if err != nil {
		return err
	}
	if state.Deferred {
		if err := tx.Exec(`DELETE FROM deferred_syncs WHERE check_id = ?`, state.ID); err != nil {
			return err
		}
	}
	if status == model.Critical && state.ReapAfter > 0 {
		tx.SetTimer(Timer, tx.Now+state.ReapAfter)
	}
	// A result is soon followed by another, so it needs no sync to disk here. The catalog does its own.
	tx.Wake(localChecks)
	tx.syncResult(state.ID)
	tx.noteStatus(state, model.Status(state.Status), status)
	tx.aliases.noteCheck(state.ServiceID, state.ID, model.Status(state.Status), state.IsAlias)
	return tx.Record(model.Event{
		Type: model.EventStatus, Node: tx.Self.Name, Service: state.ServiceName, ServiceID: state.ServiceID,
		Subject: state.ID, Old: state.Status, New: string(status), Detail: output,
	})
}

// deferSync spreads the syncs of noisy checks over the interval. A sync that is already pending
// will take the latest output, so its time stays.
func (tx *changeTx) deferSync(state *checkState) error {
	interval := tx.opts.CheckUpdateInterval.Milliseconds()
	if interval <= 0 {
		tx.syncResult(state.ID)
		return nil
	}
	if state.Deferred {
		return nil
	}
	dueAt := tx.Now + interval/2 + rand.Int64N(interval)
	tx.SetTimer(Timer, dueAt)
	return tx.Exec(`INSERT INTO deferred_syncs (check_id, due_at) VALUES (?, ?)`, state.ID, dueAt)
}
