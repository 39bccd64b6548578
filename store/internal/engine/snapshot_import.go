package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/muster/muster/store/internal/archive"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// WithState verifies an archive, and runs use on its state, in a file in dir that is removed afterwards.
// An archive whose content would not fit on the disk twice is refused before it is unpacked.
func WithState(ctx context.Context, upload io.Reader, dir string, use func(state *os.File, meta archive.SnapshotMeta) error) error {
	state, err := os.CreateTemp(dir, "upload-*.db")
	if err != nil {
		return err
	}
	defer os.Remove(state.Name())
	defer state.Close()
	meta, err := archive.ReadAdmitted(upload, cancellableWriter{ctx, state}, func(size int64) error { return RequireRoom(ctx, dir, size, 2, 0) })
	if err == nil {
		err = use(state, meta)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, ofDisk := errors.AsType[*fs.PathError](err); err != nil && !ofDisk && model.CodeOf(err) == "" && !sqlite.Transient(err) {
		return model.Errorf(model.Invalid, "Cannot use the snapshot: it is damaged: %v", err)
	}
	return err
}

// A cancellableWriter fails once its context has ended.
type cancellableWriter struct {
	ctx context.Context
	to  io.Writer
}

func (w cancellableWriter) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(data)
}

// ImportState copies the catalog in a foreign file into a new snapshot in dir, so what passes is known
// to fit the schema.
func ImportState(ctx context.Context, foreign, dir string) (path string, err error) {
	if err := upgradeSnapshot(ctx, foreign); err != nil {
		return "", err
	}
	schema, err := examineForeign(ctx, foreign)
	if err != nil {
		return "", err
	}
	path, err = newSnapshotFile(ctx, dir, schema)
	if err != nil {
		return "", err
	}
	if err := withFile(ctx, path, func(c *sqlite.Conn) error { return importCatalog(ctx, c, foreign) }); err != nil {
		os.Remove(path)
		return "", err
	}
	return path, nil
}

// examineForeign refuses a file whose rows are not safe to copy, and returns the schema that they need.
func examineForeign(ctx context.Context, path string) (schema int64, err error) {
	err = withFile(ctx, "", func(c *sqlite.Conn) error {
		if err := c.Attach(path); err != nil {
			return err
		}
		if err := requireStoredRows(ctx, c); err != nil {
			return err
		}
		// SQLite may copy rows without looking at them, so they are checked before.
		var verdict string
		if err := c.DB.GetContext(ctx, &verdict, "PRAGMA "+sqlite.Attached+".integrity_check(1)"); err != nil {
			return err
		}
		if verdict != "ok" {
			return errors.New(verdict)
		}
		schema, err = oldestSchemaFor(ctx, c, sqlite.Attached)
		return err
	})
	return schema, err
}

// requireStoredRows refuses an attached file that can yield more than it holds, without end even:
// through a view, a virtual table, a generated column, or a default that stands in for a column
// that its rows lack. Triggers are refused too, since a snapshot has none.
func requireStoredRows(ctx context.Context, c *sqlite.Conn) error {
	var computed []string
	err := c.DB.SelectContext(ctx, &computed, `
		SELECT name FROM `+sqlite.Attached+`.sqlite_schema WHERE type IN ('view', 'trigger') OR type = 'table' AND rootpage = 0
		UNION ALL
		SELECT t.name FROM `+sqlite.Attached+`.sqlite_schema t JOIN pragma_table_xinfo(t.name, '`+sqlite.Attached+`') c
		WHERE t.type = 'table' AND t.rootpage != 0 AND (c.hidden != 0 OR length(c.dflt_value) > 64)
		LIMIT 1`)
	if err != nil {
		return err
	}
	if len(computed) > 0 {
		return fmt.Errorf("%q is not a plain table", computed[0])
	}
	return nil
}

func importCatalog(ctx context.Context, c *sqlite.Conn, path string) error {
	if err := c.Attach(path); err != nil {
		return err
	}
	if err := c.Once("BEGIN"); err != nil {
		return err
	}
	if err := copyCatalog(ctx, c, sqlite.Attached, "main"); err != nil {
		return err
	}
	var index int64
	if err := c.DB.GetContext(ctx, &index, `SELECT coalesce(max(last_index), 0) FROM main.catalog_state`); err != nil {
		return err
	}
	if index < 1 || index > maxRestoredIndex {
		return errors.New("it has no usable index")
	}
	return c.Once("COMMIT")
}

// maxRestoredIndex leaves the index room to grow in SQLite's signed integers.
const maxRestoredIndex = 1 << 62
