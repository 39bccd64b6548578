package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/google/go-cmp/cmp"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults to inject into a cluster")
	onlyFaults = flag.String("only", "", "inject only the faults whose names have this `text`")
	seed       = flag.Uint64("seed", 0, "the seed of the faults and the load; 0 picks one")
)

const lastValue = "last"

// needFaultRun keeps a slow test out of a plain go test. Once asked for, it fails if it cannot run.
func needFaultRun(t *testing.T, programs ...string) {
	if *faultCount == 0 {
		t.Skip("run by make faults")
	}
	must(t, lacking(programs...))
}

// seededRandoms returns a maker of generators that follow from the run's seed.
func seededRandoms(t *testing.T) func() *rand.Rand {
	if *seed == 0 {
		*seed = rand.Uint64N(1e9)
	}
	t.Logf("seed %d", *seed)
	seeds := rand.New(rand.NewPCG(*seed, 0))
	return func() *rand.Rand { return rand.New(rand.NewPCG(seeds.Uint64(), 0)) }
}

func TestClusterUnderFaults(t *testing.T) {
	needFaultRun(t, "ip", "nft")
	newRandom := seededRandoms(t)
	nodes := newCluster(t, servers, clients, `
		session_ttl_min = "1s"
		performance { rpc_hold_timeout = "2s" }`)
	w := newNetwork(t, nodes)
	startCluster(nodes, servers)
	first := nodes[0]
	first.await("register a node", func(ctx context.Context) error {
		return first.put(ctx, "/v1/catalog/register", object{"Node": sessionNode, "Address": "127.0.0.1"}, nil)
	})

	l := newLoad(t)
	workers, watchers := newCrew(t), newCrew(t)
	for _, n := range nodes {
		for _, job := range []func(worker, context.Context){
			worker.read, worker.change, worker.holdLock, worker.keepSession, worker.changeServices, worker.advance,
		} {
			workers.Go(worker{l, n, newRandom()}.repeat(workers.ctx, job))
		}
		for _, mode := range []string{"", "stale", "consistent"} {
			watcher := worker{l, n, newRandom()}
			watchers.Go(func() { watcher.watch(watchers.ctx, mode, lastValue) })
		}
	}
	injectFaults(t, l, w, nodes, *faultCount, newRandom())

	for _, what := range []string{"put done", "cas done", "transaction done", "read done", "release done", "renewal", "fencing token", "service change"} {
		l.awaitCount(first, what, l.tally()[what]+1)
	}
	workers.stop()
	l.checkHistories(first)
	first.await("write the last value", func(ctx context.Context) error { return first.put(ctx, "/v1/kv/watched", lastValue, nil) })
	l.awaitCount(first, "watcher ended", 3*len(nodes))
	for _, n := range nodes {
		n.await("agree with the catalog", n.agreesWithCatalog)
	}
	for _, n := range nodes[1:servers] {
		n.await("hold the same as "+first.name, func(ctx context.Context) error { return sameReplica(ctx, first, n) })
	}
	tally := l.tally()
	for _, what := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%7d %s", tally[what], what)
	}
}

// A crew is goroutines that end with the test at the latest.
type crew struct {
	sync.WaitGroup
	ctx    context.Context
	cancel context.CancelFunc
}

func newCrew(t *testing.T) *crew {
	c := new(crew)
	c.ctx, c.cancel = context.WithCancel(t.Context())
	t.Cleanup(c.stop)
	return c
}

func (c *crew) stop() {
	c.cancel()
	c.Wait()
}

func (w worker) repeat(ctx context.Context, job func(worker, context.Context)) func() {
	return func() {
		for pause(ctx, w.random, think) {
			job(w, ctx)
		}
	}
}

func (l *load) awaitCount(n *node, what string, want int) {
	l.t.Helper()
	n.await("see progress", func(context.Context) error {
		if got := l.tally()[what]; got < want {
			return fmt.Errorf("%s: %d times, want %d", what, got, want)
		}
		return nil
	})
}

// checkHistories ends each history with a read, which shows a write that was lost later on.
func (l *load) checkHistories(n *node) {
	reader := worker{load: l, node: n}
	for _, pair := range slices.Sorted(maps.Keys(l.histories)) {
		n.await("read "+pair, func(ctx context.Context) error {
			var ok bool
			if strings.HasPrefix(pair, "lock") {
				ok = reader.readLock(ctx, pair)
			} else {
				_, ok = reader.readPair(ctx, pair)
			}
			if !ok {
				return errors.New("no answer")
			}
			return nil
		})
		if result, info := linearize(l.histories[pair]); result != porcupine.Ok {
			picture := filepath.Join(l.t.ArtifactDir(), pair+".html")
			l.t.Errorf("the history of %s is not shown to be linearizable (%s): see %s", pair, result, picture)
			must(l.t, porcupine.VisualizePath(model, info, picture))
		}
	}
}

func (n *node) agreesWithCatalog(ctx context.Context) error {
	type check struct{ CheckID, Status string }
	var own, catalog struct{ Services map[string]struct{ Port int } }
	var ownChecks map[string]check
	var listed []check
	err := errors.Join(
		n.get(ctx, "/v1/agent/services", &own.Services), n.get(ctx, "/v1/agent/checks", &ownChecks),
		n.get(ctx, "/v1/catalog/node/"+n.name+"?consistent", &catalog), n.get(ctx, "/v1/health/node/"+n.name+"?consistent", &listed))
	if err != nil {
		return err
	}
	// The leader adds these two.
	delete(catalog.Services, "consul")
	ownChecks["serfHealth"] = check{"serfHealth", "passing"}
	checks := map[string]check{}
	for _, c := range listed {
		checks[c.CheckID] = c
	}
	if diff := cmp.Diff(own, catalog) + cmp.Diff(ownChecks, checks); diff != "" {
		return fmt.Errorf("they differ (-agent +catalog):\n%s", diff)
	}
	return nil
}
