package translate

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

// sdsTimeout bounds a request to a user's own secret discovery service.
const sdsTimeout = 5 * time.Second

func (b *builder) ingressGateway() {
	b.addLeaf(b.Leaf)
	var hosts []string
	for _, binding := range b.bindings() {
		if !slices.Contains(hosts, binding.at.host) {
			hosts = append(hosts, binding.at.host)
		}
	}
	for _, entry := range b.Ingress.Entry.Listeners {
		services := b.Ingress.Services[entry.Port]
		if len(services) == 0 {
			continue
		}
		name := entry.Protocol
		var chains []*listenerv3.FilterChain
		var routes []string
		if proxy.Protocol(entry.Protocol).IsHTTP() {
			chains, routes = b.ingressHTTP(entry, services)
		} else {
			name, chains = services[0].Name, b.ingressTCP(entry, services[0])
		}
		for _, host := range hosts {
			l := b.newListener(name, place{host: host, port: entry.Port}, corev3.TrafficDirection_OUTBOUND)
			if len(chains) == 0 {
				b.keep(l.Name)
				continue
			}
			l.FilterChains = chains
			if chains[0].FilterChainMatch != nil {
				l.ListenerFilters = []*listenerv3.ListenerFilter{tlsInspector()}
			}
			b.addInbound(l, routes...)
		}
	}
}

// ingressClusters adds those of a service, and reports whether it can be served on the listener.
func (b *builder) ingressClusters(entry store.IngressListener, s proxy.IngressService) bool {
	if s.Chain == nil {
		return false
	}
	if s.Chain.Protocol != entry.Protocol {
		// The chain and the entry are followed apart, so one may be ahead of the other.
		b.fault(fmt.Errorf("the service %q speaks %s, and its listener on port %d %s", s.Name, s.Chain.Protocol, entry.Port, entry.Protocol))
		return false
	}
	c := &s.Config
	t := tuning{proxy.Limits{MaxConnections: c.MaxConnections, MaxPendingRequests: c.MaxPendingRequests, MaxConcurrentRequests: c.MaxConcurrentRequests}, c.PassiveHealthCheck}
	if d := b.Ingress.Entry.Defaults; d != nil {
		t.limits.MaxConnections = cmp.Or(t.limits.MaxConnections, d.MaxConnections)
		t.limits.MaxPendingRequests = cmp.Or(t.limits.MaxPendingRequests, d.MaxPendingRequests)
		t.limits.MaxConcurrentRequests = cmp.Or(t.limits.MaxConcurrentRequests, d.MaxConcurrentRequests)
		t.passive = mergePassive(t.passive, d.PassiveHealthCheck)
	}
	b.chainClusters(s.Chain, t)
	return true
}

func mergePassive(own, base *store.PassiveHealthCheck) *store.PassiveHealthCheck {
	if own == nil || base == nil {
		return cmp.Or(own, base)
	}
	return &store.PassiveHealthCheck{
		Interval: cmp.Or(own.Interval, base.Interval), MaxFailures: cmp.Or(own.MaxFailures, base.MaxFailures),
		Consecutive5xx:                     cmp.Or(own.Consecutive5xx, base.Consecutive5xx),
		EnforcingConsecutive5xx:            cmp.Or(own.EnforcingConsecutive5xx, base.EnforcingConsecutive5xx),
		ConsecutiveGatewayFailure:          cmp.Or(own.ConsecutiveGatewayFailure, base.ConsecutiveGatewayFailure),
		EnforcingConsecutiveGatewayFailure: cmp.Or(own.EnforcingConsecutiveGatewayFailure, base.EnforcingConsecutiveGatewayFailure),
		MaxEjectionPercent:                 cmp.Or(own.MaxEjectionPercent, base.MaxEjectionPercent),
		BaseEjectionTime:                   cmp.Or(own.BaseEjectionTime, base.BaseEjectionTime),
	}
}

func (b *builder) ingressTCP(entry store.IngressListener, s proxy.IngressService) []*listenerv3.FilterChain {
	if !b.ingressClusters(entry, s) {
		return nil
	}
	chain := chainOf(b.tcpProxy(upstreamStats(s.Name, s.Chain.Datacenter), clusterName(s.Chain, onlyTarget(s.Chain))))
	chain.TransportSocket = b.ingressTLS(b.listenerTLS(entry), entry)
	return []*listenerv3.FilterChain{chain}
}

// ingressHTTP returns a chain for each service with a certificate of its own, and then one for the others.
func (b *builder) ingressHTTP(entry store.IngressListener, services []proxy.IngressService) (chains []*listenerv3.FilterChain, routes []string) {
	add := func(name string, tls store.IngressTLS, hosts ...*routev3.VirtualHost) *listenerv3.FilterChain {
		b.addRoutes(name, hosts...)
		chain := chainOf(b.withNamedRoutes(b.newHTTPManager("ingress_upstream_"+name, proxy.Protocol(entry.Protocol)), name))
		chain.TransportSocket = b.ingressTLS(tls, entry)
		chains, routes = append(chains, chain), append(routes, name)
		return chain
	}
	port, tls := strconv.Itoa(entry.Port), b.listenerTLS(entry)
	var shared []*routev3.VirtualHost
	taken := map[string]bool{}
	for _, s := range services {
		if !b.ingressClusters(entry, s) {
			continue
		}
		host := ingressHost(entry, s, taken)
		switch {
		case len(host.Domains) == 0:
		case s.Config.TLS == nil || s.Config.TLS.SDS == nil:
			shared = append(shared, host)
		default:
			own := tls
			own.SDS = mergeSDS(store.IngressTLS{SDS: s.Config.TLS.SDS}, tls).SDS
			add(port+"_"+s.Name, own, host).FilterChainMatch = &listenerv3.FilterChainMatch{ServerNames: serverNames(s.Config.Hosts)}
		}
	}
	if len(shared) > 0 {
		add(port, tls, shared...)
	}
	return chains, routes
}

// ingressHost leaves out the domains that are taken. For one that is there twice, Envoy would refuse all routes.
func ingressHost(entry store.IngressListener, s proxy.IngressService, taken map[string]bool) *routev3.VirtualHost {
	host := &routev3.VirtualHost{Name: s.Name, Routes: routesOf(s.Chain)}
	names := s.Config.Hosts
	if len(names) == 0 {
		names = []string{s.Name + ".ingress.*"}
	}
	for _, name := range names {
		for _, domain := range withAndWithoutPort(name, entry.Port) {
			if lower := strings.ToLower(domain); !taken[lower] {
				taken[lower] = true
				host.Domains = append(host.Domains, domain)
			}
		}
	}
	host.RequestHeadersToAdd, host.RequestHeadersToRemove = headerChanges(s.Config.RequestHeaders)
	host.ResponseHeadersToAdd, host.ResponseHeadersToRemove = headerChanges(s.Config.ResponseHeaders)
	return host
}

func serverNames(hosts []string) (names []string) {
	for _, host := range hosts {
		if name, _, err := net.SplitHostPort(host); err == nil {
			host = name
		}
		names = append(names, strings.ToLower(host))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// listenerTLS lays a listener's settings over the gateway's.
func (b *builder) listenerTLS(entry store.IngressListener) store.IngressTLS {
	base := b.Ingress.Entry.TLS
	if entry.TLS == nil {
		return base
	}
	tls := mergeSDS(*entry.TLS, base)
	tls.Enabled = tls.Enabled || base.Enabled
	tls.TLSMinVersion, tls.TLSMaxVersion = cmp.Or(tls.TLSMinVersion, base.TLSMinVersion), cmp.Or(tls.TLSMaxVersion, base.TLSMaxVersion)
	if len(tls.CipherSuites) == 0 {
		tls.CipherSuites = base.CipherSuites
	}
	return tls
}

// mergeSDS returns own with what its SDS leaves unset taken from base.
func mergeSDS(own, base store.IngressTLS) store.IngressTLS {
	if own.SDS == nil || base.SDS == nil {
		own.SDS = cmp.Or(own.SDS, base.SDS)
		return own
	}
	merged := *own.SDS
	merged.ClusterName, merged.CertResource = cmp.Or(merged.ClusterName, base.SDS.ClusterName), cmp.Or(merged.CertResource, base.SDS.CertResource)
	own.SDS = &merged
	return own
}

// ingressTLS returns nil for plain text. Clients from outside the mesh show no certificate.
func (b *builder) ingressTLS(tls store.IngressTLS, entry store.IngressListener) *corev3.TransportSocket {
	certificate := secretFromAgent(leafSecret(b.Leaf.Service))
	switch {
	case tls.SDS != nil && tls.SDS.CertResource != "":
		certificate = &tlsv3.SdsSecretConfig{Name: tls.SDS.CertResource, SdsConfig: fromCluster(tls.SDS.ClusterName)}
	case !tls.Enabled:
		return nil
	}
	return tlsSocket(&tlsv3.DownstreamTlsContext{RequireClientCertificate: wrapperspb.Bool(false), CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams: tlsParameters(&tls.TLSParameters), AlpnProtocols: alpn(proxy.Protocol(entry.Protocol)),
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{certificate},
	}})
}

// fromCluster is the source of secrets behind one of the bootstrap's static clusters.
func fromCluster(name string) *corev3.ConfigSource {
	service := &corev3.GrpcService{
		TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: name}},
		Timeout:         timeout(sdsTimeout),
	}
	return &corev3.ConfigSource{ResourceApiVersion: corev3.ApiVersion_V3, ConfigSourceSpecifier: &corev3.ConfigSource_ApiConfigSource{
		ApiConfigSource: &corev3.ApiConfigSource{
			ApiType: corev3.ApiConfigSource_GRPC, TransportApiVersion: corev3.ApiVersion_V3, GrpcServices: []*corev3.GrpcService{service},
		},
	}}
}
