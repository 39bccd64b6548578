package translate

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	bridgev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_http1_bridge/v3"
	grpcstatsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	inspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/agent/internal/xds/proxy"
)

const (
	loopback   = "127.0.0.1"
	anyAddress = "0.0.0.0"

	httpManagerName = "envoy.filters.network.http_connection_manager"
)

// A place is a TCP address, or the path of a Unix socket.
type place struct {
	host string
	port int
	path string
	mode uint32
}

func (p place) String() string {
	return cmp.Or(p.path, p.host+":"+strconv.Itoa(p.port))
}

func (p place) address() *corev3.Address {
	if p.path != "" {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: p.path, Mode: p.mode}}}
	}
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: strings.Trim(p.host, "[]"), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(p.port)},
	}}}
}

func (b *builder) newListener(name string, at place, direction corev3.TrafficDirection) *listenerv3.Listener {
	return &listenerv3.Listener{Name: name + ":" + at.String(), Address: at.address(), TrafficDirection: direction, AccessLog: b.logs.unmatched}
}

func connectionBalance(setting string) *listenerv3.Listener_ConnectionBalanceConfig {
	if setting != "exact_balance" {
		return nil
	}
	return &listenerv3.Listener_ConnectionBalanceConfig{BalanceType: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance_{
		ExactBalance: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance{},
	}}
}

func listenerFilter(name string, config proto.Message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{Name: name, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: pack(config)}}
}

func tlsInspector() *listenerv3.ListenerFilter {
	return listenerFilter("envoy.filters.listener.tls_inspector", &inspectorv3.TlsInspector{})
}

// originalDestination restores the address that was dialled before the kernel redirected the connection.
func originalDestination() *listenerv3.ListenerFilter {
	return listenerFilter("envoy.filters.listener.original_dst", &originaldstv3.OriginalDst{})
}

func networkFilter(name string, config proto.Message) *listenerv3.Filter {
	return &listenerv3.Filter{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(config)}}
}

func httpFilter(name string, config proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: pack(config)}}
}

// statName avoids the colon, which separates a name from its value in statsd.
func statName(name string) string { return strings.ReplaceAll(name, ":", "_") }

func upstreamStats(service, datacenter string) string {
	return "upstream." + service + ".default.default." + datacenter
}

func (b *builder) newTCPProxy(stats, cluster string) *tcpproxyv3.TcpProxy {
	return &tcpproxyv3.TcpProxy{
		StatPrefix: statName(stats), AccessLog: b.logs.all, ClusterSpecifier: &tcpproxyv3.TcpProxy_Cluster{Cluster: cluster},
	}
}

func tcpFilter(p *tcpproxyv3.TcpProxy) *listenerv3.Filter {
	return networkFilter("envoy.filters.network.tcp_proxy", p)
}

func (b *builder) tcpProxy(stats, cluster string) *listenerv3.Filter {
	return tcpFilter(b.newTCPProxy(stats, cluster))
}

// newHTTPManager returns one without routes.
func (b *builder) newHTTPManager(stats string, protocol proxy.Protocol) *hcmv3.HttpConnectionManager {
	m := &hcmv3.HttpConnectionManager{
		StatPrefix: statName(stats), AccessLog: b.logs.all,
		// By default a proxy passes traces on, and starts none.
		Tracing:             cmp.Or(b.tracing, &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}),
		UpgradeConfigs:      []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: "websocket"}},
		MaxRequestHeadersKb: unlessZero(b.Settings.MaxRequestHeadersKB),
	}
	if protocol.IsHTTP2() {
		m.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{}
	}
	if protocol == "grpc" {
		allMethods := &grpcstatsv3.FilterConfig_StatsForAllMethods{StatsForAllMethods: wrapperspb.Bool(true)}
		m.HttpFilters = []*hcmv3.HttpFilter{
			httpFilter("envoy.filters.http.grpc_stats", &grpcstatsv3.FilterConfig{PerMethodStatSpecifier: allMethods}),
			httpFilter("envoy.filters.http.grpc_http1_bridge", &bridgev3.Config{}),
		}
	}
	m.HttpFilters = append(m.HttpFilters, httpFilter("envoy.filters.http.router", &routerv3.Router{}))
	return m
}

// withRoutes completes a manager with routes of its own.
func withRoutes(m *hcmv3.HttpConnectionManager, name string, hosts ...*routev3.VirtualHost) *listenerv3.Filter {
	m.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: &routev3.RouteConfiguration{Name: name, VirtualHosts: hosts}}
	return networkFilter(httpManagerName, m)
}

// withNamedRoutes completes a manager with routes that can change without it.
func (b *builder) withNamedRoutes(m *hcmv3.HttpConnectionManager, name string) *listenerv3.Filter {
	m.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: name, ConfigSource: b.fetched()}}
	return networkFilter(httpManagerName, m)
}

func chainOf(filters ...*listenerv3.Filter) *listenerv3.FilterChain {
	return &listenerv3.FilterChain{Filters: filters}
}

func addressRanges(addresses ...netip.Addr) (ranges []*corev3.CidrRange) {
	for _, a := range addresses {
		ranges = append(ranges, addressRange(netip.PrefixFrom(a, a.BitLen())))
	}
	return ranges
}

func addressRange(p netip.Prefix) *corev3.CidrRange {
	return &corev3.CidrRange{AddressPrefix: p.Addr().String(), PrefixLen: unlessZero(uint32(p.Bits()))}
}

// withAndWithoutPort returns the ways in which a request's Host can name a host.
func withAndWithoutPort(host string, port int) []string {
	if _, _, err := net.SplitHostPort(host); err == nil {
		return []string{host}
	}
	return []string{host, net.JoinHostPort(host, strconv.Itoa(port))}
}
