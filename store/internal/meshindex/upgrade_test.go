package meshindex_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/muster/muster/store/internal/archive"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
	"github.com/muster/muster/store/internal/storetest"
)

// releasedSnapshot was saved by the first release.
const releasedSnapshot = "../../../testdata/formats/1/snapshot.snap"

func submit(log *storetest.Log, commands ...engine.Command) {
	log.Leader.T.Helper()
	for _, c := range commands {
		_, err := log.Submit(model.Unrestricted, c, "")
		log.Leader.Check(err)
	}
}

func snapshotOf(s storetest.Store) (path string) {
	s.T.Helper()
	pin, err := s.Pin(s.T.Context(), s.T.TempDir())
	s.Check(err)
	s.T.Cleanup(func() { pin.Close() })
	file, err := pin.Open(s.T.Context())
	s.Check(err)
	s.Check(file.Close())
	return file.Name()
}

// schemaOf lists what a snapshot's file defines, and the migrations that it says it has had.
func schemaOf(s storetest.Store, path string) (schema []string) {
	s.T.Helper()
	db, err := sqlite.OpenPlain(path, nil)
	s.Check(err)
	s.Check(errors.Join(db.SelectContext(s.T.Context(), &schema, `
		SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL AND name != 'goose_db_version'
		UNION ALL SELECT version_id FROM goose_db_version ORDER BY 1`), db.Close()))
	return schema
}

func digestsOf(s storetest.Store) (sums []string) {
	s.T.Helper()
	for cursor := ""; ; {
		d, err := s.Digest(s.T.Context(), cursor)
		s.Check(err)
		sums, cursor = append(sums, d.Table+" "+d.Sum), d.Next
		if cursor == "" {
			return sums
		}
	}
}

func unpackRelease(s storetest.Store) (packed []byte, path string) {
	s.T.Helper()
	packed, err := os.ReadFile(releasedSnapshot)
	s.Check(err)
	var state bytes.Buffer
	_, err = archive.ReadArchive(bytes.NewReader(packed), &state)
	s.Check(err)
	path = filepath.Join(s.T.TempDir(), "state.bin")
	s.Check(os.WriteFile(path, state.Bytes(), 0o600))
	return packed, path
}

func TestBeforeTheIndexEverySnapshotHasTheFirstReleasesSchema(t *testing.T) {
	log := storetest.NewLog(t)
	log.Older = true
	s := log.Leader
	submit(log, proxy("a", "web"), destination("mail", 25), intention("web", "mail", mesh.Allow))
	if kinds := storetest.Column[string](s, `SELECT DISTINCT kind FROM topic_indexes ORDER BY 1`); !slices.Equal(kinds, []string{"config", "mesh", "node", "service", "table"}) {
		t.Errorf("the first release keeps no index for some of %q", kinds)
	}

	packed, released := unpackRelease(s)
	imported, err := storetest.ImportArchive(t.Context(), bytes.NewReader(packed), t.TempDir())
	s.Check(err)
	// Raft sends both to the followers: the one that it takes, and the one that an operator restores.
	for _, path := range []string{snapshotOf(s), imported} {
		if got, want := schemaOf(s, path), schemaOf(s, released); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if tags, err := engine.SnapshotCommands(t.Context(), path); err != nil || len(tags) != 0 {
			t.Errorf("the snapshot needs %q: %v", tags, err)
		}
	}
}

func TestReplicasAgreeOnTheIndexHoweverTheyCameByIt(t *testing.T) {
	log := storetest.NewLog(t)
	submit(log, proxy("a", "web"), native("a", "db"), destination("mail", 25), terminating("exit", "*"), plain("a", "billing"))
	if virtualIP(log.Leader, "web") != "" {
		t.Error("a service has a virtual IP before every server knows of those")
	}
	log.Follower.Check(log.Follower.Restore(t.Context(), snapshotOf(log.Leader)))
	submit(log, catalog.IndexMesh{}, catalog.IndexMesh{}, proxy("b", "api"), catalog.Deregister{Node: "a", ServiceID: "db"})
	for service, want := range map[string]string{"billing": "240.0.0.1", "db": "", "mail": "240.0.0.3", "web": "240.0.0.4", "api": "240.0.0.5"} {
		if got := virtualIP(log.Follower, service); got != want {
			t.Errorf("%s has %q, want %q", service, got, want)
		}
	}

	snapshot := snapshotOf(log.Leader)
	if tags, err := engine.SnapshotCommands(t.Context(), snapshot); err != nil || !slices.Contains(tags, "mesh-index/1") {
		t.Errorf("the snapshot needs %q: %v", tags, err)
	}
	newcomer := storetest.NewLog(t).Follower
	newcomer.Check(newcomer.Restore(t.Context(), snapshot))
	for _, replica := range []storetest.Store{log.Follower, newcomer} {
		if got, want := digestsOf(replica), digestsOf(log.Leader); !reflect.DeepEqual(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAReleasedSnapshotReplacesTheIndex(t *testing.T) {
	standalone, replica := storetest.Open(t), storetest.NewLog(t).Follower
	for _, s := range []storetest.Store{standalone, replica} {
		do(s, catalog.IndexMesh{}, terminating("exit", "billing"))
		_, released := unpackRelease(s)
		s.Check(s.Restore(t.Context(), released))
		expect(s, mesh.GatewayServices{Gateway: "exit"}, "")
		if virtualIP(s, "billing") != "" {
			t.Error("a virtual IP has outlived its catalog")
		}
	}
	if virtualIP(standalone, "web") == "" {
		t.Error("a standalone agent has not indexed what it restored")
	}
	if storetest.AnswerTo(replica, catalog.MeshIndexed{}) {
		t.Error("a replica has indexed what it restored, without the leader")
	}
}
