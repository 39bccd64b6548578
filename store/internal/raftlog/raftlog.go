// Package raftlog keeps Raft's log and votes in a SQLite file of their own.
package raftlog

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/store/internal/sqlite"
)

const raftLogSchema = `
CREATE TABLE IF NOT EXISTS entries (
  log_index   INTEGER PRIMARY KEY,
  term        INTEGER NOT NULL,
  type        INTEGER NOT NULL, -- 0 is a command, whose data is JSON
  appended_at INTEGER NOT NULL, -- Unix milliseconds on the leader
  data        BLOB
) STRICT;
CREATE TABLE IF NOT EXISTS votes (
  -- What Raft must remember about elections.
  key   TEXT NOT NULL PRIMARY KEY,
  value BLOB
) STRICT, WITHOUT ROWID`

const (
	// Raft asks for one entry at a time, mostly in order. These bound what is read ahead.
	readAheadEntries = 512
	readAheadBytes   = 256 << 10
	// deleteAtOnce keeps a compaction from holding up appends for long.
	deleteAtOnce = 4096
)

// A RaftLog is Raft's log and votes in a SQLite file of their own. Each change is on disk when
// its method returns, except with [RaftLog.Append]. It keeps no [raft.Log.Extensions].
//
// Once a sync has failed, or the file is no longer the one at its path, every change and every read
// of a vote fails with an error that is not [sqlite.Transient]. Entries can still be read: Raft panics if
// they cannot, and asks for none that it failed to store.
type RaftLog struct {
	file *sqlite.ExclusiveFile
	// ahead is used only while the file has lent its connection.
	ahead []raft.Log
}

// Open opens the file, creating it if need be.
func Open(ctx context.Context, files sqlite.FileSystem, path string) (*RaftLog, error) {
	file, err := sqlite.OpenExclusive(ctx, files, path, raftLogSchema)
	if err != nil {
		return nil, fmt.Errorf("cannot use Raft's log %s: %w", path, err)
	}
	return &RaftLog{file: file}, nil
}

// Close closes the file. Nothing may use the log any more.
func (l *RaftLog) Close() error { return l.file.Close() }

func (l *RaftLog) write(change func(*sqlite.Conn) error) error {
	return l.file.Write(func(c *sqlite.Conn) error {
		l.ahead = nil
		return change(c)
	})
}

// IsMonotonic makes Raft empty the log when it installs a snapshot, rather than leave a gap.
func (l *RaftLog) IsMonotonic() bool { return true }

// FirstIndex implements [raft.LogStore].
func (l *RaftLog) FirstIndex() (uint64, error) {
	return l.index(`SELECT log_index FROM entries ORDER BY log_index LIMIT 1`)
}

// LastIndex implements [raft.LogStore].
func (l *RaftLog) LastIndex() (uint64, error) {
	return l.index(`SELECT log_index FROM entries ORDER BY log_index DESC LIMIT 1`)
}

func (l *RaftLog) index(query string) (index uint64, err error) {
	err = l.file.Read(func(c *sqlite.Conn) error {
		index, err = sqlite.SelectValue[uint64](c, query)
		return err
	})
	return index, err
}

// GetLog implements [raft.LogStore].
func (l *RaftLog) GetLog(index uint64, entry *raft.Log) error {
	return l.file.Read(func(c *sqlite.Conn) error {
		if len(l.ahead) == 0 || index-l.ahead[0].Index >= uint64(len(l.ahead)) {
			if err := l.readAhead(c, index); err != nil {
				return err
			}
		}
		if len(l.ahead) == 0 {
			return raft.ErrLogNotFound
		}
		*entry = l.ahead[index-l.ahead[0].Index]
		return nil
	})
}

// readAhead loads the entries that follow each other from an index on.
func (l *RaftLog) readAhead(c *sqlite.Conn, from uint64) error {
	l.ahead = l.ahead[:0]
	type row struct {
		LogIndex, Term uint64
		Type           raft.LogType
		AppendedAt     int64
		Data           []byte
	}
	size := 0
	return sqlite.SelectEach(c, func(r *row) bool {
		if r.LogIndex != from+uint64(len(l.ahead)) {
			return false
		}
		l.ahead = append(l.ahead, raft.Log{Index: r.LogIndex, Term: r.Term, Type: r.Type, AppendedAt: time.UnixMilli(r.AppendedAt), Data: r.Data})
		size += len(r.Data)
		return size < readAheadBytes && len(l.ahead) < readAheadEntries
	}, `SELECT * FROM entries WHERE log_index >= ? ORDER BY log_index`, from)
}

// StoreLog implements [raft.LogStore].
func (l *RaftLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements [raft.LogStore].
func (l *RaftLog) StoreLogs(entries []*raft.Log) error {
	return l.write(func(c *sqlite.Conn) error { return insertEntries(c, entries) })
}

// Append is [RaftLog.StoreLogs] without the sync. The entries survive a power cut only after
// [RaftLog.Sync], or after any other change.
func (l *RaftLog) Append(entries []*raft.Log) error {
	return l.file.WriteUnsynced(func(c *sqlite.Conn) error {
		l.ahead = nil
		return insertEntries(c, entries)
	})
}

// Sync puts what has been appended on disk. It does not hold up further appends.
func (l *RaftLog) Sync() error { return l.file.Sync() }

func insertEntries(c *sqlite.Conn, entries []*raft.Log) error {
	if len(entries) == 1 {
		return insertEntry(c, entries[0])
	}
	return c.InTransaction("BEGIN", func() error {
		for _, e := range entries {
			if err := insertEntry(c, e); err != nil {
				return err
			}
		}
		return nil
	})
}

func insertEntry(c *sqlite.Conn, e *raft.Log) error {
	return c.Exec(`REPLACE INTO entries VALUES (?, ?, ?, ?, ?)`,
		int64(e.Index), int64(e.Term), int64(e.Type), e.AppendedAt.UnixMilli(), e.Data)
}

// DeleteRange implements [raft.LogStore]. A crash midway leaves no gap.
func (l *RaftLog) DeleteRange(from, to uint64) error {
	last, err := l.LastIndex()
	if err != nil {
		return err
	}
	order := "ASC"
	if to >= last {
		order = "DESC"
	}
	for deleted := true; deleted; {
		err := l.write(func(c *sqlite.Conn) (err error) {
			deleted, err = c.Change(`
				DELETE FROM entries WHERE log_index IN
					(SELECT log_index FROM entries WHERE log_index BETWEEN ? AND ? ORDER BY log_index `+order+` LIMIT ?)`,
				from, to, deleteAtOnce)
			return err
		})
		if err != nil {
			return err
		}
	}
	// Raft's main loop deletes the tail and must not be held up. A compaction runs beside it.
	if to >= last {
		return nil
	}
	// The entries are gone, even if a full disk keeps their space from coming back.
	if err := l.file.Shrink(); !sqlite.Transient(err) {
		return err
	}
	return nil
}

// Set implements [raft.StableStore].
func (l *RaftLog) Set(key, value []byte) error {
	return l.write(func(c *sqlite.Conn) error { return c.Exec(`REPLACE INTO votes VALUES (?, ?)`, string(key), value) })
}

// Get implements [raft.StableStore].
func (l *RaftLog) Get(key []byte) (value []byte, err error) {
	// Raft grants a vote again if it finds it here, so one that is not on disk must not be found.
	err = l.file.ReadDurable(func(c *sqlite.Conn) error {
		value, err = sqlite.SelectValue[[]byte](c, `SELECT value FROM votes WHERE key = ?`, string(key))
		return err
	})
	return value, err
}

// SetUint64 implements [raft.StableStore].
func (l *RaftLog) SetUint64(key []byte, value uint64) error {
	return l.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 implements [raft.StableStore].
func (l *RaftLog) GetUint64(key []byte) (uint64, error) {
	value, err := l.Get(key)
	switch {
	case err != nil || value == nil:
		return 0, err
	case len(value) != 8:
		return 0, fmt.Errorf("%s in Raft's log is damaged", key)
	}
	return binary.BigEndian.Uint64(value), nil
}
