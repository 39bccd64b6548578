package sqlite

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
)

// A wal is the write-ahead log of an open database, and decides whether a commit may be
// acknowledged. The writer syncs the log itself because SQLite fixes a transaction's durability
// before it begins, while only a finished batch shows whether it holds more than heartbeats.
//
// A wal fails for good once a sync has failed, or a file is no longer the one at its path. A failed
// sync cannot be tried again: the kernel may mark the pages clean, so the next one succeeds without
// them, and recovery would stop at that hole and drop every later commit.
//
// A nil wal belongs to a database in memory. Only [wal.err] and [wal.confirm] may be called
// beside other methods, and only one call at a time may sync.
type wal struct {
	file DiskFile
	// database and log say which files SQLite has open.
	database, log fileIdentity
	onFailure     func(error)

	// maxFrames is the log's length when it was last counted, plus the pages written since.
	maxFrames int
	// long gets a value when the log should be started over, and framesAtRestart is its length at the
	// last attempt to.
	long            chan struct{}
	framesAtRestart int

	failure    atomic.Pointer[error]
	syncFailed atomic.Bool
}

// A fileIdentity is the file that a path led to when it was opened.
type fileIdentity struct {
	path string
	info fs.FileInfo
}

func (id fileIdentity) verify() error {
	if stillAtPath(id.path, id.info) {
		return nil
	}
	info, err := os.Stat(id.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s was removed or moved while in use", id.path)
	case err != nil:
		return err
	case !os.SameFile(info, id.info):
		return fmt.Errorf("%s was replaced while in use", id.path)
	}
	return nil
}

// openWAL opens the log of the database that c has open, and makes both durable as they are.
// onFailure may be nil. The caller closes c after all other connections to the database.
func openWAL(files FileSystem, c *Conn, path string, onFailure func(error)) (*wal, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	// Another process may hold the write lock. The log must not be written to then.
	locked := c.Exec("BEGIN IMMEDIATE") == nil
	if locked {
		defer c.RollBack()
	}
	w := &wal{database: fileIdentity{path: path}, log: fileIdentity{path: resolved + "-wal"}, onFailure: onFailure, long: make(chan struct{}, 1)}
	// SQLite keeps the same file until its last connection closes, and holds no lock on it.
	w.file, err = files.Open(w.log.path)
	if err != nil {
		return nil, err
	}
	if err := w.prepare(files, locked); err != nil {
		return nil, errors.Join(err, c.skipCheckpointOnClose(), w.file.Close())
	}
	return w, nil
}

func (w *wal) prepare(files FileSystem, locked bool) (err error) {
	w.database.info, err = os.Stat(w.database.path)
	if err != nil {
		return err
	}
	w.log.info, err = w.file.Stat()
	if err != nil {
		return err
	}
	w.maxFrames = int(w.log.info.Size() / PageBytes)
	if locked {
		if err := w.rewrite(); err != nil {
			return err
		}
	}
	// A process that was killed between a commit and its sync has left that commit for readers to see.
	if err := w.file.Sync(); err != nil {
		return err
	}
	return files.SyncDirectory(filepath.Dir(w.log.path))
}

// rewrite writes the log over itself, because after a failed sync in an earlier process the
// kernel's cache may hold frames that the disk lacks and no sync would write.
//
// It also pads the log to its full size: syncing a file that has grown takes two or three times as
// long. SQLite ignores the padding.
func (w *wal) rewrite() error {
	size := w.log.info.Size()
	block := make([]byte, 64<<10)
	for offset := int64(0); offset < max(size, WALBytes); offset += int64(len(block)) {
		clear(block)
		if _, err := w.file.ReadAt(block, offset); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if _, err := w.file.WriteAt(block, offset); err != nil {
			break // a full disk must not stop the start, and the next write will report it
		}
	}
	return nil
}

// err returns why nothing may be acknowledged any more, or nil.
func (w *wal) err() error {
	if w == nil {
		return nil
	}
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// fail keeps only the text of the cause. A sync can fail with ENOSPC, which must not be taken for a
// full disk that can be waited out.
func (w *wal) fail(cause error) error {
	failure := fmt.Errorf("cannot go on with the database %s: %s", w.database.path, cause.Error())
	if w.failure.CompareAndSwap(nil, &failure) && w.onFailure != nil {
		w.onFailure(failure)
	}
	return w.err()
}

func (w *wal) failSync(cause error) error {
	w.syncFailed.Store(true)
	return w.fail(fmt.Errorf("a sync to disk failed: %w", cause))
}

// check takes the result of SQL that writes. SQLite syncs when it checkpoints and when it starts
// the log over. If that is what failed, so does the wal. Any other error is returned as it is.
func (w *wal) check(err error) error {
	if w != nil && IsSyncError(err) {
		return w.failSync(err)
	}
	return err
}

// confirm returns nil if the commits so far may be acknowledged. It syncs them if durable is set.
func (w *wal) confirm(durable bool) error {
	if err := w.err(); w == nil || err != nil {
		return err
	}
	if durable {
		if err := w.file.Sync(); err != nil {
			return w.failSync(err)
		}
	}
	// This comes last, to cover a file that went during the sync.
	for _, file := range []fileIdentity{w.database, w.log} {
		if err := file.verify(); err != nil {
			return w.fail(err)
		}
	}
	return nil
}

// close is called just before the connections close, of which c must be the last. It returns a
// failure only if that is new.
//
// SQLite's last connection checkpoints, and then deletes whatever is at the log's path. After a
// failed sync the next start needs the log, and after a move that file may be someone else's.
func (w *wal) close(c *Conn) error {
	if w == nil {
		return nil
	}
	var err error
	if w.err() == nil {
		err = w.confirm(false)
	}
	if w.err() != nil {
		err = errors.Join(err, c.skipCheckpointOnClose())
	}
	if w.err() != nil && !w.syncFailed.Load() {
		// This works on the open files, wherever they are now. It saves the commits of a log that was
		// removed, and empties one that the next start would replay onto a different database.
		err = errors.Join(err, c.Exec("PRAGMA main.wal_checkpoint(TRUNCATE)"))
	}
	return errors.Join(err, w.file.Close())
}
