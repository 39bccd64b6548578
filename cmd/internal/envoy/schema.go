package envoy

import (
	"net/netip"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// These are the messages of Envoy's v3 API that a bootstrap uses, with only the fields that it sets.

const typePrefix = "type.googleapis.com/envoy."

// raw is a message in JSON. It stands where a user's messages are mixed with ours.
type raw = jsontext.Value

// encode takes one of the structs of this file, a string or a list of messages.
func encode(message any) raw {
	text, err := json.Marshal(message, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // they hold only strings, numbers and JSON that has been checked
	}
	return text
}

type bootstrap struct {
	Admin              admin            `json:"admin"`
	Node               node             `json:"node"`
	LayeredRuntime     layeredRuntime   `json:"layered_runtime"`
	StaticResources    staticResources  `json:"static_resources"`
	StatsSinks         []raw            `json:"stats_sinks,omitempty"`
	StatsConfig        raw              `json:"stats_config"`
	StatsFlushInterval string           `json:"stats_flush_interval,omitzero"`
	DeferredStats      deferredStats    `json:"deferred_stat_options,omitzero"`
	Tracing            raw              `json:"tracing,omitzero"`
	DynamicResources   dynamicResources `json:"dynamic_resources"`
}

type deferredStats struct {
	Enabled bool `json:"enable_deferred_creation_stats"`
}

type admin struct {
	AccessLog []raw   `json:"access_log,omitempty"`
	Address   address `json:"address"`
}

type node struct {
	Cluster  string       `json:"cluster"`
	ID       string       `json:"id"`
	Metadata nodeMetadata `json:"metadata"`
}

type nodeMetadata struct {
	NodeName  string `json:"node_name,omitzero"`
	Namespace string `json:"namespace"`
	Partition string `json:"partition"`
}

type layeredRuntime struct {
	Layers []runtimeLayer `json:"layers"`
}

type runtimeLayer struct {
	Name   string        `json:"name"`
	Static runtimeValues `json:"static_layer"`
}

type runtimeValues struct {
	MaxRegexSize int `json:"re2.max_program_size.error_level"`
}

type staticResources struct {
	Clusters  []raw `json:"clusters"`
	Listeners []raw `json:"listeners,omitempty"`
}

type dynamicResources struct {
	LDS configSource    `json:"lds_config"`
	CDS configSource    `json:"cds_config"`
	ADS apiConfigSource `json:"ads_config"`
}

type configSource struct {
	ADS                 struct{} `json:"ads"`
	InitialFetchTimeout string   `json:"initial_fetch_timeout"`
	ResourceAPIVersion  string   `json:"resource_api_version"`
}

type apiConfigSource struct {
	APIType             string `json:"api_type"`
	TransportAPIVersion string `json:"transport_api_version"`
	// Envoy takes one message for a list of one. Consul writes it so, and scripts read the token from it.
	GRPCServices grpcService `json:"grpc_services"`
}

type grpcService struct {
	InitialMetadata []header  `json:"initial_metadata"`
	EnvoyGRPC       envoyGRPC `json:"envoy_grpc"`
}

type header struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

type envoyGRPC struct {
	ClusterName string      `json:"cluster_name"`
	RetryPolicy retryPolicy `json:"retry_policy"`
}

type retryPolicy struct {
	BackOff backOff `json:"retry_back_off"`
}

type backOff struct {
	BaseInterval string `json:"base_interval"`
	MaxInterval  string `json:"max_interval"`
}

type address struct {
	Socket socketAddress `json:"socket_address,omitzero"`
	Pipe   pipe          `json:"pipe,omitzero"`
}

type socketAddress struct {
	Address string `json:"address"`
	Port    uint16 `json:"port_value"`
}

type pipe struct {
	Path string `json:"path"`
}

func ipAddress(a netip.AddrPort) address {
	return address{Socket: socketAddress{Address: a.Addr().String(), Port: a.Port()}}
}

// An extension is a filter, a sink, a logger or a transport socket. T has an "@type".
type extension[T any] struct {
	Name   string `json:"name"`
	Config T      `json:"typed_config"`
}

type cluster struct {
	Name            string                `json:"name"`
	Type            string                `json:"type"`
	ConnectTimeout  string                `json:"connect_timeout"`
	TransportSocket extension[tlsContext] `json:"transport_socket,omitzero"`
	Protocol        protocolOptions       `json:"typed_extension_protocol_options,omitzero"`
	LoadAssignment  loadAssignment        `json:"load_assignment"`
}

type protocolOptions struct {
	HTTP http2Only `json:"envoy.extensions.upstreams.http.v3.HttpProtocolOptions"`
}

type http2Only struct {
	Type     string `json:"@type"`
	Explicit struct {
		HTTP2 struct{} `json:"http2_protocol_options"`
	} `json:"explicit_http_config"`
}

type loadAssignment struct {
	ClusterName string     `json:"cluster_name"`
	Endpoints   []locality `json:"endpoints"`
}

type locality struct {
	Endpoints []lbEndpoint `json:"lb_endpoints"`
}

type lbEndpoint struct {
	Endpoint endpoint `json:"endpoint"`
}

type endpoint struct {
	Address address `json:"address"`
}

func staticCluster(name, connectTimeout string, at address) cluster {
	return cluster{
		Name: name, Type: "STATIC", ConnectTimeout: connectTimeout,
		LoadAssignment: loadAssignment{ClusterName: name, Endpoints: []locality{{Endpoints: []lbEndpoint{{endpoint{at}}}}}},
	}
}

type tlsContext struct {
	Type   string    `json:"@type"`
	Common commonTLS `json:"common_tls_context"`
}

type commonTLS struct {
	ALPN         []string         `json:"alpn_protocols,omitempty"`
	Certificates []tlsCertificate `json:"tls_certificates,omitempty"`
	Validation   validation       `json:"validation_context,omitzero"`
}

type tlsCertificate struct {
	Chain dataSource `json:"certificate_chain"`
	Key   dataSource `json:"private_key"`
}

type validation struct {
	TrustedCA dataSource `json:"trusted_ca"`
}

type dataSource struct {
	Filename string `json:"filename,omitzero"`
	Inline   string `json:"inline_string,omitzero"`
}

// tlsSocket takes "Upstream" or "Downstream".
func tlsSocket(side string, common commonTLS) extension[tlsContext] {
	return extension[tlsContext]{"tls", tlsContext{typePrefix + "extensions.transport_sockets.tls.v3." + side + "TlsContext", common}}
}

type listener struct {
	Name         string        `json:"name"`
	Address      address       `json:"address"`
	FilterChains []filterChain `json:"filter_chains"`
}

type filterChain struct {
	Filters         []extension[connectionManager] `json:"filters"`
	TransportSocket extension[tlsContext]          `json:"transport_socket,omitzero"`
}

type connectionManager struct {
	Type          string                  `json:"@type"`
	StatPrefix    string                  `json:"stat_prefix"`
	NormalizePath bool                    `json:"normalize_path"`
	Routes        routeConfig             `json:"route_config"`
	Filters       []extension[httpRouter] `json:"http_filters"`
}

type httpRouter struct {
	Type string `json:"@type"`
}

type routeConfig struct {
	Name         string        `json:"name"`
	VirtualHosts []virtualHost `json:"virtual_hosts"`
}

type virtualHost struct {
	Name    string   `json:"name"`
	Domains []string `json:"domains"`
	Routes  []route  `json:"routes"`
}

type route struct {
	Match  routeMatch  `json:"match"`
	Action routeAction `json:"route"`
}

type routeMatch struct {
	Path   string `json:"path,omitzero"`
	Prefix string `json:"prefix,omitzero"`
}

type routeAction struct {
	Cluster       string `json:"cluster"`
	PrefixRewrite string `json:"prefix_rewrite"`
}

type statsdSink struct {
	Type    string  `json:"@type"`
	Address address `json:"address"`
}

type statsConfig struct {
	Tags        []statsTag `json:"stats_tags"`
	DefaultTags bool       `json:"use_all_default_tags"`
}

type statsTag struct {
	Name  string `json:"tag_name"`
	Regex string `json:"regex,omitzero"`
	Fixed string `json:"fixed_value,omitzero"`
}

type accessLog struct {
	Type   string    `json:"@type"`
	Path   string    `json:"path,omitzero"`
	Format logFormat `json:"log_format,omitzero"`
}

type logFormat struct {
	JSON raw        `json:"json_format,omitzero"`
	Text dataSource `json:"text_format_source,omitzero"`
}
