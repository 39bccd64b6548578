package faults

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/muster/muster/cmd/internal/envoysim"
)

const (
	grpcPort = 8502
	// meshedNames is how many names the proxies' services and upstreams take turns with. An agent keeps
	// 10,000 certificates and 48 MiB of answers by name, which would take longer than a soak to fill.
	meshedNames = 16
)

// resident stays registered on each agent, while its streams come and go.
var resident = envoysim.Sidecar{Service: "resident", InstanceID: "resident"}

// playProxies is one round: a sidecar comes, is configured, and goes, and streams end in each way that they can.
func playProxies(ctx context.Context, n *node, round int) error {
	visitor := envoysim.Sidecar{Service: fmt.Sprint("meshed-", round%meshedNames), InstanceID: fmt.Sprint("meshed-", n.name, "-", round)}
	unknown := envoysim.Sidecar{Service: "unknown", InstanceID: "unknown-" + visitor.Service}
	register := func(s envoysim.Sidecar, upstream string) error {
		return n.register(ctx, object{"Name": s.Service, "ID": s.InstanceID, "Port": 80, "Connect": object{"SidecarService": object{
			"Proxy": object{"Upstreams": []object{
				{"DestinationName": upstream, "LocalBindPort": 9000},
				{"DestinationName": fmt.Sprint("meshed-", (round+1)%meshedNames), "LocalBindPort": 9001},
			}},
		}}})
	}
	if err := errors.Join(register(visitor, "absent-"+visitor.Service), register(resident, visitor.Service)); err != nil {
		return err
	}

	streams := newStreams(ctx, n)
	defer streams.close()
	streams.open(unknown)
	hasty := streams.open(visitor)
	err := hasty.await(envoysim.ClusterType)
	hasty.hangUp()
	// Two streams of one proxy overlap when Envoy restarts.
	visiting, first, second := streams.open(visitor), streams.open(resident), streams.open(resident)
	err = errors.Join(err, visiting.await(envoysim.ListenerType), first.await(envoysim.ListenerType), second.await(envoysim.ListenerType))
	if err == nil {
		// The resident's streams then have to let go of one upstream and watch another.
		err = errors.Join(n.awaitConnected(ctx, visitor, resident), register(resident, "also-absent-"+visitor.Service))
	}
	if err == nil && round == 0 {
		if watching, profileErr := n.watchesForProxies(ctx); !watching {
			n.t.Errorf("%s has proxies and no goroutine in %s, so a leak of those would not show: %v", n.name, watchPackage, profileErr)
		}
	}
	if round%2 == 0 { // otherwise the service goes from under its stream
		visiting.hangUp()
	}
	return errors.Join(err, n.put(ctx, "/v1/agent/service/deregister/"+visitor.InstanceID, "", nil))
}

// streams are the simulated proxies of one round.
type streams struct {
	ctx     context.Context
	cancel  func()
	address string
	running sync.WaitGroup
}

func newStreams(ctx context.Context, n *node) *streams {
	s := &streams{address: fmt.Sprint(n.address, ":", grpcPort)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *streams) close() {
	s.cancel()
	s.running.Wait()
}

type stream struct {
	hangUp func()
	// types has that of each response. It is closed once err is set.
	types chan string
	err   error
}

func (s *streams) open(sidecar envoysim.Sidecar) *stream {
	ctx, hangUp := context.WithCancel(s.ctx)
	opened := &stream{hangUp: hangUp, types: make(chan string, 64)}
	s.running.Go(func() {
		defer close(opened.types)
		opened.err = sidecar.Run(ctx, s.address, func(response *discoveryv3.DeltaDiscoveryResponse) {
			select {
			case opened.types <- response.TypeUrl:
			case <-ctx.Done():
			}
		})
	})
	return opened
}

func (s *stream) await(resourceType string) error {
	for sent := range s.types {
		if sent == resourceType {
			return nil
		}
	}
	return fmt.Errorf("a proxy was sent no %s: %w", resourceType, s.err)
}

// A proxyRow is what an agent has stored of a proxy's stream.
type proxyRow struct {
	ServiceID string
	Connected bool
}

func (n *node) awaitConnected(ctx context.Context, sidecars ...envoysim.Sidecar) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		var rows []proxyRow
		if err := n.get(ctx, "/v1/muster/proxies", &rows); err != nil {
			return fmt.Errorf("wait for the rows of connected proxies: %w", err)
		}
		if !slices.ContainsFunc(sidecars, func(s envoysim.Sidecar) bool { return !slices.Contains(rows, proxyRow{s.ID(), true}) }) {
			return nil
		}
	}
}

const watchPackage = "/agent/internal/xds/watch."

// watchesForProxies reports whether any goroutine does. Proxies share those by name, so a leak would end flat.
func (n *node) watchesForProxies(ctx context.Context) (bool, error) {
	var stacks []byte
	err := n.get(ctx, "/debug/pprof/goroutine?debug=1", &stacks)
	return bytes.Contains(stacks, []byte(watchPackage)), err
}

// checkProxiesAreGone is for an agent at rest.
func (n *node) checkProxiesAreGone() {
	watching, err := n.watchesForProxies(n.t.Context())
	must(n.t, err)
	if watching {
		n.t.Errorf("%s has no proxy, and still has goroutines in %s", n.name, watchPackage)
	}
	// The API would hide a row that has lost its service.
	db, err := sql.Open("sqlite", "file:"+n.database()+"?mode=ro")
	must(n.t, err)
	defer db.Close()
	var rows string
	must(n.t, db.QueryRow(`
		SELECT coalesce(group_concat(service_id || iif(connected, ' (connected)', ''), ', '), '') FROM proxy_statuses`).Scan(&rows))
	if rows != resident.ID() {
		n.t.Errorf("%s has rows for the proxies %.300q, want only %q", n.name, rows, resident.ID())
	}
}
