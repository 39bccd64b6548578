package sqlite

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
)

// maxShrinkTime bounds how long one call goes on giving back space. The next one continues.
const maxShrinkTime = 5 * time.Second

// An ExclusiveFile is a database with one connection, that no other process may open. Its methods may be called concurrently.
type ExclusiveFile struct {
	db *sqlx.DB

	// writing is held until a change is on disk, and mu only while the connection is in use.
	writing sync.Mutex
	// syncing keeps two syncs apart, as the kernel would report a failure to only one of them.
	syncing sync.Mutex
	wal     *wal
	mu      sync.Mutex
	conn    *Conn
}

// OpenExclusive opens the file, creating it if need be, and runs the statements of its schema.
func OpenExclusive(ctx context.Context, files FileSystem, path, schema string) (*ExclusiveFile, error) {
	f := new(ExclusiveFile)
	if err := f.open(ctx, files, path, schema); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *ExclusiveFile) open(ctx context.Context, files FileSystem, path, schema string) (err error) {
	if err := createFile(files, path); err != nil {
		return err
	}
	if err := discardUnfinished(path); err != nil {
		return err
	}
	if err := checkIntact(ctx, path); err != nil {
		return err
	}
	// Not taking locks saves system calls.
	f.db, err = openDurable(files, path, "locking_mode = EXCLUSIVE")
	if err != nil {
		return err
	}
	f.conn, err = Connect(ctx, f.db, "journal_mode = WAL", "synchronous = NORMAL", "temp_store = MEMORY", "cache_size = -256", walLimit)
	if err != nil {
		return err
	}
	var tables int
	if err := f.conn.DB.GetContext(ctx, &tables, `SELECT count(*) FROM sqlite_schema`); err != nil {
		return err
	}
	if tables == 0 {
		if err := f.conn.Once(rebuildSQL); err != nil {
			return err
		}
	}
	if err := f.conn.Once(schema); err != nil {
		return err
	}
	f.wal, err = openWAL(files, f.conn, path, nil)
	return err
}

// Close closes the file. Nothing may use it any more.
func (f *ExclusiveFile) Close() (err error) {
	if f.conn != nil {
		err = errors.Join(f.wal.close(f.conn), f.conn.Close())
	}
	if f.db != nil {
		err = errors.Join(err, f.db.Close())
	}
	return err
}

// Read may see a write that is not on disk yet, and works even after a sync has failed.
func (f *ExclusiveFile) Read(use func(*Conn) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return use(f.conn)
}

// ReadDurable sees no [ExclusiveFile.Write] that is not on disk.
func (f *ExclusiveFile) ReadDurable(use func(*Conn) error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if err := f.wal.err(); err != nil {
		return err
	}
	return f.Read(use)
}

// Write runs a change, and syncs it. Once a sync has failed, or the file is no longer the one at its
// path, it fails with an error that is not [Transient].
func (f *ExclusiveFile) Write(change func(*Conn) error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if err := f.WriteUnsynced(change); err != nil {
		return err
	}
	return f.Sync()
}

// WriteUnsynced runs a change, which is on disk after the next [ExclusiveFile.Sync].
func (f *ExclusiveFile) WriteUnsynced(change func(*Conn) error) error {
	if err := f.wal.err(); err != nil {
		return err
	}
	return f.Read(func(c *Conn) error {
		if err := change(c); err != nil {
			return f.wal.check(err)
		}
		f.wal.checkpointIfFull(c)
		return nil
	})
}

// Sync puts the changes so far on disk.
func (f *ExclusiveFile) Sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	if err := f.wal.confirm(true); err != nil {
		return err
	}
	return f.wal.err() // a checkpoint may have failed meanwhile
}

// Shrink gives free pages back to the file system, in steps that let writes pass between them.
func (f *ExclusiveFile) Shrink() error {
	vacuumed := false
	for began := time.Now(); time.Since(began) < maxShrinkTime; {
		var plan vacuumPlan
		err := f.Read(func(c *Conn) (err error) {
			plan, err = planVacuum(c)
			return err
		})
		if err != nil {
			return err
		}
		if plan.pages == 0 {
			break
		}
		if err := f.Write(plan.step); err != nil {
			return err
		}
		vacuumed = true
	}
	if !vacuumed {
		return nil
	}
	return f.Write(f.wal.checkpoint)
}
