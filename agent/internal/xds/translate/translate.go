// Package translate turns the state of one proxy into Envoy's resources. It is pure: the same state
// gives the same bytes, so a resource's hash can be its version.
//
// Names are Consul's, since dashboards and escape hatches rely on them. Certificates are not in any
// listener or cluster but in secrets of their own, so replacing one drains nothing.
package translate

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

// A Config is what a proxy should hold, each kind by name.
type Config struct {
	Secrets, Clusters, Listeners, Routes map[string]Resource
	// Pools has the instances of each cluster that asks for its endpoints. See [Endpoints].
	Pools map[string]proxy.Pool
	// Inbound names the listeners at which the proxy's own traffic arrives.
	Inbound []string
	// InlineRoutes has, by cluster, the listener that has an HTTP route to it built in.
	InlineRoutes map[string]string
	// Provisional names the clusters that are a guess. A proxy that has any version of one should keep that.
	Provisional []string

	// Faults say what could not be configured. The proxy should keep what it has for that: the
	// listeners whose names start with one of Keep, and all that they may lead to.
	Faults []error
	Keep   []string
}

// Proxy returns the configuration for a state. After an error, the proxy must be sent nothing.
func Proxy(s *proxy.State) (*Config, error) {
	b := &builder{State: s, config: &Config{
		Secrets: map[string]Resource{}, Clusters: map[string]Resource{}, Listeners: map[string]Resource{}, Routes: map[string]Resource{},
		Pools: map[string]proxy.Pool{}, InlineRoutes: map[string]string{},
	}}
	for _, e := range s.Service.Proxy.EnvoyExtensions {
		err := fmt.Errorf("EnvoyExtensions: %q is not applied, as Muster has no Envoy extensions", e.Name)
		if e.Required {
			return nil, err // it may be what authenticates requests
		}
		b.fault(err)
	}
	var err error
	if b.tracing, err = parseTracing(s.Settings.ListenerTracingJSON); err != nil {
		b.fault(err)
	}
	if b.logs, err = newAccessLogs(s.Service.Proxy.AccessLogs); err != nil {
		b.fault(err)
	}
	b.addRoots()
	switch s.Service.Kind {
	case store.ConnectProxy:
		b.sidecar()
	case store.IngressGatewayKind:
		b.ingressGateway()
	case store.TerminatingGatewayKind:
		b.terminatingGateway()
	case store.MeshGatewayKind:
		b.meshGateway()
	default:
		return nil, fmt.Errorf("the service %q is neither a proxy nor a gateway", s.Service.ID)
	}
	return b.config, nil
}

// A builder collects the resources of one proxy.
type builder struct {
	*proxy.State
	config  *Config
	tracing *hcmv3.HttpConnectionManager_Tracing
	logs    accessLogs
}

func (b *builder) sidecar() {
	b.addLeaf(b.Leaf)
	b.publicListener(b.localCluster())
	b.exposedPaths()
	for i := range b.Upstreams {
		b.upstreamListener(&b.Upstreams[i])
	}
	if b.Service.Proxy.Mode == "transparent" {
		b.outboundListener()
	}
}

func (b *builder) fault(err error) { b.config.Faults = append(b.config.Faults, err) }

// keep leaves the proxy the listeners whose names start so.
func (b *builder) keep(prefix string) { b.config.Keep = append(b.config.Keep, prefix) }

// addCluster takes the pool from which the cluster's endpoints come, if it asks for any.
func (b *builder) addCluster(c *clusterv3.Cluster, pool proxy.Pool) {
	r := encode(c.Name, c)
	if c.GetType() == clusterv3.Cluster_EDS && pool != (proxy.Pool{}) {
		name := c.Name
		if own := c.GetEdsClusterConfig().GetServiceName(); own != "" {
			name = own
		}
		b.config.Pools[name], r.Needs = pool, []string{name}
	}
	b.config.Clusters[c.Name] = r
}

// addListener takes the names of the route configurations that the listener asks for.
func (b *builder) addListener(l *listenerv3.Listener, routes ...string) {
	r := encode(l.Name, l)
	r.Needs = routes
	b.config.Listeners[l.Name] = r
}

func (b *builder) addInbound(l *listenerv3.Listener, routes ...string) {
	b.addListener(l, routes...)
	b.config.Inbound = append(b.config.Inbound, l.Name)
}

func (b *builder) addRoutes(name string, hosts ...*routev3.VirtualHost) {
	c := &routev3.RouteConfiguration{Name: name, VirtualHosts: hosts}
	if b.Mesh.ValidateClusters {
		c.ValidateClusters = wrapperspb.Bool(true)
	}
	b.config.Routes[name] = encode(name, c)
}

// fromAgent is the source of a resource that comes over the same stream.
func fromAgent() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

// fetched is the source of endpoints and routes, for which Envoy waits only so long.
func (b *builder) fetched() *corev3.ConfigSource {
	source := fromAgent()
	source.InitialFetchTimeout = optionalMillis(b.Settings.FetchTimeoutMs)
	return source
}
