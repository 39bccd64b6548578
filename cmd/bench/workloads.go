//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	perSecond = "ops/s"
	clients   = 32
	// Each service has this many instances, except the one that is read in bulk.
	smallService, largeService = 5, 100
)

type workload struct {
	name, unit string
	run        func(*deployment) result
}

var workloads = []workload{
	{"register", perSecond, func(d *deployment) result { return register(d, clients) }},
	{"register-serial", perSecond, func(d *deployment) result { return register(d, 1) }},
	{"reregister", perSecond, reregister},
	{"ttl-update", perSecond, ttlUpdate},
	{"kv-put", perSecond, kvPut},
	{"kv-get", perSecond, kvGet},
	{"health-read", perSecond, func(d *deployment) result { return healthRead(d, false) }},
	{"health-churn", perSecond, func(d *deployment) result { return healthRead(d, true) }},
	{"health-spread", perSecond, healthSpread},
	{"dns", perSecond, dnsLookups},
	{"lock-handoff", perSecond, lockHandoff},
	{"propagate", "ms", func(d *deployment) result { return wake(d, 1, 41) }},
	{"fanout", "ms", func(d *deployment) result { return wake(d, 500**scale, 7) }},
	{"restart", "ms", restart},
	{"memory", "MiB", memory},
}

func localServices() int { return 200 * *scale }

func registerLocal(c *client, name string, i int) {
	c.put("/v1/agent/service/register", fmt.Sprintf(
		`{"ID":"%s-%d","Name":%[1]q,"Port":%[3]d,"Tags":["v1","blue"],"Meta":{"team":"retail"},"Check":{"TTL":"1h","Status":"passing"}}`,
		name, i, 1000+i%60000))
}

func (d *deployment) seedLocal(name string, n int) {
	d.each(n, func(c *client, i int) { registerLocal(c, name, i) })
	d.await("the services to reach the catalog", func() bool { return d.instances(name, "?passing") == n })
}

// seedCatalog spreads n instances of each named service over as many outside nodes.
func (d *deployment) seedCatalog(services, n int, name func(int) string) {
	d.each(services*n, func(c *client, i int) { registerExternal(c, name(i/n), i%n, "ok") })
}

func registerExternal(c *client, service string, node int, output string) {
	c.put("/v1/catalog/register", fmt.Sprintf(
		`{"Node":"host%d","Address":"127.1.%d.%d","Service":{"Service":%[4]q,"Port":80,"Tags":["v1","blue"]},`+
			`"Check":{"CheckID":%[4]q,"Name":"alive","ServiceID":%[4]q,"Status":"passing","Output":%[5]q}}`,
		node, node/250, 1+node%250, service, output))
}

func web(int) string        { return "web" }
func numbered(i int) string { return fmt.Sprintf("app%d", i) }
func key(i int) string      { return fmt.Sprintf("/v1/kv/bench/%d", i) }
func value(i int) string    { return fmt.Sprintf("%0100d", i) }

func (d *deployment) seedKeys(n int) { d.each(n, func(c *client, i int) { c.put(key(i), value(i)) }) }

// register counts a registration once it is in the catalog too. Its latency is that of the request alone.
func register(d *deployment, clients int) result {
	d.seedLocal("old", localServices())
	r := d.httpRate(clients, func(c *client, i int) { registerLocal(c, numbered(i/largeService), i) })
	ended := time.Now()
	last := r.operations - 1
	d.await("the last registration", func() bool { return d.instances(numbered(last/largeService), "") == 1+last%largeService })
	r.value = 1 / (1/r.value + time.Since(ended).Seconds()/float64(r.operations))
	for s := range last / largeService {
		d.await("every registration", func() bool { return d.instances(numbered(s), "") == largeService })
	}
	return r
}

func reregister(d *deployment) result {
	d.seedLocal("web", localServices())
	return d.httpRate(clients, func(c *client, i int) { registerLocal(c, "web", i%localServices()) })
}

// ttlUpdate sends heartbeats whose output changes every time.
func ttlUpdate(d *deployment) result {
	d.seedLocal("web", localServices())
	r := d.httpRate(clients, func(c *client, i int) {
		c.put(fmt.Sprintf("/v1/agent/check/pass/service:web-%d?note=beat%d", i%localServices(), i), "")
	})
	expect(d.control.get("/v1/agent/checks"), `"beat`)
	return r
}

func kvPut(d *deployment) result {
	d.seedKeys(1000 * *scale)
	r := d.httpRate(clients, func(c *client, i int) { expect(c.put(key(-1-i), value(i)), "true") })
	expect(d.control.get(key(-r.operations)+"?raw"), value(r.operations-1))
	return r
}

func kvGet(d *deployment) result {
	keys := 5000 * *scale
	d.seedKeys(keys)
	return d.httpRate(clients, func(c *client, i int) {
		k := i * 7919 % keys
		expect(c.get(key(k)), fmt.Sprintf(`"bench/%d"`, k))
	})
}

// healthRead reads one large service. With churn, one request in fifty changes
// it first, and must then see its own change.
func healthRead(d *deployment, churn bool) result {
	n := largeService * *scale
	d.seedCatalog(1, n, web)
	require(d.instances("web", "?passing") == n, "instances are missing")
	changing := make([]sync.Mutex, n) // so that no later change hides the one being checked
	return d.httpRate(clients, func(c *client, i int) {
		want := `"host0"`
		if node := i / 50 % n; churn && i%50 == 0 {
			changing[node].Lock()
			defer changing[node].Unlock()
			want = fmt.Sprintf("change%d.", i)
			registerExternal(c, "web", node, want)
		}
		expect(c.get("/v1/health/service/web?passing"), want)
	})
}

// healthSpread reads many small services, as a fleet of clients does.
func healthSpread(d *deployment) result {
	services := 400 * *scale
	d.seedCatalog(services, smallService, numbered)
	return d.httpRate(clients, func(c *client, i int) {
		name := numbered(i * 7919 % services)
		expect(c.get("/v1/health/service/"+name+"?passing"), `"`+name+`"`)
	})
}

func dnsLookups(d *deployment) result {
	const header, answersAt = "\x00\x00\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00", 6
	services := 400 * *scale
	d.seedCatalog(services, smallService, numbered)
	return rate(clients, func(int) (func(int), io.Closer) {
		conn, err := net.Dial("udp", address(d.front().dns))
		must(err)
		must(conn.SetDeadline(time.Now().Add(*duration + 10*time.Second)))
		answer := make([]byte, 1500)
		return func(i int) {
			name := numbered(i * 7919 % services)
			_, err := fmt.Fprintf(conn, "%s%c%s\x07service\x06consul\x00\x00\x01\x00\x01", header, len(name), name)
			must(err)
			_, err = conn.Read(answer)
			must(err)
			require(binary.BigEndian.Uint16(answer[answersAt:]) > 0, "no address for %s", name)
		}, conn
	})
}

// lockHandoff has eight contenders take one lock in turn, as the Go client does. The latency is from
// the request that releases the lock to the answer that grants it again, whoever that is for.
func lockHandoff(d *deployment) result {
	const lock = "/v1/kv/bench/lock"
	d.control.put(lock, "")
	var (
		holders  atomic.Int32
		mu       sync.Mutex // the lock under test is not trusted to guard the rest
		released time.Time
		handoffs []time.Duration
	)
	r := rate(8, func(int) (func(int), io.Closer) {
		c := dial(d.front().http)
		var session struct{ ID string }
		must(json.Unmarshal(c.put("/v1/session/create", `{"TTL":"10m"}`), &session))
		return func(int) {
			for {
				for held := c.get(lock); bytes.Contains(held, []byte(`"Session":"`)); {
					held = c.get(fmt.Sprintf("%s?index=%d&wait=30s", lock, c.index))
				}
				if strings.HasPrefix(string(c.put(lock+"?acquire="+session.ID, "")), "true") {
					break
				}
			}
			acquired := time.Now()
			require(holders.Add(1) == 1, "two contenders hold the lock")
			expect(c.get(lock), session.ID)
			mu.Lock()
			if !released.IsZero() {
				handoffs = append(handoffs, acquired.Sub(released))
			}
			released = time.Now()
			mu.Unlock()
			holders.Add(-1)
			expect(c.put(lock+"?release="+session.ID, ""), "true")
		}, c
	})
	r.p99 = percentile(handoffs, 99)
	return r
}

// wake times a change of check status until the last watcher has read it.
func wake(d *deployment, watchers, trials int) result {
	const path = "/v1/health/service/web"
	d.seedLocal("web", 20)
	conns := make([]*client, watchers)
	for i := range conns {
		conns[i] = dial(d.front().http)
		defer conns[i].Close()
		conns[i].get(path)
	}
	watch := func(c *client) *client { return c.send("GET", fmt.Sprintf("%s?index=%d&wait=60s", path, c.index), "") }
	return latency(trials, func(i int) time.Duration {
		for _, c := range conns {
			watch(c)
		}
		time.Sleep(20*time.Millisecond + time.Duration(watchers)*time.Millisecond) // until all are parked
		note, began := fmt.Sprintf("change%d.", i), time.Now()
		d.control.put("/v1/agent/check/"+[]string{"warn", "pass"}[i%2]+"/service:web-0?note="+note, "")
		parallel(watchers, func(w int) {
			for c := conns[w]; !bytes.Contains(c.receive(), []byte(note)); {
				watch(c)
			}
		})
		return time.Since(began)
	})
}

// restart times a killed agent until it serves all of its services as passing.
func restart(d *deployment) result {
	d.seedLocal("web", localServices())
	// Consul keeps a TTL check's status across a restart only if the check has had a heartbeat.
	d.each(localServices(), func(c *client, i int) { c.put(fmt.Sprintf("/v1/agent/check/pass/service:web-%d", i), "") })
	d.seedKeys(1000 * *scale)
	d.front().kill()
	began := time.Now()
	d.launch(d.front())
	d.await("the services to return", func() bool { return d.instances("web", "?passing") == localServices() })
	return result{value: time.Since(began).Seconds() * 1000}
}

func memory(d *deployment) result {
	d.seedLocal("web", localServices())
	d.seedCatalog(400**scale, smallService, numbered)
	d.seedKeys(5000 * *scale)
	d.each(400**scale, func(c *client, i int) { c.get("/v1/health/service/" + numbered(i)) })
	time.Sleep(2 * time.Second)
	return result{value: d.residentMiB()}
}
