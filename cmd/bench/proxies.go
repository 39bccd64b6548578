//go:build linux

package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/muster/muster/cmd/internal/envoysim"
)

// Every proxy is for a service of its own. Its first upstream is one that all have, and each of the
// others is one that 90 have.
const (
	proxyCount        = 1000
	upstreamsPerProxy = 10
	upstreamServices  = 100
	upstreamInstances = 10
	commonUpstream    = "common"
)

func upstreamsOf(proxy int) []string {
	names := []string{commonUpstream}
	for i := range upstreamsPerProxy - 1 {
		names = append(names, fmt.Sprint("up", (proxy+i)%upstreamServices))
	}
	return names
}

func setInstance(c *client, service string, instance int, status string) {
	c.put("/v1/catalog/register", fmt.Sprintf(`{"Node":"host%[2]d","Address":"10.0.0.%[2]d",
		"Service":{"Kind":"connect-proxy","Service":"%[1]s-proxy","Port":21000,"Proxy":{"DestinationServiceName":%[1]q}},
		"Check":{"CheckID":%[1]q,"Name":"health","ServiceID":"%[1]s-proxy","Status":%[3]q}}`, service, instance+1, status))
}

func registerSidecar(c *client, i int) {
	var upstreams []string
	for port, name := range upstreamsOf(i) {
		upstreams = append(upstreams, fmt.Sprintf(`{"DestinationName":%q,"LocalBindPort":%d}`, name, 9000+port))
	}
	c.put("/v1/agent/service/register", fmt.Sprintf(`{"Name":%q,"Port":8080,"Connect":{"SidecarService":
		{"Port":%d,"Check":{"TTL":"1h","Status":"passing"},"Proxy":{"Upstreams":[%s]}}}}`, numbered(i), 30000+i, strings.Join(upstreams, ",")))
}

// proxies connects simulated Envoys, and times changes of health from their request to each that they concern.
func proxies(d *deployment) string {
	d.each(upstreamInstances, func(c *client, i int) { setInstance(c, commonUpstream, i, "passing") })
	d.each(upstreamServices*upstreamInstances, func(c *client, i int) {
		setInstance(c, fmt.Sprint("up", i/upstreamInstances), i%upstreamInstances, "passing")
	})
	d.each(proxyCount, registerSidecar)
	time.Sleep(2 * time.Second)
	agent := &deployment{nodes: []*node{d.front()}}
	without := agent.residentMiB()

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	deliveries, began := make(chan delivery, 8*proxyCount), time.Now()
	for i := range proxyCount {
		running.Go(func() { simulate(ctx, d.front(), numbered(i), deliveries) })
	}
	for configured := 0; configured < proxyCount; {
		if next(deliveries).TypeUrl == envoysim.ListenerType {
			configured++
		}
	}
	connected, peak := time.Since(began), agent.residentMiB()
	time.Sleep(2 * time.Second)

	change := func(service string, round, concerned int) (delays []time.Duration) {
		began := time.Now()
		setInstance(d.control, service, 0, []string{"critical", "passing"}[round%2])
		for range concerned {
			got := next(deliveries)
			require(got.TypeUrl == envoysim.EndpointsType && len(got.Resources) == 1 && strings.HasPrefix(got.Resources[0].Name, service+"."),
				"a change of %s has sent %d of the type %s", service, len(got.Resources), got.TypeUrl)
			delays = append(delays, got.at.Sub(began))
		}
		peak = max(peak, agent.residentMiB())
		time.Sleep(time.Duration(concerned) * 200 * time.Microsecond) // for the acknowledgements
		return delays
	}
	const concerned = proxyCount * (upstreamsPerProxy - 1) / upstreamServices
	var toSome, toAll []time.Duration
	for i := range 4 * upstreamServices {
		toSome = append(toSome, change(fmt.Sprint("up", i%upstreamServices), i/upstreamServices, concerned)...)
	}
	for i := range 100 {
		toAll = append(toAll, change(commonUpstream, i, proxyCount)...)
	}
	return fmt.Sprintf("%d proxies of %d upstreams are configured in %v, and take at most %.0f KiB each; a change reaches %d in %s, and all in %s",
		proxyCount, upstreamsPerProxy, connected.Round(10*time.Millisecond), (peak-without)*1024/proxyCount, concerned, spread(toSome), spread(toAll))
}

// A delivery is a response as it reached a simulated proxy, or the error that ended its stream.
type delivery struct {
	*discoveryv3.DeltaDiscoveryResponse
	at  time.Time
	err error
}

func simulate(ctx context.Context, agent *node, service string, deliveries chan<- delivery) {
	deliver := func(d delivery) {
		select {
		case deliveries <- d:
		case <-ctx.Done():
		}
	}
	sidecar := envoysim.Sidecar{Service: service, InstanceID: service}
	err := sidecar.Run(ctx, address(agent.grpc), func(response *discoveryv3.DeltaDiscoveryResponse) {
		deliver(delivery{DeltaDiscoveryResponse: response, at: time.Now()})
	})
	deliver(delivery{err: err})
}

func next(deliveries <-chan delivery) delivery {
	select {
	case got := <-deliveries:
		must(got.err)
		return got
	case <-time.After(waitTimeout):
		panic(failure{fmt.Errorf("no proxy was sent anything for %v", waitTimeout)})
	}
}

func spread(delays []time.Duration) string {
	const unit = 100 * time.Microsecond
	return fmt.Sprintf("%v (median), %v (99th percentile)", percentile(delays, 50).Round(unit), percentile(delays, 99).Round(unit))
}
