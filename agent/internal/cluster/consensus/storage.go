package consensus

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/store"
)

const logFile = "log.db"

// storage is where Raft keeps its state.
type storage struct {
	disk      *disk
	log       *boundedLog
	syncing   *syncingLog
	votes     raft.StableStore
	snapshots *snapshotStore
	scratch   *Scratch
	close     func() error
}

func openStorage(ctx context.Context, opts Options, d *disk) (*storage, error) {
	if opts.Dir == "" {
		return newStorage(opts, d, memoryLog{raft.NewInmemStore()}, func() error { return nil })
	}
	if _, err := os.Stat(filepath.Join(opts.Dir, "raft.db")); err == nil {
		return nil, fmt.Errorf("%s holds a Consul server's state, which Muster cannot read: use another data_dir", opts.Dir)
	}
	scratch := NewScratch(filepath.Join(opts.Dir, "scratch"))
	if err := scratch.Clear(); err != nil {
		return nil, fmt.Errorf("remove unfinished snapshots: %w", err)
	}
	if err := scratch.create(); err != nil {
		return nil, fmt.Errorf("create Raft's directory: %w", err)
	}
	path := filepath.Join(opts.Dir, logFile)
	if err := removeOrphanedWAL(path); err != nil {
		return nil, fmt.Errorf("remove what is left of a lost log: %w", err)
	}
	file, err := store.OpenRaftLog(ctx, path)
	if err != nil {
		return nil, err
	}
	s, err := newStorage(opts, d, file, file.Close)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s.scratch = scratch
	return s, nil
}

func newStorage(opts Options, d *disk, file appendLog, closeFile func() error) (*storage, error) {
	snapshots, err := openSnapshots(opts, d)
	if err != nil {
		return nil, err
	}
	syncing := newSyncingLog(file, d)
	retrying := retryingLog{syncing, d}
	log, err := newBoundedLog(retrying)
	if err != nil {
		return nil, err
	}
	// A failed read is not returned by retryingLog.GetLog.
	if err := d.failure(); err != nil {
		return nil, err
	}
	return &storage{disk: d, log: log, syncing: syncing, votes: retrying, snapshots: snapshots, scratch: NewScratch(""), close: closeFile}, nil
}

// A memoryLog is the log of a server that has no disk.
type memoryLog struct{ *raft.InmemStore }

func (l memoryLog) Append(entries []*raft.Log) error { return l.StoreLogs(entries) }
func (memoryLog) Sync() error                        { return nil }

// Get returns nil for a key that was never set, as the file does. That is its only way to fail.
func (l memoryLog) Get(key []byte) ([]byte, error) {
	value, _ := l.InmemStore.Get(key)
	return value, nil
}

// removeOrphanedWAL lets a log start afresh if its file is gone. The write-ahead log that a crash
// left beside it is of no use alone.
func removeOrphanedWAL(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.Size() > 0 {
		return nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.RemoveAll(path+"-wal"), os.RemoveAll(path+"-shm"))
}
