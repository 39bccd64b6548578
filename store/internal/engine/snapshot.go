package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A snapshot is a SQLite file with the catalog tables only. Its own schema says which those are.

// A Pin holds the catalog as it was at one moment, while writes go on. The caller closes it.
type Pin struct {
	// Index is the catalog's at that moment.
	Index uint64

	dir  string
	conn *sqlite.Conn
	path string
}

// Pin fixes the catalog for a snapshot, whose file will be in dir.
func (e *Engine) Pin(ctx context.Context, dir string) (*Pin, error) {
	p := &Pin{dir: dir}
	if err := e.pin(ctx, p); err != nil {
		return nil, errors.Join(fmt.Errorf("take a snapshot: %w", err), p.Close())
	}
	return p, nil
}

func (e *Engine) pin(ctx context.Context, p *Pin) (err error) {
	if e.opts.Path == "" {
		// The only connection cannot be held for long, so the copy is made at once.
		return e.db.Write(ctx, func(c *sqlite.Conn) error {
			if err := p.begin(c); err != nil {
				return err
			}
			// Others use the connection next, so it is not interrupted.
			return p.copyFrom(context.WithoutCancel(ctx), c)
		})
	}
	p.conn, err = e.db.Connect(ctx, "cache_size = -256")
	if err != nil {
		return err
	}
	if err := p.begin(p.conn); err != nil {
		return err
	}
	// The pin may hold a commit that is not on disk yet, or be of a file that has taken the database's place.
	if err := e.cache.AwaitCommit(ctx); err != nil {
		return err
	}
	return e.db.Confirm(false)
}

func (p *Pin) begin(c *sqlite.Conn) error {
	if err := c.Exec("BEGIN"); err != nil {
		return err
	}
	at, err := readCounters(c)
	if err != nil {
		c.RollBack()
		return err
	}
	p.Index = at.LastIndex
	return nil
}

// copyFrom writes the snapshot's file, and ends the transaction that begin opened.
func (p *Pin) copyFrom(ctx context.Context, c *sqlite.Conn) (err error) {
	schema, err := oldestSchemaFor(ctx, c, "main")
	if err != nil {
		c.RollBack()
		return err
	}
	p.path, err = newSnapshotFile(ctx, p.dir, schema)
	if err != nil {
		c.RollBack()
		return err
	}
	if err := c.Attach(p.path); err != nil {
		c.RollBack()
		return err
	}
	defer func() {
		c.RollBack() // a file cannot be detached inside a transaction
		err = errors.Join(err, c.Detach())
	}()
	if err := copyCatalog(ctx, c, "main", sqlite.Attached); err != nil {
		return err
	}
	return c.Exec("COMMIT")
}

// Open makes the snapshot, and returns its file for reading. It may be called once.
// It stops copying when ctx ends.
func (p *Pin) Open(ctx context.Context) (*os.File, error) {
	if p.conn != nil {
		err := errors.Join(p.copyFrom(ctx, p.conn), p.conn.Close())
		p.conn = nil
		if err != nil {
			return nil, fmt.Errorf("take a snapshot: %w", err)
		}
	}
	return os.Open(p.path)
}

// Close releases the catalog and removes the file. It may be called again.
func (p *Pin) Close() (err error) {
	if p.conn != nil {
		err = errors.Join(p.conn.Once("ROLLBACK"), p.conn.Close())
	}
	if p.path != "" {
		err = errors.Join(err, os.Remove(p.path))
	}
	p.conn, p.path = nil, ""
	return err
}

// tablesOf returns the quoted names of a snapshot's tables, parents first.
func tablesOf(c *sqlite.Conn, schema string) (tables []string, err error) {
	err = c.DB.SelectContext(context.Background(), &tables, `
		SELECT format('"%w"', name) FROM `+schema+`.sqlite_schema
		WHERE type = 'table' AND name != 'goose_db_version' AND name NOT GLOB 'sqlite_*' ORDER BY rowid`)
	return tables, err
}

// copyCatalog fills a new snapshot with the rows of another schema, inside a transaction.
func copyCatalog(ctx context.Context, c *sqlite.Conn, from, snapshot string) error {
	tables, err := tablesOf(c, snapshot)
	if err != nil {
		return err
	}
	statements := []string{"PRAGMA defer_foreign_keys = ON"}
	for _, table := range slices.Backward(tables) {
		statements = append(statements, fmt.Sprintf("DELETE FROM %s.%s", snapshot, table))
	}
	for _, table := range tables {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s.%s SELECT * FROM %s.%[2]s", snapshot, table, from))
	}
	for _, statement := range statements {
		if _, err := c.DB.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// newSnapshotFile creates a snapshot of an empty catalog.
func newSnapshotFile(ctx context.Context, dir string, schema int64) (path string, err error) {
	file, err := os.CreateTemp(dir, "snapshot-*.db")
	if err != nil {
		return "", err
	}
	if err := errors.Join(file.Close(), migrateSnapshot(ctx, file.Name(), schema)); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// scratch opens a file whose loss in a crash does not matter.
var scratch = url.Values{"_pragma": {"synchronous = OFF", "journal_mode = MEMORY"}}

func migrateSnapshot(ctx context.Context, path string, schema int64) error {
	db, err := sqlite.OpenPlain(path, scratch)
	if err != nil {
		return err
	}
	return errors.Join(sqlite.MigrateCatalogTo(ctx, db, schema), db.Close())
}

// withFile runs use on a connection to a snapshot.
func withFile(ctx context.Context, path string, use func(*sqlite.Conn) error) error {
	db, err := sqlite.OpenPlain(path, scratch)
	if err != nil {
		return err
	}
	defer db.Close()
	c, err := sqlite.Connect(ctx, db, "foreign_keys = ON", "trusted_schema = OFF")
	if err != nil {
		return err
	}
	return errors.Join(use(c), c.Close())
}

// A TableSize says how much of a snapshot one table takes.
type TableSize struct {
	Name  string
	Rows  int64
	Bytes int64
}

// InspectSnapshot returns the tables of a snapshot that have rows, largest first.
func InspectSnapshot(ctx context.Context, path string) (sizes []TableSize, err error) {
	if err := requireSnapshot(ctx, path); err != nil {
		return nil, err
	}
	err = withFile(ctx, path, func(c *sqlite.Conn) error {
		tables, err := tablesOf(c, "main")
		if err != nil {
			return err
		}
		for _, table := range tables {
			var size TableSize
			err := c.DB.GetContext(ctx, &size, `
				SELECT s.tbl_name AS name, (SELECT count(*) FROM `+table+`) AS rows, sum(d.payload) AS bytes
				FROM sqlite_schema s JOIN dbstat d ON d.name = s.name WHERE format('"%w"', s.tbl_name) = ?`, table)
			if err != nil {
				return err
			}
			if size.Rows > 0 {
				sizes = append(sizes, size)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(sizes, func(a, b TableSize) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return sizes, nil
}

// requireSnapshot returns a domain error unless path is a snapshot that this version can read.
func requireSnapshot(ctx context.Context, path string) error {
	version, err := sqlite.InspectFile(ctx, path)
	if err != nil {
		return model.Errorf(model.Invalid, "Cannot use the snapshot: %v", err)
	}
	if version == 0 {
		return model.Errorf(model.Invalid, "Cannot use the snapshot: it has no catalog")
	}
	return nil
}
