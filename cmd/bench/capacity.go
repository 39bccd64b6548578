//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"
)

// ticksPerSecond is the unit of CPU time in /proc.
const ticksPerSecond = 100

// A scenario shows what the agent needs at a size, and describes that.
type scenario struct {
	name  string
	modes []string
	run   func(*deployment) string
}

var scenarios = []scenario{
	{"idle", []string{standalone, server}, idle},
	{"probes", []string{standalone}, probes},
	{"large-catalog", []string{server}, largeCatalog},
	{"proxies", []string{server, cluster}, proxies},
	{"fleet", []string{cluster}, fleet},
}

func runScenarios() {
	for _, s := range choose(scenarios, func(s scenario) string { return s.name }) {
		for _, mode := range s.modes {
			fmt.Printf("%s, %s: %s\n", s.name, mode, onFresh(*subject, mode, s.run))
		}
	}
}

// coresOver waits, and returns how many cores the agents used meanwhile.
func (d *deployment) coresOver(wait time.Duration) float64 {
	ticks, began := d.cpuTicks(), time.Now()
	time.Sleep(wait)
	return (d.cpuTicks() - ticks) / ticksPerSecond / time.Since(began).Seconds()
}

// idle watches for longer than the longest time between two full syncs.
func idle(d *deployment) string {
	time.Sleep(2 * time.Second)
	began, written := time.Now(), 0
	cores := d.coresOver(100 * time.Second)
	must(filepath.WalkDir(d.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil && info.ModTime().After(began) {
				written++
			}
		}
		return err
	}))
	return fmt.Sprintf("%.1f MiB, %.4f cores, %d files written in 100 s", d.residentMiB(), cores, written)
}

func probes(d *deployment) string {
	const checks, interval = 5000, 10 * time.Second
	var probed atomic.Int64
	target := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { probed.Add(1) }))
	defer target.Close()
	d.each(checks, func(c *client, i int) {
		c.put("/v1/agent/service/register", fmt.Sprintf(`{"ID":"web-%d","Name":%q,"Check":{"HTTP":%q,"Interval":%q}}`,
			i, numbered(i/largeService), target.URL, interval))
	})
	time.Sleep(interval + 2*time.Second) // every check has had its first run
	probed.Store(0)
	cores := d.coresOver(3 * interval)
	rate := float64(probed.Load()) / (3 * interval).Seconds()
	require(string(d.control.get("/v1/health/state/critical")) == "[]", "some checks are critical")
	return fmt.Sprintf("%d HTTP checks, %.0f probes a second, %.2f cores, %.0f MiB", checks, rate, cores, d.residentMiB())
}

// largeCatalog has every service watched, and times changes from their request to each watcher.
func largeCatalog(d *deployment) string {
	const nodes, services, instances, watchers, changes = 5000, 2000, 50, 10_000, 1000
	nodeOf := func(service, instance int) int { return (service*instances + instance) % nodes }
	d.each(services*instances, func(c *client, i int) {
		registerExternal(c, numbered(i/instances), nodeOf(i/instances, i%instances), "ok")
	})

	conns := make([]*client, watchers)
	park := func(w int) {
		conns[w].send("GET", fmt.Sprintf("/v1/health/service/%s?index=%d&wait=10m", numbered(w%services), conns[w].index), "")
	}
	for w := range conns {
		conns[w] = dial(d.front().http)
		defer conns[w].Close()
		conns[w].get("/v1/health/service/" + numbered(w%services))
		park(w)
	}
	time.Sleep(2 * time.Second)

	var delays []time.Duration
	peak := d.residentMiB()
	for i := range changes {
		service, note, began := i*7919%services, fmt.Sprintf("change%d.", i), time.Now()
		registerExternal(d.control, numbered(service), nodeOf(service, 0), note)
		for w := service; w < watchers; w += services {
			expect(conns[w].receive(), note)
			delays = append(delays, time.Since(began))
			park(w)
		}
		peak = max(peak, d.residentMiB())
		time.Sleep(5 * time.Millisecond)
	}
	return fmt.Sprintf("%d nodes, %d instances, %d watchers: %.0f MiB at most; a change arrives in %v (median), %v (99th percentile)",
		nodes, services*instances, watchers, peak, percentile(delays, 50).Round(time.Microsecond), percentile(delays, 99).Round(time.Microsecond))
}

// fleet joins many clients to three servers, and then counts what the servers write.
func fleet(d *deployment) string {
	const agents, checks, servers, quiet = 100, 50, 3, 90 * time.Second
	var services []object
	for i := range checks {
		services = append(services, object{"name": numbered(i), "check": object{"ttl": "1h", "status": "passing"}})
	}
	began, first := time.Now(), len(d.nodes)
	for range agents {
		d.addJoining(object{"server": false, "services": services})
		d.launch(d.front())
	}
	leader := &deployment{nodes: d.nodes[:1]}
	leader.await("every check to reach the catalog", func() bool {
		time.Sleep(500 * time.Millisecond)
		return bytes.Count(leader.control.get("/v1/health/state/passing"), []byte(`"CheckID":"service:app`)) == agents*checks
	})
	converged := time.Since(began)

	time.Sleep(15 * time.Second)
	clients, before := &deployment{nodes: d.nodes[first:]}, leader.lastLogIndex()
	cores := clients.coresOver(quiet)
	return fmt.Sprintf("%d clients with %d checks each converge in %v; then %.1f Raft entries a minute; "+
		"each client takes %.4f cores and %.1f MiB, and each server %.0f MiB",
		agents, checks, converged.Round(100*time.Millisecond), float64(leader.lastLogIndex()-before)/quiet.Minutes(),
		cores/agents, clients.residentMiB()/agents, (&deployment{nodes: d.nodes[:servers]}).residentMiB()/servers)
}

func (d *deployment) lastLogIndex() int {
	var self struct{ Stats map[string]map[string]string }
	must(json.Unmarshal(d.control.get("/v1/agent/self"), &self))
	index, err := strconv.Atoi(self.Stats["raft"]["last_log_index"])
	must(err)
	return index
}
