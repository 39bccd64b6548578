package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/store"
)

// withWAN gives a server a WAN pool, in which it joins the others.
func withWAN(others ...*node) edit {
	return func(c *config.Config) {
		if c.Mode != config.Server {
			return
		}
		c.WAN, c.PrimaryDatacenter = new(c.Cluster), c.Datacenter
		c.WAN.RetryJoin = nil
		for _, other := range others {
			c.WAN.RetryJoin = append(c.WAN.RetryJoin, other.agent().Config().WAN.SerfAdvertise.String())
		}
	}
}

// in waits until the agent reaches the datacenter, and returns a context that is addressed to it.
func (n *node) in(dc *datacenter) (ctx context.Context) {
	n.dc.t.Helper()
	eventually(n.dc.t, n.cfg.Node.Name+" reaches "+dc.name, func() bool {
		var err error
		if ctx, err = n.agent().In(n.dc.t.Context(), dc.name); err != nil {
			return false
		}
		leader, _ := n.agent().Leader(ctx)
		return leader != ""
	})
	return ctx
}

func TestRequestsCrossToAnotherDatacenter(t *testing.T) {
	near := newDatacenter(t, withWAN())
	servers := near.servers(3)
	leader, followers := near.leader(servers...)
	client := near.client("c1")
	// One server is named, and the others follow it into the pool.
	far := near.another(withWAN(servers[0]))
	farServer := far.servers(1)[0]

	for _, n := range []*node{leader, followers[0], client} {
		ctx, key := n.in(far), "from-"+n.cfg.Node.Name
		_, err := agent.Apply(ctx, n.agent(), "", store.KVOp{Verb: store.VerbSet, Key: key, Value: []byte("1")})
		must(t, err)
		if farServer.get(key) != "1" || n.get(key) != "" {
			t.Errorf("%s is not in the far datacenter alone", key)
		}
		for _, mode := range []agent.ReadOptions{{}, {Consistency: agent.StaleRead}, {Consistency: agent.ConsistentRead}, {Cached: true}} {
			// The local answer to the same query must not be taken for the far one.
			_, err := n.agent().Read(t.Context(), "", store.GetKey{Key: key}, mode)
			must(t, err)
			reply, err := n.agent().Read(ctx, "", store.GetKey{Key: key}, mode)
			must(t, err)
			if reply.Value.(*store.KVEntry) == nil {
				t.Errorf("%s does not read its key with %+v", n.cfg.Node.Name, mode)
			}
		}
		if peers, err := n.agent().Peers(ctx); !slices.Equal(peers, []string{farServer.cable.address().String()}) {
			t.Errorf("the far peers are %v (%v)", peers, err)
		}
		var archive bytes.Buffer
		must(t, n.agent().SaveSnapshot(ctx, "", agent.ReadOptions{}, func(uint64) io.Writer { return &archive }))
		farServer.put(key, "2")
		n.put("local", key)
		must(t, n.agent().RestoreSnapshot(ctx, "", &archive))
		if farServer.get(key) != "1" || n.get("local") != key {
			t.Errorf("a restore through %s did not go to the far datacenter alone", n.cfg.Node.Name)
		}
	}
	if _, err := client.agent().In(t.Context(), "nowhere"); err == nil || !strings.Contains(err.Error(), "No path to datacenter") {
		t.Errorf("an unknown datacenter gives %v", err)
	}
}

func TestWatchersOfARemoteQueryShareOneSubscription(t *testing.T) {
	near := newDatacenter(t, withWAN(), func(c *config.Config) { c.Cluster.RPCHoldTimeout = 4 * time.Second })
	servers := near.servers(3)
	watchers := append(servers, near.client("c1"), near.client("c2"))
	far := near.another(withWAN(servers[0]))
	farServer := far.servers(1)[0]
	farServer.put("k", "old")
	for _, n := range watchers {
		n.in(far)
	}

	// A change is sent once to each subscription, so its bytes on the link count them.
	const size = 100 << 10
	seen := make(chan string, 100)
	for _, n := range watchers {
		ctx := n.in(far)
		for range 3 {
			background(t, func(running context.Context) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				defer context.AfterFunc(running, cancel)()
				for reply, err := range n.agent().Watch(ctx, "", store.GetKey{Key: "k"}, agent.WatchOptions{}) {
					if err == nil {
						seen <- string(reply.Value.(*store.KVEntry).Value)
					}
				}
			})
		}
	}
	awaitAll := func(value string) {
		for count := 0; count < 3*len(watchers); {
			select {
			case got := <-seen:
				if got == value {
					count++
				}
			case <-time.After(timeout):
				t.Fatal("a watcher missed a change")
			}
		}
	}
	awaitAll("old")
	// A watcher that has not begun to wait yet fetches the value itself, so the first rounds may cost more.
	round := byte('a')
	eventually(t, "a change crosses the link once", func() bool {
		round = 'a' + (round-'a'+1)%26
		before, value := farServer.cable.sent.Load(), strings.Repeat(string(round), size)
		farServer.put("k", value)
		awaitAll(value)
		return farServer.cable.sent.Load()-before < 2*size // as base64, one copy is 4/3 of that
	})
}

func TestADeadDatacenterFailsRequestsAndComesBack(t *testing.T) {
	near := newDatacenter(t, withWAN(), func(c *config.Config) { c.Cluster.RPCHoldTimeout = 2 * time.Second })
	server := near.servers(1)[0]
	client := near.client("c1")
	far := near.another(withWAN(server))
	farServer := far.servers(1)[0]
	farServer.put("k", "old")
	ctx := client.in(far)
	_, index := ask(farServer, store.GetKey{Key: "k"})
	parked := make(chan outcome, 1)
	background(t, func(context.Context) {
		reply, err := client.agent().Read(ctx, "", store.GetKey{Key: "k"}, agent.ReadOptions{MinIndex: index, Wait: timeout})
		parked <- outcome{reply, err}
	})

	far.cut(true)
	eventually(t, "a write to the dead datacenter names it", func() bool {
		_, err := agent.Apply(ctx, client.agent(), "", store.KVOp{Verb: store.VerbSet, Key: "lost"})
		refusal, _ := errors.AsType[*store.Error](err)
		return refusal != nil && strings.Contains(err.Error(), "no server currently reachable: "+far.name)
	})
	client.put("local", "1")

	farServer.put("k", "new")
	far.cut(false)
	if got := <-parked; got.err != nil || string(got.Value.(*store.KVEntry).Value) != "new" {
		t.Errorf("the blocking read that outlasted the cut gave %+v (%v)", got.Answer, got.err)
	}
}

func TestAServerStartsWithoutItsWANPortUnlessItNeedsIt(t *testing.T) {
	dc := newDatacenter(t, withWAN())
	taken := dc.servers(1)[0].agent().Config().WAN.SerfBind
	other := dc.another(withWAN(), func(c *config.Config) { c.WAN.SerfBind, c.WAN.SerfAdvertise = taken, taken })
	server := other.servers(1)[0]
	server.put("k", "v")
	if !strings.Contains(other.log.text(), "without the WAN pool") {
		t.Error("there is no warning")
	}
	server.stop()
	server.cfg.WAN.RetryJoin = []string{taken.String()}
	server.cfg.Cluster.SerfBind, server.cfg.Cluster.SerfAdvertise = anyPort, anyPort // its old one may have been taken too
	if err := server.startOnce(); err == nil || !strings.Contains(err.Error(), "WAN pool") {
		t.Errorf("a server that is to federate starts with %v", err)
	}
}

var putEntry = store.PutConfigEntry{Entry: store.ConfigEntry{Kind: "service-defaults", Name: "web"}}

func following(primary string) edit { return func(c *config.Config) { c.PrimaryDatacenter = primary } }

// The same happens under a leader of the first release, which knows no primary.
func TestALeaderThatFollowsNoPrimaryGetsNoneOfItsWrites(t *testing.T) {
	dc := newDatacenter(t, withWAN())
	leader := dc.servers(1)[0]
	secondary := dc.add("s2", config.Server, following("far"))
	const words = `does not follow the primary datacenter "far"`
	eventually(t, "the diagnosis names the leader", func() bool {
		diagnosis, _ := secondary.agent().Diagnose(t.Context(), "", agent.DiagnoseOptions{})
		return strings.Contains(fmt.Sprint(diagnosis.Findings), words)
	})
	if _, err := agent.Apply(t.Context(), secondary.agent(), "", putEntry); err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("a write that belongs to the primary gives %v", err)
	}
	secondary.put("k", "v")
	if leader.get("k") != "v" {
		t.Error("the datacenter's own write is missing")
	}
}

func TestAWriteForAnAbsentPrimaryIsNotTakenForAnElection(t *testing.T) {
	dc := newDatacenter(t, withWAN(), following("far"), func(c *config.Config) { c.Cluster.RPCHoldTimeout = time.Second })
	server := dc.servers(1)[0]
	for _, n := range []*node{server, dc.client("c1")} {
		eventually(t, n.cfg.Node.Name+" refuses with a code that is not retried", func() bool {
			_, err := agent.Apply(t.Context(), n.agent(), "", putEntry)
			return store.CodeOf(err) == store.Rejected && strings.Contains(err.Error(), `primary datacenter "far"`)
		})
	}
}
