package engine_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/store/internal/archive"
	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/local"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
	"github.com/muster/muster/store/internal/storetest"
)

func openOnDisk(t *testing.T) storetest.Store {
	f, err := storetest.TryOpen(t, sqlite.OSFiles{}, assembly.Options{Path: filepath.Join(t.TempDir(), "state.db")})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func setKey(t *testing.T, s storetest.Store, value string) {
	if _, err := s.Apply(t.Context(), catalog.KVOp{Verb: catalog.VerbSet, Key: "key", Value: []byte(value)}); err != nil {
		t.Fatal(err)
	}
}

// archiveOf returns an archive of the pinned catalog, after running statements on its file.
func archiveOf(t *testing.T, pin *engine.Pin, statements ...string) *bytes.Buffer {
	defer pin.Close()
	file, err := pin.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	file.Close()
	err = engine.WithFile(t.Context(), file.Name(), func(c *sqlite.Conn) error {
		for _, statement := range statements {
			if err := c.Once(statement); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	state, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return archiveWith(t, state)
}

func archiveWith(t testing.TB, state []byte) *bytes.Buffer {
	var packed bytes.Buffer
	if err := archive.WriteArchive(&packed, archive.SnapshotMeta{Size: int64(len(state))}, bytes.NewReader(state)); err != nil {
		t.Fatal(err)
	}
	return &packed
}

func pinOf(t *testing.T, s storetest.Store) *engine.Pin {
	pin, err := s.Pin(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return pin
}

func TestSnapshotHoldsTheCatalogAsItWasPinned(t *testing.T) {
	s := openOnDisk(t)
	if err := s.SetIdentity(t.Context(), local.Identity{NodeID: "private-to-this-agent", Mode: "server"}); err != nil {
		t.Fatal(err)
	}
	setKey(t, s, "pinned")
	pin := pinOf(t, s)
	setKey(t, s, "later")
	path, err := storetest.ImportArchive(t.Context(), archiveOf(t, pin), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if state, _ := os.ReadFile(path); bytes.Contains(state, []byte("private-to-this-agent")) {
		t.Error("the snapshot has a local row")
	}
	for range 2 {
		if err := s.Restore(t.Context(), path); err != nil {
			t.Fatal(err)
		}
	}
	if entry, err := engine.Get(t.Context(), s.Engine, model.Unrestricted, catalog.GetKey{Key: "key"}); err != nil || string(entry.Value) != "pinned" {
		t.Errorf("restored %+v (%v)", entry, err)
	}
	if id, err := s.Identity(t.Context()); id.NodeID == "" {
		t.Errorf("the restore lost a local row: %v", err)
	}
}

func TestImportRefusesWhatWouldNotRestore(t *testing.T) {
	s := openOnDisk(t)
	setKey(t, s, "value")
	for name, archive := range map[string]io.Reader{
		"not SQLite":    archiveWith(t, []byte(strings.Repeat("Consul's own records", 100))),
		"empty":         archiveWith(t, nil),
		"newer":         archiveOf(t, pinOf(t, s), `UPDATE goose_db_version SET version_id = 99999`),
		"table missing": archiveOf(t, pinOf(t, s), `DROP TABLE kv`),
		"no index":      archiveOf(t, pinOf(t, s), `DELETE FROM catalog_state`),
		"dangling row":  archiveOf(t, pinOf(t, s), `PRAGMA foreign_keys = OFF`, `UPDATE kv SET session_id = 'none', fencing_token = 2`),
		"broken check":  archiveOf(t, pinOf(t, s), `PRAGMA ignore_check_constraints = ON`, `UPDATE kv SET fencing_token = 2`),
	} {
		dir := t.TempDir()
		_, err := storetest.ImportArchive(t.Context(), archive, dir)
		if left, _ := os.ReadDir(dir); model.CodeOf(err) != model.Invalid || len(left) > 0 {
			t.Errorf("%s: got %v, and %d files are left", name, err, len(left))
		}
	}
}
