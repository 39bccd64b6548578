package engine_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
	"github.com/muster/muster/store/internal/storetest"
)

// addRows gives a catalog more rows than fit in one step of a restore, in tables of each shape.
func addRows(valueBytes int) []string {
	const numbers = `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500) `
	return []string{
		numbers + fmt.Sprintf(`INSERT INTO kv SELECT 'k' || (i * 7919 %% 2503), randomblob(iif(i %% 100, 3, %d)), 0, NULL, 0, NULL, 0, 1, 1 FROM n`, valueBytes),
		numbers + `INSERT INTO topic_indexes SELECT 'kind' || (i % 3), iif(i % 2, 'name', 'NAME') || char(0) || i, i FROM n`,
	}
}

func TestRestoreInStepsKeepsEveryRow(t *testing.T) {
	s := openOnDisk(t)
	path, err := storetest.ImportArchive(t.Context(), archiveOf(t, pinOf(t, s), addRows(500<<10)...), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	rowsOf := func(c *sqlite.Conn) (rows []string, err error) {
		err = c.DB.SelectContext(t.Context(), &rows, `
			SELECT key || length(value) || hex(substr(value, 1, 8)) FROM kv UNION ALL SELECT kind || hex(name) || last_index FROM topic_indexes`)
		return rows, err
	}
	var want, got []string
	err = engine.WithFile(t.Context(), path, func(c *sqlite.Conn) (err error) {
		want, err = rowsOf(c)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	setKey(t, s, "later")
	for range 2 {
		if err := s.Restore(t.Context(), path); err != nil {
			t.Fatal(err)
		}
	}
	if log, err := os.Stat(s.Path() + "-wal"); err != nil || log.Size() > 1<<20 {
		t.Errorf("the write-ahead log is left with %d bytes (%v)", log.Size(), err)
	}
	err = s.View(t.Context(), model.Unrestricted, func(tx *engine.ReadTx) (err error) {
		got, err = rowsOf(tx.Conn)
		return err
	})
	if err != nil || len(want) != 5000 || !slices.Equal(got, want) {
		t.Errorf("got %d rows (%v), want the snapshot's %d in their order", len(got), err, len(want))
	}
}

func TestResetCatalog(t *testing.T) {
	s := openOnDisk(t)
	setKey(t, s, "value")
	if _, err := s.ApplyLog(t.Context(), []engine.LogEntry{{Index: 9}}); err != nil {
		t.Fatal(err)
	}
	if err := s.ResetCatalog(t.Context(), t.TempDir()); err != nil {
		t.Fatal(err)
	}
	if position, err := s.Position(t.Context()); err != nil || position != (engine.Position{Index: 1}) {
		t.Errorf("the catalog is at %+v (%v)", position, err)
	}
	if entry, err := engine.Get(t.Context(), s.Engine, model.Unrestricted, catalog.GetKey{Key: "key"}); entry != nil || err != nil {
		t.Errorf("the key is %+v (%v)", entry, err)
	}
}

func TestImportRefusesWhatWouldFillTheDisk(t *testing.T) {
	var bomb bytes.Buffer
	packer := gzip.NewWriter(&bomb)
	archive := tar.NewWriter(packer)
	err := archive.WriteHeader(&tar.Header{Name: "state.bin", Size: 1 << 62})
	if err == nil {
		_, err = archive.Write(make([]byte, 1<<20))
	}
	if err := errors.Join(err, packer.Close()); err != nil {
		t.Fatal(err)
	}
	s := openOnDisk(t)
	for name, c := range map[string]struct {
		archive io.Reader
		want    model.Code
	}{
		"a size beyond the disk": {&bomb, model.TooLarge},
		"a view":                 {archiveOf(t, pinOf(t, s), `ALTER TABLE kv_tombstones RENAME TO t`, `CREATE VIEW kv_tombstones AS SELECT * FROM t`), model.Invalid},
		"a generated column":     {archiveOf(t, pinOf(t, s), `DROP TABLE kv_tombstones`, `CREATE TABLE kv_tombstones (key, deleted AS (1))`), model.Invalid},
	} {
		dir := t.TempDir()
		_, err := storetest.ImportArchive(t.Context(), c.archive, dir)
		if left, _ := os.ReadDir(dir); model.CodeOf(err) != c.want || len(left) > 0 {
			t.Errorf("%s: got %v, and %d files are left", name, err, len(left))
		}
	}
}

func TestSnapshotsStopWhenTheCallerHasGone(t *testing.T) {
	s, dir := openOnDisk(t), t.TempDir()
	archive := archiveOf(t, pinOf(t, s), addRows(100<<10)...)
	pin, err := s.Pin(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()

	if _, err := storetest.ImportArchive(gone, archive, dir); !errors.Is(err, context.Canceled) || archive.Len() == 0 {
		t.Errorf("the import returned %v, with %d bytes left to read", err, archive.Len())
	}
	if _, err := pin.Open(gone); !errors.Is(err, context.Canceled) {
		t.Errorf("the copy returned %v", err)
	}
	if err := pin.Close(); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
