package translate

import (
	"cmp"
	"slices"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/agent/internal/xds/proxy"
)

// terminatingGateway answers for each linked service with that service's own leaf and intentions.
func (b *builder) terminatingGateway() {
	var chains []*listenerv3.FilterChain
	var routes []string
	for i := range b.Links {
		link := &b.Links[i]
		b.addLeaf(link.Leaf)
		for _, cluster := range b.linkClusters(link) {
			chains = append(chains, b.linkChain(link, cluster))
			if proxy.Protocol(link.Protocol).IsHTTP() {
				routes = append(routes, cluster)
			}
		}
	}
	b.listenByServerName("terminating_gateway", corev3.TrafficDirection_INBOUND, routes, func(string) []*listenerv3.FilterChain { return chains })
}

// linkClusters adds the clusters of a linked service, and returns their names, which callers send as SNI.
func (b *builder) linkClusters(link *proxy.Link) (names []string) {
	protocol := proxy.Protocol(link.Protocol)
	connectTimeout := cmp.Or(time.Duration(link.Resolver.ConnectTimeout), millis(b.Settings.ConnectTimeoutMs))
	add := func(c *clusterv3.Cluster, pool proxy.Pool) {
		if _, taken := b.config.Clusters[c.Name]; taken {
			return // a dot in a service's name can make it that of another's subset
		}
		c.TransportSocket, c.UpstreamConnectionOptions = linkTLS(link), b.keepalive()
		b.addCluster(c, pool)
		names = append(names, c.Name)
	}
	if d := link.Destination; d != nil {
		for _, address := range d.Addresses {
			add(fixedCluster(b.destinationSNI(link.Service, address), place{host: address, port: d.Port}, connectTimeout, protocol), proxy.Pool{})
		}
	}
	for _, subset := range link.Subsets {
		c := b.discoveredCluster(b.serviceSNI(link.Service, subset.Name), connectTimeout, protocol)
		balance(c, link.Resolver.LoadBalancer)
		if len(subset.Hostnames) > 0 {
			b.useHostnames(c, subset.Hostnames)
		}
		add(c, subset.Pool)
	}
	return names
}

// useHostnames puts instances with host names in the cluster itself, since discovered endpoints cannot have one.
func (b *builder) useHostnames(c *clusterv3.Cluster, instances []proxy.Endpoint) {
	kind := clusterv3.Cluster_STRICT_DNS
	if !strings.EqualFold(b.Settings.DNSDiscoveryType, "STRICT_DNS") {
		// This kind takes exactly one name.
		first := max(slices.IndexFunc(instances, func(e proxy.Endpoint) bool { return e.Healthy }), 0)
		kind, instances = clusterv3.Cluster_LOGICAL_DNS, instances[first:first+1]
	}
	lookUp(c, kind)
	var endpoints []*endpointv3.LbEndpoint
	for _, e := range instances {
		endpoints = append(endpoints, weightedEndpoint(e))
	}
	c.LoadAssignment = assignment(c.Name, endpoints)
}

func (b *builder) keepalive() *clusterv3.UpstreamConnectionOptions {
	s := &b.Settings
	if !s.TCPKeepalive {
		return nil
	}
	return &clusterv3.UpstreamConnectionOptions{TcpKeepalive: &corev3.TcpKeepalive{
		KeepaliveTime: unlessZero(s.TCPKeepaliveTime), KeepaliveInterval: unlessZero(s.TCPKeepaliveEvery), KeepaliveProbes: unlessZero(s.TCPKeepaliveProbes),
	}}
}

// linkTLS returns nil for a service that is reached in plain text. The files are on the gateway's host.
func linkTLS(link *proxy.Link) *corev3.TransportSocket {
	if link.CAFile == "" {
		return nil
	}
	validation := &tlsv3.CertificateValidationContext{TrustedCa: file(link.CAFile)}
	if link.SNI != "" {
		for _, kind := range []tlsv3.SubjectAltNameMatcher_SanType{
			tlsv3.SubjectAltNameMatcher_DNS, tlsv3.SubjectAltNameMatcher_URI, tlsv3.SubjectAltNameMatcher_IP_ADDRESS,
		} {
			validation.MatchTypedSubjectAltNames = append(validation.MatchTypedSubjectAltNames, &tlsv3.SubjectAltNameMatcher{SanType: kind, Matcher: exactly(link.SNI)})
		}
	}
	common := &tlsv3.CommonTlsContext{ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation}}
	if proxy.Protocol(link.Protocol).IsHTTP2() {
		common.AlpnProtocols = []string{"h2"}
	}
	if link.CertFile != "" {
		common.TlsCertificates = []*tlsv3.TlsCertificate{{CertificateChain: file(link.CertFile), PrivateKey: file(link.KeyFile)}}
	}
	return tlsSocket(&tlsv3.UpstreamTlsContext{Sni: link.SNI, CommonTlsContext: common})
}

func (b *builder) linkChain(link *proxy.Link, cluster string) *listenerv3.FilterChain {
	protocol, stats := proxy.Protocol(link.Protocol), upstreamStats(link.Service, b.Datacenter)
	chain := &listenerv3.FilterChain{
		FilterChainMatch: &listenerv3.FilterChainMatch{ServerNames: []string{cluster}},
		TransportSocket:  b.inboundTLS(link.Service, protocol),
	}
	if !protocol.IsHTTP() {
		chain.Filters = []*listenerv3.Filter{b.connectionRBAC(link.Intentions), b.tcpProxy(stats, cluster)}
		return chain
	}
	action := toCluster(cluster)
	action.Timeout, action.HashPolicy = timeout(link.Resolver.RequestTimeout), hashPolicies(link.Resolver.LoadBalancer)
	action.HostRewriteSpecifier = &routev3.RouteAction_AutoHostRewrite{AutoHostRewrite: wrapperspb.Bool(!link.DisableAutoHostRewrite)}
	b.addRoutes(cluster, anyHost(cluster, everyPath(action)))
	m := b.newHTTPManager(stats, protocol)
	b.guardRequests(m, link.Intentions)
	b.passIdentityOn(m)
	chain.Filters = []*listenerv3.Filter{b.withNamedRoutes(m, cluster)}
	return chain
}
