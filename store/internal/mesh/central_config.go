package mesh

import (
	"cmp"
	"slices"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// ProxyDefaults is what the config entries say of one proxy.
type ProxyDefaults struct {
	// Proxy holds the settings of the proxy itself, and in Upstreams those of each upstream.
	Proxy model.Proxy
	// GatewayByDefault names, in order, the upstreams whose MeshGateway is only the default for all. A proxy's
	// own outranks that, but not an override.
	GatewayByDefault []string `json:",omitempty"`
}

// CentralConfig asks for what proxy-defaults and service-defaults say of the proxies of a service.
// It leaves out the service's own entry unless the caller may read the service.
type CentralConfig struct {
	Service   string
	Upstreams NameList `json:",omitzero"`
}

var _ = engine.DefineQuery[CentralConfig]("central-config")

// CentralConfigOf returns the query for the defaults of p.
func CentralConfigOf(p *model.Proxy) CentralConfig {
	var names []string
	for i := range p.Upstreams {
		if u := &p.Upstreams[i]; isService(u) {
			names = append(names, u.DestinationName)
		}
	}
	return CentralConfig{Service: p.DestinationServiceName, Upstreams: ListNames(names...)}
}

// CentralConfigFor returns the query for the defaults of a proxy or a gateway. A gateway has no
// destination, and goes by its own name.
func CentralConfigFor(s *model.Service) CentralConfig {
	if s.Kind == model.ConnectProxy {
		return CentralConfigOf(&s.Proxy)
	}
	return CentralConfig{Service: s.Name}
}

func isService(u *model.Upstream) bool { return cmp.Or(u.DestinationType, "service") == "service" }

// Topics has the one entry that counts for every proxy. The read adds the others.
func (CentralConfig) Topics() []cache.Topic {
	return []cache.Topic{entryTopic(configentry.KindProxyDefaults, configentry.ProxyDefaultsName)}
}

// defaultsEntry is the part of a proxy-defaults or service-defaults entry that proxies are given.
type defaultsEntry struct {
	model.Proxy `json:",embed"`

	Protocol                  string
	MaxInboundConnections     int
	LocalConnectTimeoutMs     int
	LocalRequestTimeoutMs     int
	MaxRequestHeadersKB       int
	BalanceInboundConnections string
	UpstreamConfig            struct {
		Defaults  upstreamDefaults
		Overrides []upstreamDefaults
	}
}

type upstreamDefaults struct {
	Name, Peer, Protocol                string
	EnvoyListenerJSON, EnvoyClusterJSON string
	BalanceOutboundConnections          string
	ConnectTimeoutMs                    int
	Limits, PassiveHealthCheck          any
	MeshGateway                         model.MeshGateway
}

func getDefaultsEntry(tx *engine.Reader, kind, name string) (e defaultsEntry, err error) {
	if err := dependOnEntry(tx, kind, name); err != nil {
		return e, err
	}
	settings, err := sqlite.SelectValue[string](tx.Conn, `SELECT settings FROM config_entries WHERE kind = ? AND name = ?`, kind, name)
	if err != nil {
		return e, err
	}
	err = model.FromJSON(settings, &e)
	return e, err
}

func (q CentralConfig) Read(tx *engine.ReadTx) (ProxyDefaults, error) {
	global, err := getDefaultsEntry(tx.Reader, configentry.KindProxyDefaults, configentry.ProxyDefaultsName)
	if err != nil {
		return ProxyDefaults{}, err
	}
	// The entry counts even if it is hidden, or the index would go back when a token loses the right to it.
	if err := dependOnEntry(tx.Reader, configentry.KindServiceDefaults, q.Service); err != nil {
		return ProxyDefaults{}, err
	}
	var own defaultsEntry
	if tx.May(model.ServiceResource.Read(q.Service)) {
		own, err = getDefaultsEntry(tx.Reader, configentry.KindServiceDefaults, q.Service)
		if err != nil {
			return ProxyDefaults{}, err
		}
	}
	own.Config = withoutZeros(model.Opaque{
		"protocol":                    own.Protocol,
		"max_inbound_connections":     own.MaxInboundConnections,
		"local_connect_timeout_ms":    own.LocalConnectTimeoutMs,
		"local_request_timeout_ms":    own.LocalRequestTimeoutMs,
		"max_request_headers_kb":      own.MaxRequestHeadersKB,
		"balance_inbound_connections": own.BalanceInboundConnections,
	})
	proxy := mergeProxy(own.Proxy, &global.Proxy)

	names := q.Upstreams.names()
	for _, override := range own.UpstreamConfig.Overrides {
		names = append(names, override.Name)
	}
	slices.Sort(names)
	globalProtocol, _ := global.Config["protocol"].(string)
	var gatewayByDefault []string
	for _, name := range slices.Compact(names) {
		theirs, err := getDefaultsEntry(tx.Reader, configentry.KindServiceDefaults, name)
		if err != nil {
			return ProxyDefaults{}, err
		}
		u, gatewayOverridden := own.upstream(name, cmp.Or(theirs.Protocol, globalProtocol))
		proxy.Upstreams = append(proxy.Upstreams, u)
		if u.MeshGateway.Mode != "" && !gatewayOverridden {
			gatewayByDefault = append(gatewayByDefault, name)
		}
		// The answer repeats the defaults for each upstream.
		repeated := &own.UpstreamConfig.Defaults
		if err := tx.KeepRow(len(name) + len(repeated.EnvoyListenerJSON) + len(repeated.EnvoyClusterJSON)); err != nil {
			return ProxyDefaults{}, err
		}
	}
	return ProxyDefaults{Proxy: proxy, GatewayByDefault: gatewayByDefault}, nil
}

// upstream lays an override over the defaults for all upstreams, and those over the protocol that
// the upstream itself speaks.
func (e *defaultsEntry) upstream(name, protocol string) (u model.Upstream, gatewayOverridden bool) {
	layers := []upstreamDefaults{{Protocol: protocol}, e.UpstreamConfig.Defaults}
	for _, override := range e.UpstreamConfig.Overrides {
		if override.Name == name && override.Peer == "" {
			layers = append(layers, override)
			gatewayOverridden = gatewayOverridden || override.MeshGateway.Mode != ""
		}
	}
	u = model.Upstream{DestinationType: "service", DestinationName: name, CentrallyConfigured: true}
	for _, l := range layers {
		u.MeshGateway = cmp.Or(l.MeshGateway, u.MeshGateway)
		u.Config = mergeConfig(withoutZeros(model.Opaque{
			"protocol":                     l.Protocol,
			"connect_timeout_ms":           l.ConnectTimeoutMs,
			"limits":                       l.Limits,
			"passive_health_check":         l.PassiveHealthCheck,
			"envoy_listener_json":          l.EnvoyListenerJSON,
			"envoy_cluster_json":           l.EnvoyClusterJSON,
			"balance_outbound_connections": l.BalanceOutboundConnections,
		}), u.Config)
	}
	return u, gatewayOverridden
}
