package muster

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/hashicorp/raft"
	"github.com/jmoiron/sqlx"

	"github.com/muster/muster/store"
)

// Beside an agent's files, a format has those of stores that no agent runs on. Such a store can have a
// bridge, a primary datacenter and a CA in Vault with nothing to connect to, and nothing in it falls due.

// These read what the tables keep as JSON. The names are those in answers.json.
var (
	catalogQueries = map[string]store.Query{
		"nodes": store.WholeNodes{}, "coordinates": store.Coordinates{}, "autopilot": store.GetAutopilot{},
		"keys": store.ListKeys{Prefix: "app/"}, "sessions": store.Sessions{}, "queries": store.PreparedQueries{},
		"policies": store.Policies{}, "roles": store.Roles{}, "tokens": store.Tokens{},
		"auth methods": store.AuthMethods{}, "binding rules": store.BindingRules{},
		"defaults": store.ConfigEntries{Kind: "service-defaults"}, "gateway": store.GatewayServices{Gateway: "edge"},
		"intentions": store.Intentions{}, "virtual IP": store.VirtualIP{Service: "db"},
		"roots": store.GetCARoots{}, "CA": store.GetCAProvider{},
		"bridge": store.GetBridge{}, "origin": store.GetOrigin{}, "sources": store.ReplicationSources{}, "withheld": store.GetWithheld{Limit: 1000},
		"changes": store.Changes{Limit: 1000}, "versions": store.EntryVersions{Kind: "service-defaults", Name: "db"},
	}
	localQueries = map[string]store.Query{
		"local services": store.LocalServices{}, "local checks": store.LocalChecks{}, "leases": store.Leases{}, "syncs": store.Syncs{},
		"proxies": store.Proxies{}, "leaf": store.GetLeaf{Service: "web"}, "replication": store.SavedReplicationStatus{},
		"history": store.History{Limit: 1000}, "coverage": store.HistoryCoverage{},
	}
)

// expectWholeStore holds the database, a replay of the log and a restored snapshot to the same rows and answers.
func expectWholeStore(t *testing.T, from string) {
	state := filepath.Join(t.TempDir(), "state.bin")
	unpack(t, filepath.Join(from, "snapshot.snap"), state)
	replicated := tablesIn(t, state)
	delete(replicated, "goose_db_version")
	expect := func(t *testing.T, s *store.Store, queries ...map[string]store.Query) {
		got := answersOf(t, s, queries...)
		expectAnswers(t, from, slices.Collect(maps.Keys(got)), func(name string) []byte { return got[name] })
		must(t, s.Close())
		tables := tablesIn(t, s.Path())
		for name, want := range replicated {
			if !reflect.DeepEqual(tables[name], want) {
				t.Errorf("%s has the rows\n%v, want\n%v", name, tables[name], want)
			}
		}
	}

	t.Run("database", func(t *testing.T) {
		dir := t.TempDir()
		copyFile(t, filepath.Join(from, "state.db"), filepath.Join(dir, "state.db"))
		expect(t, openFormatStore(t, dir), catalogQueries, localQueries)
	})
	t.Run("log", func(t *testing.T) {
		s := openFormatStore(t, t.TempDir())
		_, err := s.ApplyLog(t.Context(), entriesIn(t, filepath.Join(from, "log.db")))
		must(t, err)
		expect(t, s, catalogQueries)
	})
	t.Run("snapshot", func(t *testing.T) {
		s := openFormatStore(t, t.TempDir())
		must(t, s.Restore(t.Context(), state))
		expect(t, s, catalogQueries)
	})
}

func answersOf(t *testing.T, s *store.Store, queries ...map[string]store.Query) map[string]jsontext.Value {
	answers := map[string]jsontext.Value{}
	for _, some := range queries {
		for name, q := range some {
			answer, err := s.Read(t.Context(), store.Unrestricted, q)
			if err == nil {
				answers[name], err = answer.JSON()
			}
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
	return answers
}

func unpack(t *testing.T, archive, to string) {
	packed, err := os.Open(archive)
	must(t, err)
	defer packed.Close()
	var state bytes.Buffer
	_, err = store.ReadArchive(packed, &state)
	must(t, err)
	must(t, os.WriteFile(to, state.Bytes(), 0o600))
}

func entriesIn(t *testing.T, file string) (entries []store.LogEntry) {
	copied := filepath.Join(t.TempDir(), "log.db")
	copyFile(t, file, copied)
	log, err := store.OpenRaftLog(t.Context(), copied)
	must(t, err)
	defer log.Close()
	last, err := log.LastIndex()
	must(t, err)
	for index := uint64(1); index <= last; index++ {
		var entry raft.Log
		must(t, log.GetLog(index, &entry))
		entries = append(entries, store.LogEntry{Index: entry.Index, Data: entry.Data})
	}
	return entries
}

// tablesIn returns the rows of each table, as sorted lists of SQL literals.
func tablesIn(t *testing.T, file string) map[string][]string {
	db := sqlx.MustOpen("sqlite", "file:"+file+"?immutable=1")
	defer db.Close()
	var tables []struct{ Name, Literals string }
	must(t, db.Select(&tables, `
		SELECT t.name, group_concat(format('quote("%w")', c.name) ORDER BY c.cid) AS literals
		FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' GROUP BY t.name`))
	all := map[string][]string{}
	for _, table := range tables {
		var rows []string
		must(t, db.Select(&rows, `SELECT concat_ws(', ', `+table.Literals+`) FROM `+table.Name+` ORDER BY 1`))
		all[table.Name] = rows
	}
	return all
}
