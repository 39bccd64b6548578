package cluster_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/store"
)

var stale = agent.ReadOptions{Consistency: agent.StaleRead}

// shortLog compacts the log so often that a server that was down needs a snapshot.
func shortLog(c *config.Config) {
	r := &c.Cluster.Raft
	r.SnapshotThreshold, r.TrailingLogs, r.SnapshotInterval = 32, 8, 400*time.Millisecond
}

func randomCommand(sessions []string) func(context.Context, *agent.Agent) error {
	name := func(prefix string) string { return prefix + strconv.Itoa(rand.N(6)) }
	node, service, session := name("node"), name("service"), sessions[rand.N(len(sessions))]
	status := []store.Status{store.Passing, store.Warning, store.Critical}[rand.N(3)]
	return []func(context.Context, *agent.Agent) error{
		applying(store.KVOp{Verb: store.VerbSet, Key: name(name("dir") + "/key"), Value: []byte(name("value"))}),
		applying(store.KVOp{Verb: store.VerbSet, Key: name("brief"), TTL: store.Duration(time.Hour)}),
		applying(store.KVOp{Verb: store.VerbDeleteTree, Key: name("dir")}),
		applying(store.KVOp{Verb: store.VerbLock, Key: name("lock"), Session: session}),
		applying(store.CreateSession{Session: store.Session{ID: session, Node: node, Behavior: "release", LockDelay: int64(time.Millisecond)}}),
		applying(store.DestroySession{ID: session}),
		applying(store.Register{
			Node:     store.Node{Name: node, Address: "192.0.2.1"},
			Services: []store.Service{{ID: service, Name: service, Tags: []string{name("tag")}}},
			Checks:   []store.Check{{ID: service, Name: service, ServiceID: service, Status: status}},
		}),
		applying(store.Deregister{Node: node, ServiceID: []string{"", service, service}[rand.N(3)]}),
	}[rand.N(8)]
}

func applying[R any](c store.CommandOf[R]) func(context.Context, *agent.Agent) error {
	return func(ctx context.Context, a *agent.Agent) error {
		_, err := agent.Apply(ctx, a, "", c)
		return err
	}
}

// A load is writers that go on until they are stopped.
type load struct {
	t    *testing.T
	done atomic.Int64
	stop func()
}

func startLoad(t *testing.T, writers int, write func(ctx context.Context, writer int) bool) *load {
	l := &load{t: t}
	l.stop = background(t, func(ctx context.Context) {
		var wg sync.WaitGroup
		for writer := range writers {
			wg.Go(func() {
				// The pace leaves a busy machine time for Raft's heartbeats.
				for pace := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-pace {
					if write(context.WithoutCancel(ctx), writer) {
						l.done.Add(1)
					}
				}
			})
		}
		wg.Wait()
	})
	return l
}

func (l *load) await(writes int64) {
	l.t.Helper()
	target := l.done.Load() + writes
	eventually(l.t, "more writes are acknowledged", func() bool { return l.done.Load() >= target })
}

func (n *node) raftStat(name string) int {
	self, err := n.agent().Self(n.dc.t.Context(), "")
	must(n.dc.t, err)
	value, err := strconv.Atoi(self.Stats["raft"][name])
	must(n.dc.t, err)
	return value
}

func TestReplicasStayIdentical(t *testing.T) {
	dc := newDatacenter(t, shortLog)
	servers, client := dc.servers(3), dc.client("c1")
	sessions := []string{uuid.NewString(), uuid.NewString(), uuid.NewString()}
	load := startLoad(t, 4, func(ctx context.Context, writer int) bool {
		a := dc.nodes[writer].agent()
		return a != nil && randomCommand(sessions)(ctx, a) == nil
	})
	for range 2 {
		load.await(50)
		leader, followers := dc.leader(servers...)
		missed := leader.raftStat("last_log_index")
		leader.crash()
		eventually(t, "the others have dropped what it needs", func() bool {
			return min(followers[0].raftStat("last_snapshot_index"), followers[1].raftStat("last_snapshot_index")) > missed+40
		})
		leader.start()
		eventually(t, "it has installed a snapshot", func() bool { return leader.raftStat("last_snapshot_index") > missed+40 })
	}
	_, followers := dc.leader(servers...)
	followers[0].stop()
	followers[0].start()
	load.await(50)
	load.stop()

	expectIdenticalReplicas(t, servers)
	if rows := servers[0].rows(); len(rows["kv"]) == 0 || len(rows["applied_requests"]) == 0 {
		t.Errorf("the workload left nothing to compare: %v", rows)
	}
	for _, q := range []store.Query{store.ServiceNames{}, store.Instances{Service: "service1"}, store.ListKeys{Prefix: "dir1"}} {
		want, err := client.agent().Read(t.Context(), "", q, agent.ReadOptions{})
		must(t, err)
		for _, s := range servers {
			if got, err := s.agent().Read(t.Context(), "", q, stale); err != nil || got.Index != want.Index {
				t.Errorf("%s answers %T with %+v (%v), want index %d", s.cfg.Node.Name, q, got.Answer, err, want.Index)
			}
		}
	}
}

// Each writer creates keys with cas=0, which would report false if a retry were applied again.
func TestRollingRestartLosesNothing(t *testing.T) {
	dc := newDatacenter(t, func(c *config.Config) { c.Cluster.RebalanceInterval = 300 * time.Millisecond })
	servers, client := dc.servers(5), dc.client("c1")
	session := client.lock("job")
	monitor := client.park(store.GetKey{Key: "job"}, agent.ReadOptions{Consistency: agent.ConsistentRead, Wait: time.Hour})
	var next atomic.Int64
	load := startLoad(t, 3, func(ctx context.Context, _ int) bool {
		created, err := agent.Apply(ctx, client.agent(), "", store.KVOp{Verb: store.VerbCAS, Key: fmt.Sprint("load/", next.Add(1))})
		if !created {
			t.Errorf("a write was refused or applied twice: %v", err)
		}
		return created
	})
	for _, s := range servers {
		load.await(20)
		s.stop()
		load.await(20)
		s.start()
		dc.leader(servers...)
	}
	leader, _ := dc.leader(servers...)
	leader.crash()
	load.await(20)
	load.stop()

	if keys, _ := ask(client, store.ListKeys{Prefix: "load/"}); int64(len(keys)) != load.done.Load() {
		t.Errorf("%d writes were acknowledged, and %d are there", load.done.Load(), len(keys))
	}
	client.expectHolder("job", session)
	select {
	case ended := <-monitor:
		t.Errorf("the lock's monitor returned: %v", ended.err)
	default:
	}
}

func TestStandaloneBecomesTheFirstServer(t *testing.T) {
	dc := newDatacenter(t)
	first := dc.add("s1", config.Standalone)
	first.put("kept", "yes")
	first.register("web")
	session := first.lock("job")
	_, index := ask(first, store.GetKey{Key: "kept"})
	first.stop()

	first.cfg.Mode = config.Server
	expectRefusal(t, first.tryStart(), "-bootstrap")
	first.cfg.Cluster.Bootstrap = true
	first.start()
	second := dc.add("s2", config.Server)
	second.awaitMember("s2", store.Passing)
	expectIdenticalReplicas(t, []*node{first, second})
	if _, now := ask(second, store.GetKey{Key: "kept"}); second.get("kept") != "yes" || now != index || second.passing("web") != 1 {
		t.Errorf("the data is not intact: %v", second.rows())
	}
	first.expectHolder("job", session)

	first.stop()
	first.cfg.Mode = config.Standalone
	expectRefusal(t, first.tryStart(), "belongs to a server")
}

func expectRefusal(t *testing.T, err error, naming string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), naming) {
		t.Fatalf("got %v, want a refusal that names %q", err, naming)
	}
}

// withFlippedBit damages what the archive holds. A flip in the packed bytes may unpack to no change.
func withFlippedBit(t *testing.T, archive []byte) []byte {
	r, err := gzip.NewReader(bytes.NewReader(archive))
	must(t, err)
	content, err := io.ReadAll(r)
	must(t, err)
	content[len(content)/2] ^= 1
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(content)
	must(t, errors.Join(err, w.Close()))
	return packed.Bytes()
}

func TestRestore(t *testing.T) {
	dc := newDatacenter(t)
	servers, client := dc.servers(3), dc.client("c1")
	client.put("key", "saved")
	session := client.lock("job")
	archive, err := client.snapshot(agent.ReadOptions{})
	must(t, err)
	client.put("key", "later")
	client.put("extra", "later")

	for _, damaged := range [][]byte{nil, archive[:len(archive)/2], archive[:len(archive)-1], withFlippedBit(t, archive)} {
		if err := client.agent().RestoreSnapshot(t.Context(), "", bytes.NewReader(damaged)); store.CodeOf(err) != store.Invalid {
			t.Errorf("restoring %d damaged bytes: %v", len(damaged), err)
		}
	}
	if got := client.get("key"); got != "later" {
		t.Fatalf("a damaged snapshot changed the key to %q", got)
	}

	_, before := ask(client, store.ListKeys{})
	watcher := client.park(store.GetKey{Key: "key"}, agent.ReadOptions{})
	must(t, client.agent().RestoreSnapshot(t.Context(), "", bytes.NewReader(archive)))
	if woken := <-watcher; woken.err != nil || woken.Index <= before || string(woken.Value.(*store.KVEntry).Value) != "saved" {
		t.Errorf("the watcher got %+v (%v), want the saved value past index %d", woken.Answer, woken.err, before)
	}
	if got := client.get("extra"); got != "" {
		t.Errorf("a later key is still there: %q", got)
	}
	client.expectHolder("job", session)
	servers[0].stop()
	servers[0].start()
	expectIdenticalReplicas(t, servers)
}

func TestRestoreWithoutALog(t *testing.T) {
	for _, mode := range []config.Mode{config.Standalone, config.Dev} {
		t.Run(string(mode), func(t *testing.T) {
			n := newDatacenter(t).add("s1", mode, bootstrap, func(c *config.Config) { c.DB, c.DataDir = "", "" })
			n.put("key", "saved")
			archive, err := n.snapshot(agent.ReadOptions{})
			must(t, err)
			n.put("key", "later")
			n.register("web")
			_, before := ask(n, store.GetKey{Key: "key"})
			must(t, n.agent().RestoreSnapshot(t.Context(), "", bytes.NewReader(archive)))
			if entry, index := ask(n, store.GetKey{Key: "key"}); string(entry.Value) != "saved" || index <= before {
				t.Errorf("got %q at index %d, want the saved value past %d", entry.Value, index, before)
			}
			eventually(t, "the agent's own service is back", func() bool { return n.passing("web") == 1 })
		})
	}
}

func TestDatabaseIsRebuiltFromSnapshotAndLog(t *testing.T) {
	server := newDatacenter(t, shortLog, fixedID).servers(1)[0]
	for i := 0; server.raftStat("last_snapshot_index") == 0; i++ {
		server.put("count", strconv.Itoa(i))
	}
	server.put("tail", "yes")
	want := server.get("count")
	server.stop()
	must(t, os.Remove(server.cfg.DB))
	server.start()
	if count, tail := server.get("count"), server.get("tail"); count != want || tail != "yes" {
		t.Errorf("got %q and %q, want %q and yes", count, tail, want)
	}
}

func TestRecoveryFromPeersFile(t *testing.T) {
	dc := newDatacenter(t)
	survivor, others := dc.leader(dc.servers(3)...)
	survivor.put("kept", "yes")
	eventually(t, "it has applied the write", func() bool { return len(survivor.rows()["kv"]) == 1 })
	id := survivor.agent().Config().Node.ID
	for _, s := range append(others, survivor) {
		s.stop()
	}
	path := filepath.Join(survivor.cfg.DataDir, "raft", "peers.json")
	must(t, os.WriteFile(path, []byte("[{"), 0o600))
	expectRefusal(t, survivor.tryStart(), "peers.json")

	must(t, os.WriteFile(path, fmt.Appendf(nil, `[{"id": %q, "address": %q}]`, id, survivor.cable.address()), 0o600))
	survivor.start()
	survivor.put("new", "yes")
	if got := survivor.get("kept"); got != "yes" {
		t.Errorf("kept = %q", got)
	}
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("peers.json is still there: %v", err)
	}
}

func TestWritesResumeAfterAnOutsideLock(t *testing.T) {
	server := newDatacenter(t).servers(1)[0]
	server.put("key", "before")
	server.awaitSync()
	db, err := sql.Open("sqlite", "file:"+server.cfg.DB+"?_txlock=immediate&_pragma=busy_timeout(60000)")
	must(t, err)
	defer db.Close()
	outside, err := db.BeginTx(t.Context(), nil)
	must(t, err)

	_, err = agent.Apply(t.Context(), server.agent(), "", store.KVOp{Verb: store.VerbSet, Key: "key", Value: []byte("delayed")})
	expectRefusal(t, err, "cannot write at present")
	if got := server.get("key"); got != "before" {
		t.Errorf("a read during the stall got %q", got)
	}
	must(t, outside.Rollback())
	eventually(t, "writes work again", func() bool {
		return applying(store.KVOp{Verb: store.VerbSet, Key: "other"})(t.Context(), server.agent()) == nil
	})
	if got := server.get("key"); got != "delayed" {
		t.Errorf("the entry that was held up left %q", got)
	}
}
