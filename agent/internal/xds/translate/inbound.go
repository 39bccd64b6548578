package translate

import (
	"cmp"
	"fmt"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	limitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/agent/internal/xds/proxy"
)

const (
	publicName   = "public_listener"
	localAppName = "local_app"
)

// localCluster adds the cluster of the sidecar's own service, and returns its name.
func (b *builder) localCluster() string {
	if b.Settings.LocalClusterJSON == "" {
		p := &b.Service.Proxy
		at := place{host: cmp.Or(p.LocalServiceAddress, loopback), port: p.LocalServicePort, path: p.LocalServiceSocketPath}
		b.addCluster(b.appCluster(localAppName, at, b.Settings.Protocol), proxy.Pool{})
		return localAppName
	}
	c, err := parseCluster("envoy_local_cluster_json", b.Settings.LocalClusterJSON)
	if err != nil {
		b.fault(err)
		b.keep(publicName)
		return localAppName
	}
	b.addCluster(c, proxy.Pool{})
	return c.Name
}

func (b *builder) bindAddress() string {
	return cmp.Or(b.Settings.BindAddress, b.Service.Address, anyAddress)
}

// publicListener adds the listener at which the mesh reaches the sidecar's service.
func (b *builder) publicListener(local string) {
	if b.Settings.PublicListenerJSON != "" {
		l, err := b.securedHatch()
		if err != nil {
			// The generated listener is no stand-in: the user's may have filters that keep requests out.
			b.fault(err)
			b.keep("")
			return
		}
		b.addInbound(l)
		return
	}
	at := place{host: b.bindAddress(), port: cmp.Or(int(b.Settings.BindPort), b.Service.Port), path: b.Service.SocketPath}
	l := b.newListener(publicName, at, corev3.TrafficDirection_INBOUND)
	l.ConnectionBalanceConfig = connectionBalance(b.Settings.BalanceInboundConnections)
	chain := chainOf(slices.Concat(b.connectionLimit(), b.publicFilters(local))...)
	chain.TransportSocket = b.inboundTLS(b.Leaf.Service, b.Settings.Protocol)
	l.FilterChains = []*listenerv3.FilterChain{chain}

	// Only redirection tells callers outside the mesh apart: they have dialled the service's own port.
	if p := &b.Service.Proxy; p.MutualTLSMode == "permissive" && p.Mode == "transparent" && p.LocalServicePort != 0 && p.LocalServicePort != at.port {
		plain := chainOf(b.tcpProxy("permissive_"+publicName, local))
		plain.FilterChainMatch = &listenerv3.FilterChainMatch{DestinationPort: unlessZero(uint32(p.LocalServicePort))}
		l.FilterChains = append(l.FilterChains, plain)
		l.ListenerFilters = []*listenerv3.ListenerFilter{originalDestination()}
	}
	b.addInbound(l)
}

func (b *builder) connectionLimit() []*listenerv3.Filter {
	if b.Settings.MaxInboundConnections == 0 {
		return nil
	}
	return []*listenerv3.Filter{networkFilter("envoy.filters.network.connection_limit", &limitv3.ConnectionLimit{
		StatPrefix: "inbound_connection_limit", MaxConnections: wrapperspb.UInt64(uint64(b.Settings.MaxInboundConnections)),
	})}
}

func (b *builder) publicFilters(local string) []*listenerv3.Filter {
	s := &b.Settings
	if !s.Protocol.IsHTTP() {
		tcp := b.newTCPProxy(publicName, local)
		tcp.IdleTimeout = optionalMillis(s.LocalIdleTimeoutMs)
		return []*listenerv3.Filter{b.connectionRBAC(b.Intentions), tcpFilter(tcp)}
	}
	action := toCluster(local)
	action.Timeout, action.IdleTimeout = optionalMillis(s.LocalRequestTimeoutMs), optionalMillis(s.LocalIdleTimeoutMs)
	m := b.newHTTPManager(publicName, s.Protocol)
	b.guardRequests(m, b.Intentions)
	b.passIdentityOn(m)
	return []*listenerv3.Filter{withRoutes(m, publicName, anyHost(publicName, everyPath(action)))}
}

// guardRequests makes a manager enforce intentions, on requests in the one spelling that they are written for.
func (b *builder) guardRequests(m *hcmv3.HttpConnectionManager, intentions []proxy.Intention) {
	m.HttpFilters = slices.Insert(m.HttpFilters, 0, b.requestRBAC(intentions))
	if b.Mesh.HTTP == nil || b.Mesh.HTTP.Incoming == nil || b.Mesh.HTTP.Incoming.RequestNormalization == nil {
		m.NormalizePath = wrapperspb.Bool(true)
		return
	}
	n := b.Mesh.HTTP.Incoming.RequestNormalization
	if !n.InsecureDisablePathNormalization {
		m.NormalizePath = wrapperspb.Bool(true)
	}
	m.MergeSlashes = m.MergeSlashes || n.MergeSlashes
	if action, ok := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_value[n.PathWithEscapedSlashesAction]; ok {
		m.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction(action)
	}
	if action, ok := corev3.HttpProtocolOptions_HeadersWithUnderscoresAction_value[n.HeadersWithUnderscoresAction]; ok {
		m.CommonHttpProtocolOptions = cmp.Or(m.CommonHttpProtocolOptions, &corev3.HttpProtocolOptions{})
		m.CommonHttpProtocolOptions.HeadersWithUnderscoresAction = corev3.HttpProtocolOptions_HeadersWithUnderscoresAction(action)
	}
}

// passIdentityOn tells the service who calls, in X-Forwarded-Client-Cert.
func (b *builder) passIdentityOn(m *hcmv3.HttpConnectionManager) {
	if b.Mesh.HTTP != nil && b.Mesh.HTTP.SanitizeXForwardedClientCert {
		return
	}
	m.ForwardClientCertDetails = hcmv3.HttpConnectionManager_APPEND_FORWARD
	m.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{
		Subject: wrapperspb.Bool(true), Cert: true, Chain: true, Dns: true, Uri: true,
	}
}

// securedHatch returns the user's own public listener, with the mesh's TLS and intentions on every chain.
func (b *builder) securedHatch() (*listenerv3.Listener, error) {
	const key = "envoy_public_listener_json"
	l, err := parseListener(key, b.Settings.PublicListenerJSON)
	if err != nil {
		return nil, err
	}
	chains := slices.Clone(l.FilterChains)
	if l.DefaultFilterChain != nil {
		chains = append(chains, l.DefaultFilterChain)
	}
	for _, chain := range chains {
		chain.TransportSocket = b.inboundTLS(b.Leaf.Service, b.Settings.Protocol)
		m := new(hcmv3.HttpConnectionManager)
		at := slices.IndexFunc(chain.Filters, func(f *listenerv3.Filter) bool { return f.GetTypedConfig().MessageIs(m) })
		if at < 0 || !b.Settings.Protocol.IsHTTP() {
			chain.Filters = slices.Insert(chain.Filters, 0, b.connectionRBAC(b.Intentions))
			continue
		}
		if err := chain.Filters[at].GetTypedConfig().UnmarshalTo(m); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		b.guardRequests(m, b.Intentions)
		chain.Filters[at] = networkFilter(chain.Filters[at].Name, m)
	}
	return l, nil
}
