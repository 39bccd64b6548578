package sqlite

import (
	"errors"
	"fmt"
	"reflect"

	"modernc.org/libc"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	PageBytes = 4096

	// manualCheckpoints turns off SQLite's checkpoint inside a commit, which hides a failed sync.
	manualCheckpoints = "wal_autocheckpoint = 0"
	// checkpointFrames is the length at which the log is checkpointed and starts over, as in SQLite.
	checkpointFrames = 1000
	WALBytes         = checkpointFrames * (PageBytes + 24)
	// A checkpoint first syncs the log. If no commit has done so, as on a server, that would hold
	// the writer up for twice as long as the checkpoint itself. So the disk is given this many at a time.
	writebackFrames = 128

	// In a large database that checkpoint makes its commit wait for tens of milliseconds, so an idle
	// writer gets ahead of it. In a small database the frames repeat a few pages, and more
	// checkpoints would only add syncs.
	earlyCheckpointFrames = 250
	LargeDatabasePages    = 4096
)

// walFrames is the result of PRAGMA wal_checkpoint.
type walFrames struct{ Busy, Log, Checkpointed int }

func countFrames(c *Conn) (walFrames, error) {
	return SelectValue[walFrames](c, "PRAGMA main.wal_checkpoint(NOOP)")
}

// checkpoint copies the log into the database as far as readers allow. It waits for nobody.
func (w *wal) checkpoint(c *Conn) error {
	return w.check(c.Exec("PRAGMA main.wal_checkpoint(PASSIVE)"))
}

// checkpointIfFull follows each commit. A failed sync is reported by [wal.confirm]. After any other
// error, such as a full disk, the commit stands and the log keeps its frames for the next attempt.
func (w *wal) checkpointIfFull(c *Conn) {
	if w == nil {
		return
	}
	// Counting the frames costs a tenth of a small commit, so it waits until there can be enough.
	written, err := c.takePagesWritten()
	if (w.maxFrames+written)/writebackFrames > w.maxFrames/writebackFrames {
		w.file.StartWriteback()
	}
	w.maxFrames += written
	if err == nil && w.maxFrames < checkpointFrames {
		return
	}
	frames, err := countFrames(c)
	if err != nil {
		return
	}
	w.maxFrames = frames.Log
	w.noteLength(frames.Log)
	if frames.Log >= checkpointFrames && frames.Checkpointed < frames.Log {
		_ = w.checkpoint(c)
	}
}

// takePagesWritten returns how many pages the connection has written since the last call.
func (c *Conn) takePagesWritten() (pages int, err error) {
	err = c.DB.Raw(func(driverConn any) error {
		pages, _, err = driverConn.(sqlite.DBStatus).Status(sqlite.DBStatusCacheWrite, true)
		return err
	})
	return pages, err
}

// checkpointEarly checkpoints a large database if enough has piled up.
func (w *wal) checkpointEarly(c *Conn) error {
	pages, err := SelectValue[int](c, "PRAGMA page_count")
	if err != nil || pages < LargeDatabasePages {
		return err
	}
	frames, err := countFrames(c)
	if err != nil || frames.Log-frames.Checkpointed < earlyCheckpointFrames {
		return err
	}
	return w.checkpoint(c)
}

// skipCheckpointOnClose makes the connection leave the files as they are when it closes. No pragma
// does that and the driver has no method for it, so this reads the driver's handle.
func (c *Conn) skipCheckpointOnClose() error {
	return c.DB.Raw(func(driverConn any) error {
		handle := reflect.ValueOf(driverConn).Elem().FieldByName("db")
		if handle.Kind() != reflect.Uintptr {
			return errors.New("the SQLite driver keeps its handle in an unknown place")
		}
		tls := libc.NewTLS()
		defer tls.Close()
		args := libc.NewVaList(int32(1), uintptr(0))
		defer libc.Xfree(tls, args)
		code := sqlite3.Xsqlite3_db_config(tls, uintptr(handle.Uint()), sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, args)
		if code != sqlite3.SQLITE_OK {
			return fmt.Errorf("turn off the checkpoint on close: SQLite error %d", code)
		}
		return nil
	})
}
