package consensus

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/store"
)

// The fsm is the store as Raft's state machine. Raft calls it from one goroutine.
// The response to an entry is the [store.Outcome] of each command, or the error that has stopped the server.
type fsm struct {
	store   *store.Store
	log     *boundedLog
	syncing *syncingLog
	disk    *disk
	scratch string
	// applied spares the store the entries that Raft replays after a restart.
	applied uint64
	// rebuild is set while the catalog is one that the log's first entry, or a snapshot, must replace.
	rebuild atomic.Bool
	// reached is the last entry that Raft has passed in, and so where a snapshot would be taken.
	reached atomic.Uint64
}

func (m *fsm) Apply(entry *raft.Log) any { return m.ApplyBatch([]*raft.Log{entry})[0] }

func (m *fsm) ApplyBatch(logs []*raft.Log) []any {
	responses := make([]any, len(logs))
	done := 0
	for done < len(logs) && logs[done].Index <= m.applied {
		done++
	}
	for done < len(logs) {
		outcomes, err := m.applyFirst(logs[done:])
		if err != nil {
			for i := done; i < len(logs); i++ {
				responses[i] = err
			}
			break
		}
		for _, outcome := range outcomes {
			responses[done] = outcome
			done++
		}
	}
	m.reached.Store(logs[len(logs)-1].Index)
	return responses
}

// applyFirst applies as many of the entries as make one transaction, and returns their outcomes.
func (m *fsm) applyFirst(logs []*raft.Log) (outcomes [][]store.Outcome, err error) {
	err = m.change(func() error {
		if m.rebuild.Load() {
			if err := m.store.ResetCatalog(context.Background(), m.scratch); err != nil {
				return err
			}
			m.rebuild.Store(false)
		}
		batch, err := m.log.loadBatch(logs)
		if err != nil {
			return err
		}
		entries := make([]store.LogEntry, len(batch))
		for i, l := range batch {
			entries[i].Index = l.Index
			if l.Type == raft.LogCommand {
				entries[i].Data = l.Data
			}
		}
		// An entry that could not be read has been replaced by an empty one.
		if err := m.disk.failure(); err != nil {
			return err
		}
		if err := m.syncing.syncThrough(batch[len(batch)-1].Index); err != nil {
			return err
		}
		outcomes, err = m.store.ApplyLog(context.Background(), entries)
		return err
	})
	return outcomes, err
}

// change writes to the database. Once a change has failed for good, no later one is made.
func (m *fsm) change(write func() error) error {
	if err := m.disk.failure(); err != nil {
		return err
	}
	if err := m.disk.retry(write); err != nil {
		m.stop(err)
	}
	return m.disk.failure()
}

func (m *fsm) stop(err error) {
	m.disk.fail(fmt.Errorf("this server cannot follow the log: %w", err))
}
