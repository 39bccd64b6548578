package cluster_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/store"
)

func TestMain(m *testing.M) {
	// Memberlist lets its last probe run out after it has been shut down.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"))
}

// timeout is how long anything may take on a busy machine. No test waits it out.
const timeout = time.Minute

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

// A datacenter is agents in this process, each with a database file and ports on loopback.
type datacenter struct {
	t *testing.T
	// name is unique. An agent that retries a stopped one's address must not get into the cluster of
	// another test, which may have been given that port since.
	name  string
	edits []edit
	nodes []*node
	log   lockedBuffer
}

type edit = func(*config.Config)

// A node keeps its configuration, files and addresses across restarts.
type node struct {
	dc      *datacenter
	cfg     *config.Config
	cable   *cable
	running atomic.Pointer[agent.Agent]
}

var datacenters atomic.Int32

func newDatacenter(t *testing.T, edits ...edit) *datacenter {
	t.Parallel()
	return makeDatacenter(t, edits)
}

// another returns a second datacenter for the same test.
func (dc *datacenter) another(edits ...edit) *datacenter { return makeDatacenter(dc.t, edits) }

func makeDatacenter(t *testing.T, edits []edit) *datacenter {
	dc := &datacenter{t: t, name: fmt.Sprint("dc", datacenters.Add(1)), edits: edits}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(dc.log.String())
		}
	})
	return dc
}

// quickGossip notices a failure within a second, at the price of some false alarms.
func quickGossip(c *config.Config) {
	g := &c.Cluster.Gossip
	g.ProbeInterval, g.ProbeTimeout, g.SuspicionMult = 200*time.Millisecond, 100*time.Millisecond, 3
}

func bootstrap(c *config.Config) { c.Cluster.Bootstrap = true }

// add starts an agent that joins those before it.
func (dc *datacenter) add(name string, mode config.Mode, edits ...edit) *node {
	dc.t.Helper()
	cfg := config.Default()
	cfg.Mode, cfg.Node.Name, cfg.DNS.Addrs, cfg.Connect.Enabled = mode, name, nil, false
	cfg.Datacenter, cfg.DataDir = dc.name, dc.t.TempDir()
	cfg.DB = filepath.Join(cfg.DataDir, "state.db")
	n := &node{dc: dc, cfg: cfg, cable: newCable(dc.t)}
	c := &cfg.Cluster
	c.SerfBind, c.SerfAdvertise, c.ServerBind, c.ServerAdvertise = anyPort, anyPort, anyPort, n.cable.address()
	c.Raft.Multiplier, c.Gossip.Interval, c.RetryInterval, c.RPCHoldTimeout = 3, 20*time.Millisecond, 100*time.Millisecond, timeout
	c.Autopilot.ServerStabilizationTime, c.Autopilot.CleanupDeadServers = 0, false
	for _, other := range dc.nodes {
		c.RetryJoin = append(c.RetryJoin, other.cfg.Cluster.SerfAdvertise.String())
	}
	for _, edit := range slices.Concat(dc.edits, edits) {
		edit(cfg)
	}
	dc.nodes = append(dc.nodes, n)
	dc.t.Cleanup(n.stop)
	n.start()
	return n
}

// servers starts a cluster, and waits until all its servers vote and serve.
func (dc *datacenter) servers(count int) (servers []*node) {
	dc.t.Helper()
	for i := range count {
		servers = append(servers, dc.add(fmt.Sprint("s", i+1), config.Server, func(c *config.Config) {
			c.Cluster.Bootstrap = count == 1
			if count > 1 {
				c.Cluster.BootstrapExpect = count
			}
		}))
	}
	dc.leader(servers...)
	return servers
}

func (dc *datacenter) client(name string, edits ...edit) *node {
	dc.t.Helper()
	n := dc.add(name, config.Client, edits...)
	n.awaitMember(name, store.Passing)
	return n
}

// leader waits until the servers agree on one of them, and returns that and the others.
func (dc *datacenter) leader(servers ...*node) (leader *node, followers []*node) {
	dc.t.Helper()
	eventually(dc.t, "the servers agree on a leader", func() bool {
		address, _ := servers[0].agent().Leader(dc.t.Context())
		leader, followers = nil, nil
		for _, s := range servers {
			if named, _ := s.agent().Leader(dc.t.Context()); named != address || !s.agent().KnownLeader() {
				return false
			} else if address == s.cable.address().String() {
				leader = s
			} else {
				followers = append(followers, s)
			}
		}
		return leader != nil
	})
	return leader, followers
}

func (n *node) agent() *agent.Agent { return n.running.Load() }

func (n *node) startOnce() error {
	cfg := *n.cfg
	// The agent reports only the advertised address, so the one behind the cable is chosen here.
	probe, err := net.Listen("tcp", anyPort.String())
	if err != nil {
		return err
	}
	cfg.Cluster.ServerBind = probe.Addr().(*net.TCPAddr).AddrPort()
	probe.Close()
	a, err := agent.Start(n.dc.t.Context(), &cfg, agent.Options{Console: prefixed{cfg.Node.Name, &n.dc.log}})
	if err != nil {
		return err
	}
	n.cable.plug(cfg.Cluster.ServerBind)
	n.cfg.Cluster.SerfBind, n.cfg.Cluster.SerfAdvertise = a.Config().Cluster.SerfBind, a.Config().Cluster.SerfAdvertise
	n.running.Store(a)
	return nil
}

// tryStart tries again while another test's socket has one of the ports, which were free while the
// agent was stopped. Memberlist keeps only the text of that error.
func (n *node) tryStart() (err error) {
	n.dc.t.Helper()
	eventually(n.dc.t, "the ports of "+n.cfg.Node.Name+" are free", func() bool {
		err = n.startOnce()
		return err == nil || !strings.Contains(err.Error(), syscall.EADDRINUSE.Error())
	})
	return err
}

func (n *node) start() {
	n.dc.t.Helper()
	must(n.dc.t, n.tryStart())
}

// stop ends the agent without leaving the cluster.
func (n *node) stop() {
	if a := n.running.Swap(nil); a != nil {
		if err := a.Close(); err != nil {
			n.dc.t.Errorf("%s stopped with: %v", n.cfg.Node.Name, err)
		}
		n.cable.plug(netip.AddrPort{})
	}
}

// crash stops a server while no server can be reached, so that it neither hands over nor
// finishes what it was replicating.
func (n *node) crash() {
	n.dc.cut(true)
	n.stop()
	n.dc.cut(false)
}

func (dc *datacenter) cut(cut bool) {
	for _, n := range dc.nodes {
		n.cable.setCut(cut)
	}
}

func (n *node) wipe() {
	must(n.dc.t, os.RemoveAll(n.cfg.DataDir))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls, as a cluster has no single event to wait on.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func do[R any](n *node, c store.CommandOf[R]) R {
	n.dc.t.Helper()
	result, err := agent.Apply(n.dc.t.Context(), n.agent(), "", c)
	must(n.dc.t, err)
	return result
}

func ask[R any](n *node, q store.QueryOf[R]) (R, uint64) {
	n.dc.t.Helper()
	reply, err := n.agent().Read(n.dc.t.Context(), "", q, agent.ReadOptions{})
	must(n.dc.t, err)
	return reply.Value.(R), reply.Index
}

func (n *node) put(key, value string) {
	n.dc.t.Helper()
	do(n, store.KVOp{Verb: store.VerbSet, Key: key, Value: []byte(value)})
}

func (n *node) get(key string) string {
	n.dc.t.Helper()
	if entry, _ := ask(n, store.GetKey{Key: key}); entry != nil {
		return string(entry.Value)
	}
	return ""
}

// register adds a service with a passing check.
func (n *node) register(name string) {
	n.dc.t.Helper()
	check := &store.CheckDefinition{TTL: store.Duration(time.Hour), Status: store.Passing}
	must(n.dc.t, n.agent().RegisterService(n.dc.t.Context(), "", &store.ServiceDefinition{Name: name, Check: check}, false))
}

func (n *node) passing(service string) int {
	n.dc.t.Helper()
	instances, _ := ask(n, store.Instances{Service: service})
	return countPassing(instances)
}

func countPassing(instances []store.Instance) (passing int) {
	for i := range instances {
		if instances[i].Status() == store.Passing {
			passing++
		}
	}
	return passing
}

// awaitMember waits for a node's serfHealth. The empty status waits until it has none.
func (n *node) awaitMember(name string, want store.Status) {
	n.dc.t.Helper()
	eventually(n.dc.t, fmt.Sprintf("the serfHealth of %s is %q", name, want), func() bool {
		checks, _ := ask(n, store.NodeChecks{Node: name})
		i := slices.IndexFunc(checks, func(c store.Check) bool { return c.ID == store.SerfCheckID })
		return i < 0 && want == "" || i >= 0 && checks[i].Status == want
	})
}

// awaitSync waits until the agent has compared everything with the catalog since it started.
func (n *node) awaitSync() {
	n.dc.t.Helper()
	eventually(n.dc.t, n.cfg.Node.Name+" has synced", func() bool {
		self, err := n.agent().Self(n.dc.t.Context(), "")
		return err == nil && self.Member.Tags["syncing"] == ""
	})
}

// lock takes a key with a new session that depends on no check.
func (n *node) lock(key string) (session string) {
	n.dc.t.Helper()
	session, err := n.agent().CreateSession(n.dc.t.Context(), "", store.Session{Node: n.cfg.Node.Name, Behavior: "release", TTL: "10m"})
	must(n.dc.t, err)
	if !do(n, store.KVOp{Verb: store.VerbLock, Key: key, Session: session}) {
		n.dc.t.Fatalf("could not lock %s", key)
	}
	return session
}

func (n *node) expectHolder(key, session string) {
	n.dc.t.Helper()
	if entry, _ := ask(n, store.GetKey{Key: key}); entry == nil || entry.Session != session {
		n.dc.t.Errorf("%s is %+v, want it held by %s", key, entry, session)
	}
	if renewed, err := n.agent().RenewSession(n.dc.t.Context(), "", session); renewed == nil {
		n.dc.t.Errorf("the session cannot be renewed: %v", err)
	}
}

func (n *node) snapshot(mode agent.ReadOptions) ([]byte, error) {
	var archive bytes.Buffer
	err := n.agent().SaveSnapshot(n.dc.t.Context(), "", mode, func(uint64) io.Writer { return &archive })
	return archive.Bytes(), err
}

type outcome struct {
	agent.Reply
	err error
}

// park starts a blocking read from the query's current index.
func (n *node) park(q store.Query, opts agent.ReadOptions) <-chan outcome {
	t, a := n.dc.t, n.agent()
	t.Helper()
	reply, err := a.Read(t.Context(), "", q, agent.ReadOptions{})
	must(t, err)
	opts.MinIndex = reply.Index
	if opts.Wait == 0 {
		opts.Wait = timeout
	}
	done := make(chan outcome, 1)
	background(t, func(ctx context.Context) {
		reply, err := a.Read(ctx, "", q, opts)
		done <- outcome{reply, err}
	})
	return done
}

// background runs a task until stop is called or the test ends.
func background(t *testing.T, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { task(ctx) })
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) text() string {
	b.Lock()
	defer b.Unlock()
	return b.String()
}

type prefixed struct {
	name string
	to   *lockedBuffer
}

func (p prefixed) Write(line []byte) (int, error) {
	p.to.Lock()
	defer p.to.Unlock()
	fmt.Fprintf(p.to, "%s: %s", p.name, line)
	return len(line), nil
}
