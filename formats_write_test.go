package muster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/hashicorp/raft"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/muster/muster/store"
)

const formatCommands = formatsDir + "/commands.txtar"

var tagPattern = regexp.MustCompile(`[a-z-]+/\d+`)

func TestANewFormatWouldHaveEveryTagAndTable(t *testing.T) { saveStores(t, t.TempDir()) }

// saveStores writes a directory for each store in formatCommands, and fails unless they have every tag and table between them.
func saveStores(t *testing.T, to string) {
	scripts, err := txtar.ParseFile(formatCommands)
	must(t, err)
	logged, filled := map[string]bool{}, map[string]bool{}
	for _, script := range scripts.Files {
		dir := filepath.Join(to, script.Name)
		for _, entry := range saveStore(t, dir, string(script.Data)) {
			for _, tag := range tagPattern.FindAll(entry.Data, -1) {
				logged[string(tag)] = true
			}
		}
		for name, table := range tablesIn(t, filepath.Join(dir, "state.db")) {
			filled[name] = filled[name] || len(table) > 0
		}
	}
	for _, tag := range store.CommandTags() {
		if !logged[tag] {
			t.Errorf("no log has the tag %s: add a command to %s", tag, formatCommands)
		}
	}
	for _, table := range slices.Sorted(maps.Keys(filled)) {
		if !filled[table] {
			t.Errorf("no store has a row in %s: add to %s, or to fillLocalTables", table, formatCommands)
		}
	}
}

func saveStore(t *testing.T, to, script string) []*raft.Log {
	dir := t.TempDir()
	s := openFormatStore(t, dir)
	must(t, s.MarkObserved(t.Context(), s.Now()))
	entries := submitAll(t, s, script)
	fillLocalTables(t, s)

	log, err := store.OpenRaftLog(t.Context(), filepath.Join(dir, "log.db"))
	must(t, err)
	must(t, errors.Join(log.StoreLogs(entries), log.Close()))
	must(t, os.MkdirAll(to, 0o755))
	must(t, os.WriteFile(filepath.Join(to, "snapshot.snap"), archiveOf(t, s), 0o644))
	saveAnswers(t, to, answersOf(t, s, catalogQueries, localQueries))
	must(t, s.Close())
	copyFile(t, filepath.Join(dir, "state.db"), filepath.Join(to, "state.db"))
	copyFile(t, filepath.Join(dir, "log.db"), filepath.Join(to, "log.db"))
	return entries
}

// submitAll does with each command of a script as a leader does, and returns the log.
func submitAll(t *testing.T, s *store.Store, script string) (entries []*raft.Log) {
	ctx := store.WithRequester(t.Context(), store.Requester{Address: "127.0.0.9", Node: "client", Datacenter: "dc3"})
	catalogIndex := func() uint64 {
		at, err := s.Position(ctx)
		must(t, err)
		return at.Index
	}
	for line := range strings.Lines(script) {
		before := catalogIndex()
		tag, body, isCommand := strings.Cut(os.Expand(line, func(name string) string {
			if name == "index" {
				return fmt.Sprint(before)
			}
			return uuid.NewSHA1(uuid.Nil, []byte(name)).String()
		}), " ")
		if !isCommand {
			continue
		}
		index := uint64(len(entries) + 1)
		request := fmt.Sprint("request-", index)
		commit := func(ctx context.Context, m store.Message, _ func() error) (any, error) {
			data, err := s.EncodeEntry(m, request)
			must(t, err)
			entries = append(entries, &raft.Log{Index: index, Term: 1, Type: raft.LogCommand, AppendedAt: s.Now(), Data: data})
			outcomes, err := s.ApplyLog(ctx, []store.LogEntry{{Index: index, Data: data}})
			must(t, err)
			if refusal := outcomes[0][0].Err; refusal != nil {
				return nil, refusal
			}
			return outcomes[0][0].Result, nil
		}
		c, err := store.DecodeCommand(store.Message{Tag: tag, Body: []byte(body)})
		if err == nil {
			_, err = s.Submit(ctx, store.Unrestricted, c, &store.Log{Request: request, ServerWithout: func(string) string { return "" }, Commit: commit})
		}
		if err != nil {
			t.Errorf("%s: %v", line, err)
			continue
		}
		// A command that did nothing would show nothing of its effect.
		if catalogIndex() == before && !slices.Contains(takeNoIndex, tag) {
			t.Errorf("this changed nothing: %s", line)
		}
	}
	return entries
}

var takeNoIndex = []string{"digest/1", "replication-origin/1"}

// fillLocalTables does what an agent does to the tables that are its own.
func fillLocalTables(t *testing.T, s *store.Store) {
	ctx, anyone := t.Context(), store.Caller{Permit: store.Unrestricted}
	now, never := s.Now(), s.Now().AddDate(200, 0, 0)
	register := func(definition string) {
		var d store.ServiceDefinition
		must(t, json.Unmarshal([]byte(definition), &d))
		_, err := s.RegisterService(ctx, anyone, &d, false)
		must(t, err)
	}
	must(t, s.SetIdentity(ctx, store.Identity{NodeID: formatID, Mode: "server"}))
	must(t, s.SaveAgentToken(ctx, "replication", formatToken))
	must(t, s.PutLeaf(ctx, store.Leaf{Service: "web", RootID: "third", Certificate: "leaf", PrivateKey: "key"}, never, never))
	must(t, s.SaveReplicationStatus(ctx, store.ReplicationStatus{
		Primary: "dc1", Index: 1300, LastSuccess: now, BehindSince: now, LastError: now, LastErrorMessage: "no path", Failing: true,
	}))
	register(`{"Name":"web","Port":8080,"Connect":{"SidecarService":{"Proxy":{"Expose":{"Checks":true}}}},"Checks":[
		{"CheckID":"beat","TTL":"1000000h","Status":"passing"},{"CheckID":"page","HTTP":"http://127.0.0.1:8080/health","Interval":"10s"}]}`)
	must(t, s.RecordProxies(ctx, []store.ProxyStatus{{
		ServiceID: "web-sidecar-proxy", Connected: true, Address: "127.0.0.1:40000", Version: "1.40.0", ConnectedAt: now,
		Accepted: "Cluster local_app", AcceptedAt: now, Refusal: "no such cluster", RefusedAt: now, Refusing: true, ExposeChecks: true,
	}}))
	beat := func(status store.Status, output string) {
		_, err := s.UpdateTTL(ctx, anyone, "beat", status, output)
		must(t, err)
	}
	for range formatHistoryRows { // so that the history is trimmed
		beat(store.Warning, "slow")
		beat(store.Passing, "well")
	}
	pending, err := s.PendingSyncs(ctx, 0, 100)
	must(t, err)
	must(t, s.FinishSyncs(ctx, pending, nil))
	beat(store.Passing, "a change of output alone is deferred")
	register(`{"Name":"queued"}`)
}

func archiveOf(t *testing.T, s *store.Store) []byte {
	pin, err := s.Pin(t.Context(), t.TempDir())
	must(t, err)
	defer pin.Close()
	state, err := pin.Open(t.Context())
	must(t, err)
	defer state.Close()
	info, err := state.Stat()
	must(t, err)
	var archive bytes.Buffer
	must(t, store.WriteArchive(&archive, store.SnapshotMeta{Version: store.ArchiveVersion, Index: pin.Index, Term: 1, Size: info.Size()}, state))
	return archive.Bytes()
}

const formatHistoryRows = 40

func openFormatStore(t *testing.T, dir string) *store.Store {
	s, err := store.Open(t.Context(), store.Options{
		Path: filepath.Join(dir, "state.db"), CheckUpdateInterval: time.Hour, OutputLimit: 4096,
		SidecarPorts: store.PortRange{Min: 21000, Max: 21255}, ExposePorts: store.PortRange{Min: 21500, Max: 21755},
		HistoryAge: 1 << 62, HistoryRows: formatHistoryRows, HistoryChanges: 1000,
	})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	s.SetNode(store.Node{Name: "n1", Address: "127.0.0.1", Datacenter: "dc1"})
	return s
}
