package replication

import (
	"context"
	"time"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Status says how a secondary's copy is doing. A time is zero for never.
type Status struct {
	// Primary is the datacenter that is copied. It is empty in one that copies none.
	Primary string
	// Index is the primary's, up to which the copy has every change.
	Index       uint64
	LastSuccess time.Time
	// BehindSince is zero while the copy is known to be up to date.
	BehindSince      time.Time `json:",omitzero"`
	LastError        time.Time
	LastErrorMessage string
	// Failing is set while that error holds.
	Failing bool
}

// SaveStatus puts a status into the agent's own table, for an operator's SQL.
func SaveStatus(ctx context.Context, e *engine.Engine, s Status) error {
	return e.Write(ctx, "replication", func(tx *engine.LocalTx) error {
		if s.Primary == "" {
			return tx.Exec(`DELETE FROM replication_status`)
		}
		return tx.Exec(`REPLACE INTO replication_status VALUES (1, ?, ?, ?, ?, ?, ?, ?)`,
			s.Primary, s.Index, model.ToMillis(s.LastSuccess), model.ToMillis(s.BehindSince), model.ToMillis(s.LastError), s.LastErrorMessage, s.Failing)
	})
}

// SavedStatus asks the agent's own database for what [SaveStatus] has put there.
type SavedStatus struct{}

var _ = engine.DefineQuery[SavedStatus]("")

func (SavedStatus) Topics() []cache.Topic { return nil }

func (SavedStatus) Read(tx *engine.ReadTx) (Status, error) {
	row, err := sqlite.SelectValue[struct {
		PrimaryDatacenter, Failure         string
		PrimaryIndex                       uint64
		SucceededAt, BehindSince, FailedAt int64
		Failing                            bool
	}](tx.Conn, `SELECT primary_datacenter, failure, primary_index, succeeded_at, behind_since, failed_at, failing FROM replication_status`)
	return Status{
		Primary: row.PrimaryDatacenter, Index: row.PrimaryIndex, LastSuccess: model.FromMillis(row.SucceededAt), BehindSince: model.FromMillis(row.BehindSince),
		LastError: model.FromMillis(row.FailedAt), LastErrorMessage: row.Failure, Failing: row.Failing,
	}, err
}
