package inspect_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/inspect"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
	"github.com/muster/muster/store/internal/storetest"
)

func namesIn(f storetest.Store, dir string) []string {
	names, err := fs.Glob(os.DirFS(dir), "*")
	f.Check(err)
	return names
}

func openForReading(f storetest.Store) *inspect.File {
	file, err := inspect.OpenFile(f.T.Context(), f.Path())
	f.Check(err)
	f.T.Cleanup(func() { file.Close() })
	return file
}

func TestQueriesOnAFileOnlyRead(t *testing.T) {
	for _, running := range []bool{true, false} {
		dir := t.TempDir()
		f := storetest.Open(t, storetest.InFile(filepath.Join(dir, "state.db")))
		f.Do(catalog.KVOp{Verb: catalog.VerbSet, Key: "k"})
		if !running {
			f.Check(f.Close())
		}
		before, other := namesIn(f, dir), filepath.Join(dir, "other.db")
		file := openForReading(f)
		for _, statement := range []string{
			`DELETE FROM kv`, `UPDATE kv SET flags = 1 RETURNING key`, `WITH k AS (SELECT 1) DELETE FROM kv`, `DROP VIEW locks`,
			`CREATE TEMP TABLE t (c)`, `ATTACH '` + other + `' AS other`, `VACUUM INTO '` + other + `'`, `VACUUM`, `ANALYZE`, `REINDEX`,
			`PRAGMA user_version = 7`, `PRAGMA journal_mode = DELETE`, `PRAGMA wal_checkpoint(TRUNCATE)`, `PRAGMA writable_schema = ON`,
			`PRAGMA optimize`, `BEGIN IMMEDIATE`, `SELECT 1; DELETE FROM kv`, ` -- nothing`,
		} {
			if err := file.Query(t.Context(), statement, new(printedRows)); model.CodeOf(err) == "" {
				t.Errorf("%s: %v, want a refusal", statement, err)
			}
		}
		wantRows(t, queryFile(t, f.Path(), `SELECT key, flags, user_version FROM kv, pragma_user_version; -- ;`).text.String(), "k|0|0")
		if after := namesIn(f, dir); !slices.Equal(after, before) {
			t.Errorf("reading turned the files %q into %q", before, after)
		}
	}
}

func TestAFileAtRestNoticesItsAgent(t *testing.T) {
	f := storetest.Open(t, storetest.InFile(filepath.Join(t.TempDir(), "state.db")))
	f.Check(f.Close())
	file := openForReading(f)
	restarted := storetest.Open(t, storetest.InFile(f.Path()))
	restarted.Do(catalog.KVOp{Verb: catalog.VerbSet, Key: "k", Value: make([]byte, 1<<16)})
	f.Check(restarted.Close())
	if err := file.Query(t.Context(), `SELECT 1`, new(printedRows)); err == nil {
		t.Error("the change went unnoticed")
	}
}

var statementCounts = map[string]int{
	``: 0, ` ; ;`: 0, `/* ; */ -- ;`: 0, `SELECT 1`: 1, `SELECT 1; `: 1, `SELECT ';''', ";", [;], ` + "`;`": 1,
	"SELECT 1 -- ;\n - 2": 1, `SELECT 'open;`: 1, `SELECT 1;SELECT 2`: 2, `SELECT '--'; /**/ x`: 2,
}

func TestCountStatements(t *testing.T) {
	for text, want := range statementCounts {
		if got := inspect.CountStatements(text); got != want {
			t.Errorf("%q has %d statements, want %d", text, got, want)
		}
	}
}

func FuzzCountStatements(f *testing.F) {
	for text := range statementCounts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if alone, after := inspect.CountStatements(text), inspect.CountStatements("SELECT 1;"+text); after != alone+1 {
			t.Errorf("%d statements, and %d after another", alone, after)
		}
	})
}

func TestBackupDuringWrites(t *testing.T) {
	dir := t.TempDir()
	f, backup := storetest.Open(t, storetest.InFile(filepath.Join(t.TempDir(), "state.db"))), filepath.Join(dir, "100%#.db")
	f.Register(storetest.WithSidecar("web"))
	setBoth := func(ctx context.Context, value []byte) error {
		_, err := f.Apply(ctx, catalog.Txn{Ops: []catalog.TxnOp{{KV: &catalog.KVOp{Verb: catalog.VerbSet, Key: "a", Value: value}}, {KV: &catalog.KVOp{Verb: catalog.VerbSet, Key: "b", Value: value}}}})
		return err
	}
	f.Check(setBoth(t.Context(), []byte("first")))
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; ctx.Err() == nil && setBoth(ctx, []byte(strconv.Itoa(i))) == nil; {
			i++
		}
	})
	err := openForReading(f).Backup(t.Context(), backup, false)
	stop()
	writer.Wait()
	f.Check(err)

	info, err := os.Stat(backup)
	if f.Check(err); len(namesIn(f, dir)) != 1 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the backup has the mode %v, among %q", info.Mode(), namesIn(f, dir))
	}
	restored := storetest.Open(t, storetest.InFile(backup))
	if values := storetest.Column[string](restored, `SELECT DISTINCT hex(value) FROM kv`); len(values) != 1 || restored.PortOf("web-sidecar-proxy") != 21000 {
		t.Errorf("the backup is not of one moment: %q", values)
	}
}

func TestBackupOverwritesNothingByAccident(t *testing.T) {
	dir := t.TempDir()
	f := storetest.Open(t, storetest.InFile(filepath.Join(dir, "state.db")))
	other := storetest.Open(t, storetest.InFile(filepath.Join(dir, "other.db")))
	stopped := storetest.Open(t, storetest.InFile(filepath.Join(dir, "stopped.db")))
	f.Check(stopped.Close())
	file, earlier := openForReading(f), filepath.Join(dir, "earlier")
	f.Check(os.WriteFile(earlier, []byte("precious"), 0o600))
	before := namesIn(f, dir)

	if err := file.Backup(t.Context(), earlier, false); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over an existing file: %v", err)
	}
	for _, path := range []string{
		f.Path(), f.Path() + "-wal", f.Path() + ".lock", other.Path(), dir, filepath.Join(dir, "no", "such"),
		stopped.Path() + "-wal", stopped.Path() + "-journal",
	} {
		if file.Backup(t.Context(), path, true) == nil {
			t.Errorf("a backup to %s was made", path)
		}
	}
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	if openForReading(f).Backup(interrupted, earlier, true) == nil {
		t.Error("an interrupted backup was made")
	}
	if content, _ := os.ReadFile(earlier); string(content) != "precious" || !slices.Equal(namesIn(f, dir), before) {
		t.Errorf("failed backups left %.20q, among %q", content, namesIn(f, dir))
	}
	f.Check(file.Backup(t.Context(), earlier, true))
	if content, _ := os.ReadFile(earlier); !bytes.HasPrefix(content, []byte("SQLite")) {
		t.Error("a forced backup did not replace the file")
	}
}

func TestBackupOfADamagedFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	f := storetest.Open(t, storetest.InFile(filepath.Join(t.TempDir(), "state.db")))
	f.Check(f.Close())
	db, err := sqlite.OpenPlain(f.Path(), nil)
	f.Check(err)
	_, err = db.ExecContext(t.Context(), `INSERT INTO deferred_syncs VALUES ('no such check', 0)`)
	f.Check(errors.Join(err, db.Close()))
	if err := openForReading(f).Backup(t.Context(), filepath.Join(dir, "backup"), false); err == nil || len(namesIn(f, dir)) > 0 {
		t.Errorf("got %v, and the files %q", err, namesIn(f, dir))
	}
}
