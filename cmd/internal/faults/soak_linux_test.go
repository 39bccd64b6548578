package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

var soakLength = flag.Duration("soak", 0, "how long to soak a cluster; what is bounded takes some 10 minutes to fill")

const (
	soakPhases = 6
	// rest ends each phase. It outlasts idle subscriptions, which linger first on a client and then on its server.
	rest = 40 * time.Second
)

// A gauge is something that must end flat: within a tenth, plus its slack, of its peak in the first half.
type gauge struct {
	name  string
	slack int64
	read  func(*node, context.Context) (int64, error)
}

var gauges = []gauge{
	{"goroutines", 5, func(n *node, ctx context.Context) (int64, error) { return n.metric(ctx, "num_goroutines") }},
	{"descriptors", 4, (*node).descriptors},
	{"live heap, KiB", 1024, (*node).liveHeap},
	{"resident, KiB", 2048, (*node).resident},
	{"files, KiB", 512, (*node).restingFilesSize},
}

func TestSoak(t *testing.T) {
	if *soakLength == 0 {
		t.Skip("run by make soak")
	}
	must(t, lacking())
	busy := *soakLength/soakPhases - rest
	if busy <= 0 {
		t.Fatalf("a soak of %v leaves no time for load, as it rests for %v", *soakLength, soakPhases*rest)
	}
	nodes := newCluster(t, 3, 2, fmt.Sprintf(`
		ports { grpc = %d }
		enable_debug = true
		check_update_interval = "5s"
		history { max_rows = 500 }
		telemetry { disable_hostname = true }`, grpcPort))
	startCluster(nodes, 3)
	c := newChurn(t, nodes)

	samples := map[string][]int64{}
	for phase := range soakPhases {
		c.run(busy)
		time.Sleep(rest)
		for _, n := range nodes {
			n.checkProxiesAreGone()
		}
		for _, g := range gauges {
			var line []int64
			for _, n := range nodes {
				value, err := g.read(n, t.Context())
				must(t, err)
				line, samples[n.name+g.name] = append(line, value), append(samples[n.name+g.name], value)
			}
			t.Logf("phase %d: %-15s %6d", phase+1, g.name, line)
		}
	}
	for _, g := range gauges {
		for _, n := range nodes {
			series := samples[n.name+g.name]
			if peak := slices.Max(series[:soakPhases/2]); series[soakPhases-1] > peak+peak/10+g.slack {
				t.Errorf("%s of %s did not end flat: %d", g.name, n.name, series)
			}
		}
	}
	for _, a := range c.activities {
		t.Logf("%s: %d rounds, %d that failed", a.name, a.done.Load(), a.failed.Load())
		if a.done.Load() <= 100*a.failed.Load() {
			t.Errorf("too few rounds of %s succeeded", a.name)
		}
	}
	if c.probes.Load() == 0 {
		t.Error("no check was probed")
	}
}

// A churn is the soak's load. The names of plain services never come back, so that whatever is kept by name piles up.
type churn struct {
	t          *testing.T
	nodes      []*node
	activities []*activity
	// target is what the checks probe. Its answer always changes, and its status often.
	target string
	probes atomic.Int64
}

// An activity is played in rounds, on every node.
type activity struct {
	name string
	pace time.Duration
	play func(ctx context.Context, n *node, round int) error
	// rounds has the next round of each node.
	rounds []int

	done, failed atomic.Int64
}

func newChurn(t *testing.T, nodes []*node) *churn {
	c := &churn{t: t, nodes: nodes}
	c.activities = []*activity{
		{name: "services", pace: 500 * time.Millisecond, play: c.playServices, rounds: make([]int, len(nodes))},
		{name: "proxies", pace: time.Second, play: playProxies, rounds: make([]int, len(nodes))},
	}
	noisy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if rand.IntN(10) == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, "probe ", c.probes.Add(1))
	}))
	t.Cleanup(noisy.Close)
	c.target = noisy.URL
	return c
}

// run keeps a steady pace, since files grow to fit the highest rate that they have seen.
func (c *churn) run(length time.Duration) {
	end := time.Now().Add(length)
	var workers sync.WaitGroup
	for _, a := range c.activities {
		for i, n := range c.nodes {
			workers.Go(func() {
				for pace := time.Tick(a.pace); (<-pace).Before(end); a.rounds[i]++ {
					ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
					if err := a.play(ctx, n, a.rounds[i]); err == nil {
						a.done.Add(1)
					} else {
						a.failed.Add(1)
						c.t.Logf("%s: %v", n.name, err)
					}
					cancel()
				}
			})
		}
	}
	workers.Wait()
}

// playServices is one round: a service comes, is registered again and changed, and an older one goes.
func (c *churn) playServices(ctx context.Context, n *node, round int) error {
	const lifetime = 4
	name := func(round int) string { return fmt.Sprint(n.name, "-", round) }
	service := func(round int, tags ...string) object {
		return object{
			"Name": name(round), "Port": 80, "Tags": tags, "Connect": object{"SidecarService": object{}},
			"Checks": []object{{"HTTP": c.target, "Interval": "1s"}, {"CheckID": name(round), "TTL": "1s"}},
		}
	}
	// The watchers hang up at the end of the round, unless a change has woken them.
	watching, hangUp := context.WithTimeout(ctx, 100*time.Millisecond)
	defer hangUp()
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for _, path := range []string{"/v1/health/service/" + name(round) + "?", "/v1/health/service/never-" + name(round) + "?cached&", "/v1/kv/" + name(round) + "?stale&"} {
		watchers.Go(func() { n.get(watching, path+"index=1", nil) }) //nolint:errcheck // most are cut off
	}
	err := errors.Join(
		n.register(ctx, service(round)),
		n.register(ctx, service(round)),
		n.register(ctx, service(max(round-1, 0), "changed")),
		n.put(ctx, "/v1/agent/check/pass/"+name(round)+"?note="+name(round), "", nil),
		n.put(ctx, "/v1/kv/"+n.name, name(round), nil),
	)
	if round >= lifetime {
		err = errors.Join(err, n.put(ctx, "/v1/agent/service/deregister/"+name(round-lifetime), "", nil))
	}
	return err
}

func (n *node) metric(ctx context.Context, name string) (int64, error) {
	var metrics struct {
		Gauges []struct {
			Name  string
			Value float64
		}
	}
	err := n.get(ctx, "/v1/agent/metrics", &metrics)
	for _, g := range metrics.Gauges {
		if g.Name == "consul.runtime."+name {
			return int64(g.Value), nil
		}
	}
	return 0, errors.Join(fmt.Errorf("%s reports no %s", n.name, name), err)
}

func (n *node) liveHeap(ctx context.Context) (int64, error) {
	if err := n.get(ctx, "/debug/pprof/heap?gc=1", nil); err != nil {
		return 0, err
	}
	size, err := n.metric(ctx, "alloc_bytes")
	return size >> 10, err
}

func (n *node) descriptors(context.Context) (int64, error) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", n.process.Pid))
	return int64(len(open)), err
}

func (n *node) resident(ctx context.Context) (int64, error) {
	memory, err := (&process.Process{Pid: int32(n.process.Pid)}).MemoryInfoWithContext(ctx)
	if err != nil {
		return 0, err
	}
	return int64(memory.RSS >> 10), nil
}

// restingFilesSize is the least of three readings, as one may count the copies of a snapshot that is being taken.
func (n *node) restingFilesSize(context.Context) (int64, error) {
	least := int64(math.MaxInt64)
	for range 3 {
		time.Sleep(500 * time.Millisecond)
		size, err := n.filesSize()
		if err != nil {
			return 0, err
		}
		least = min(least, size)
	}
	return least, nil
}

func (n *node) filesSize() (size int64, err error) {
	err = filepath.Walk(n.dir, func(_ string, file fs.FileInfo, err error) error {
		if err == nil {
			size += file.Size()
		} else if !errors.Is(err, fs.ErrNotExist) { // snapshots come and go
			return err
		}
		return nil
	})
	return size >> 10, err
}
