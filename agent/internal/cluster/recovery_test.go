package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/store"
)

// lose removes the files that match the patterns from the data directory.
func (n *node) lose(patterns ...string) {
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(n.cfg.DataDir, pattern))
		must(n.dc.t, err)
		if len(paths) == 0 {
			n.dc.t.Fatalf("there is no %s to lose", pattern)
		}
		for _, path := range paths {
			must(n.dc.t, os.RemoveAll(path))
		}
	}
}

// logged counts the lines of the node's log that contain a text.
func (n *node) logged(text string) (count int) {
	n.dc.log.Lock()
	defer n.dc.log.Unlock()
	for line := range strings.Lines(n.dc.log.String()) {
		if strings.HasPrefix(line, n.cfg.Node.Name+": ") && strings.Contains(line, text) {
			count++
		}
	}
	return count
}

// compactLog writes until the server has taken a snapshot and dropped the start of its log.
func (n *node) compactLog() {
	for i := 0; n.raftStat("last_snapshot_index") == 0 || n.logged("snapshot complete") == 0; i++ {
		n.put("count", strconv.Itoa(i))
	}
}

// listedServers starts a cluster, and waits until each server's own catalog lists them all. One
// that loses its log before then knows of nobody to catch up from.
func (dc *datacenter) listedServers(count int) []*node {
	dc.t.Helper()
	servers := dc.servers(count)
	for _, s := range servers {
		s.awaitMember(s.cfg.Node.Name, store.Passing)
	}
	expectIdenticalReplicas(dc.t, servers)
	return servers
}

func (n *node) id() string { return n.agent().Config().Node.ID }

func TestAFollowerThatLostFilesRejoins(t *testing.T) {
	for name, c := range map[string]struct {
		lost                 []string
		snapshots, bootstrap bool
	}{
		"the log":                 {lost: []string{"raft/log.db*"}, bootstrap: true},
		"the log, with snapshots": {lost: []string{"raft/log.db*"}, snapshots: true},
		"the snapshots":           {lost: []string{"raft/snapshots"}, snapshots: true},
		"the raft folder":         {lost: []string{"raft"}, snapshots: true, bootstrap: true},
		"the database":            {lost: []string{"state.db*"}, snapshots: true},
		"database and snapshots":  {lost: []string{"state.db*", "raft/snapshots"}, snapshots: true},
		"everything":              {lost: []string{"*"}, bootstrap: true},
	} {
		t.Run(name, func(t *testing.T) {
			dc := newDatacenter(t)
			if c.snapshots {
				dc.edits = []edit{shortLog}
			}
			servers := dc.listedServers(3)
			leader, followers := dc.leader(servers...)
			victim := followers[0]
			leader.put("before", "yes")
			if c.snapshots {
				victim.compactLog()
			}
			expectIdenticalReplicas(t, servers)
			id := victim.id()
			victim.stop()
			victim.lose(c.lost...)
			leader.put("meanwhile", "yes")

			if name == "everything" {
				victim.cfg.Node.ID = id
			}
			if c.bootstrap {
				victim.cfg.Cluster.Bootstrap, victim.cfg.Cluster.BootstrapExpect = true, 0
			}
			victim.cfg.Cluster.RetryJoin = []string{leader.cfg.Cluster.SerfAdvertise.String()}
			victim.start()
			victim.put("after", "yes")
			expectIdenticalReplicas(t, servers)
			if victim.id() != id {
				t.Errorf("its ID changed from %s to %s", id, victim.id())
			}

			// It takes the lead only once it votes again.
			eventually(t, "it can lead", func() bool {
				if current, _ := dc.leader(servers...); current != victim {
					_ = current.agent().TransferLeader(t.Context(), "", id)
					return false
				}
				return true
			})
			if victim.get("before") != "yes" || victim.get("meanwhile") != "yes" || victim.get("after") != "yes" {
				t.Errorf("writes are missing: %v", victim.rows()["kv"])
			}
		})
	}
}

func TestALostLogDoesNotElectAServerThatIsBehind(t *testing.T) {
	for name, lost := range map[string]string{"the log": "raft/log.db*", "everything": "*"} {
		t.Run(name, func(t *testing.T) {
			dc := newDatacenter(t)
			servers := dc.listedServers(3)
			leader, followers := dc.leader(servers...)
			victim, behind := followers[0], followers[1]
			behind.stop()
			leader.put("acknowledged", "yes")
			victim.cfg.Node.ID = victim.id()
			leader.crash()
			victim.stop()
			victim.lose(lost)

			victim.start()
			victim.stop() // it must remember that it has forgotten
			victim.start()
			const failed = "Election timeout reached"
			before := behind.logged(failed)
			behind.start()
			eventually(t, "an election has ended", func() bool { return behind.logged(failed) > before || behind.agent().KnownLeader() })
			if behind.agent().KnownLeader() {
				t.Fatal("a leader was elected without the only server that has the write")
			}

			leader.start()
			dc.leader(servers...)
			if behind.get("acknowledged") != "yes" {
				t.Error("the write is lost")
			}
			expectIdenticalReplicas(t, servers)
		})
	}
}

// The other server cannot be elected without this one's vote, so there is no leader to catch up from.
func TestOneOfTwoServersLosesItsLog(t *testing.T) {
	dc := newDatacenter(t)
	servers := dc.listedServers(2)
	servers[0].put("kept", "yes")
	expectIdenticalReplicas(t, servers)
	servers[0].crash()
	servers[1].stop()
	servers[1].lose("raft")
	servers[0].start()
	servers[1].start()
	if got := servers[1].get("kept"); got != "yes" {
		t.Errorf("kept = %q", got)
	}
}

func TestACatalogFromAnotherLogIsRebuilt(t *testing.T) {
	dc := newDatacenter(t)
	servers := dc.listedServers(3)
	_, followers := dc.leader(servers...)
	victim := followers[0]
	victim.stop()
	victim.lose("raft/log.db*")
	db, err := store.Open(t.Context(), store.Options{Path: victim.cfg.DB})
	must(t, err)
	_, err = db.Apply(t.Context(), store.KVOp{Verb: store.VerbSet, Key: "foreign"})
	must(t, err)
	must(t, db.Close())
	victim.start()
	expectIdenticalReplicas(t, servers)
}

func TestASoleServerThatLostItsLogIsToldHowToRecover(t *testing.T) {
	for _, lost := range []string{"raft/log.db*", "raft/snapshots", "raft"} {
		t.Run(lost, func(t *testing.T) {
			dc := newDatacenter(t, shortLog)
			server := dc.servers(1)[0]
			server.compactLog()
			server.put("last", "yes")
			server.stop()
			server.lose(lost)

			err := server.tryStart()
			expectRefusal(t, err, "peers.json")
			advice := regexp.MustCompile(`write (\[.*\]) to (\S+) and`).FindStringSubmatch(err.Error())
			must(t, os.WriteFile(advice[2], []byte(advice[1]), 0o600))
			server.start()
			server.put("new", "yes")
			server.stop()
			server.start()
			if server.get("last") != "yes" || server.get("new") != "yes" {
				t.Errorf("writes are missing: %v", server.rows()["kv"])
			}
			second := dc.add("s2", config.Server)
			second.awaitMember("s2", store.Passing)
			expectIdenticalReplicas(t, []*node{server, second})
		})
	}
}

// peer returns the running server as peers.json lists it.
func (n *node) peer() string {
	return fmt.Sprintf(`{"id": %q, "address": %q}`, n.id(), n.cable.address())
}

func (n *node) writePeers(peers ...string) {
	must(n.dc.t, os.WriteFile(filepath.Join(n.cfg.DataDir, "raft", "peers.json"), []byte("["+strings.Join(peers, ",")+"]"), 0o600))
}

func TestAServerWithoutItsLogRecoversOnlyAlone(t *testing.T) {
	dc := newDatacenter(t)
	servers := dc.listedServers(3)
	leader, followers := dc.leader(servers...)
	self, stale := leader.peer(), followers[0].peer()
	followers[0].stop()
	leader.put("acknowledged", "yes")
	leader.crash()
	followers[1].stop()
	leader.lose("raft/log.db*")

	leader.writePeers(self, stale)
	expectRefusal(t, leader.tryStart(), "This server's applied index is")
	leader.writePeers(self)
	leader.start()
	if leader.get("acknowledged") != "yes" {
		t.Error("the write is lost")
	}
}

func TestASoleServerIsToldThatItsDataIsGone(t *testing.T) {
	server := newDatacenter(t, shortLog).servers(1)[0]
	server.compactLog()
	self := server.peer()
	server.stop()
	server.lose("state.db*", "raft/snapshots")
	server.writePeers(self)
	expectRefusal(t, server.tryStart(), "the data is gone")

	server.lose("raft/peers.json")
	server.start()
	if server.logged("the data is gone") == 0 || server.agent().KnownLeader() {
		t.Error("it must wait for a leader, and say what to do if there is none")
	}
	server.stop()
	server.writePeers(self)
	expectRefusal(t, server.tryStart(), "the data is gone")
}

func TestFoundingWithSilentJoinAddressesWarns(t *testing.T) {
	dc := newDatacenter(t)
	const warning = "no server at the join addresses has answered"
	first := dc.servers(1)[0]
	first.stop()
	second := dc.add("s2", config.Server, bootstrap)
	second.put("founded", "yes")
	if first.logged(warning) != 0 || second.logged(warning) != 1 {
		t.Errorf("%d warnings without a join address, and %d with one", first.logged(warning), second.logged(warning))
	}
}

func TestARestoredCatalogFoundsNoCluster(t *testing.T) {
	server := newDatacenter(t).servers(1)[0]
	server.awaitSync()
	archive, err := server.snapshot(agent.ReadOptions{})
	must(t, err)
	must(t, server.agent().RestoreSnapshot(t.Context(), "", strings.NewReader(string(archive))))
	server.stop()
	server.lose("raft")
	expectRefusal(t, server.tryStart(), "lost Raft's log")
}

func TestASoleServerOutlastsItsDatabase(t *testing.T) {
	server := newDatacenter(t).servers(1)[0]
	id := server.id()
	server.stop()
	older, err := os.ReadFile(server.cfg.DB)
	must(t, err)
	server.start()
	server.put("kept", "yes")

	for name, replace := range map[string]func(){
		"no database":   func() {},
		"an older copy": func() { must(t, os.WriteFile(server.cfg.DB, older, 0o600)) },
	} {
		server.stop()
		server.lose("state.db*")
		replace()
		server.start()
		if got := server.get("kept"); got != "yes" || server.id() != id {
			t.Errorf("with %s, kept = %q and the ID is %s, not %s", name, got, server.id(), id)
		}
	}

	server.stop()
	server.lose("state.db*", "raft/node-id")
	expectRefusal(t, server.tryStart(), fmt.Sprintf("set node_id to %q", id))
	server.cfg.Node.ID = id
	server.start()
	if got := server.get("kept"); got != "yes" {
		t.Errorf("with its ID configured, kept = %q", got)
	}
}

func TestAFollowerCatchesUpOnLargeEntries(t *testing.T) {
	dc := newDatacenter(t)
	servers := dc.servers(3)
	leader, followers := dc.leader(servers...)
	followers[0].stop()
	value := strings.Repeat("v", 500<<10)
	for i := range 8 {
		leader.put("large", fmt.Sprint(i, value))
		leader.put("small", strconv.Itoa(i))
	}
	followers[0].start()
	expectIdenticalReplicas(t, servers)
}
