package translate

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/agent/internal/mesh"
	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

const rootsSecret = "mesh-roots"

func leafSecret(service string) string { return "mesh-leaf:" + service }

func inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

func file(path string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}

func (b *builder) addRoots() {
	b.config.Secrets[rootsSecret] = encode(rootsSecret, &tlsv3.Secret{Name: rootsSecret, Type: &tlsv3.Secret_ValidationContext{
		ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: inline(b.Roots)},
	}})
}

func (b *builder) addLeaf(leaf proxy.Leaf) {
	name := leafSecret(leaf.Service)
	b.config.Secrets[name] = encode(name, &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{
		TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: inline(leaf.Certificate), PrivateKey: inline(leaf.Key)},
	}})
}

func secretFromAgent(name string) *tlsv3.SdsSecretConfig {
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: fromAgent()}
}

// meshTLS shows a service's leaf, and requires of the peer a certificate of the mesh with a URI that one of peers matches.
func meshTLS(service string, parameters *store.TLSParameters, peers ...*matcherv3.StringMatcher) *tlsv3.CommonTlsContext {
	validation := new(tlsv3.CertificateValidationContext)
	for _, peer := range peers {
		validation.MatchTypedSubjectAltNames = append(validation.MatchTypedSubjectAltNames, &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: peer})
	}
	return &tlsv3.CommonTlsContext{
		TlsParams:                      tlsParameters(parameters),
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secretFromAgent(leafSecret(service))},
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				ValidationContextSdsSecretConfig: secretFromAgent(rootsSecret),
				DefaultValidationContext:         validation,
			},
		},
	}
}

// inboundTLS accepts services only. The same root signs the certificates of agents, whose holders choose
// the DNS names in them, and Envoy's RBAC would take such a name for an identity too.
func (b *builder) inboundTLS(service string, protocol proxy.Protocol) *corev3.TransportSocket {
	var parameters *store.TLSParameters
	if b.Mesh.TLS != nil {
		parameters = b.Mesh.TLS.Incoming
	}
	common := meshTLS(service, parameters, startsWith("spiffe://"+b.TrustDomain+"/ns/"))
	common.AlpnProtocols = alpn(protocol)
	return tlsSocket(&tlsv3.DownstreamTlsContext{CommonTlsContext: common, RequireClientCertificate: wrapperspb.Bool(true)})
}

// outboundTLS accepts only the identity of that service.
func (b *builder) outboundTLS(sni, datacenter, service string) *corev3.TransportSocket {
	id := mesh.ServiceID(b.TrustDomain, cmp.Or(datacenter, b.Datacenter), service).String()
	return tlsSocket(&tlsv3.UpstreamTlsContext{Sni: sni, CommonTlsContext: meshTLS(b.Leaf.Service, b.outgoingParameters(), exactly(id))})
}

// queryTLS accepts the identity of a prepared query's service, wherever the query may find it.
func (b *builder) queryTLS(sni, home string, q proxy.Queried) *corev3.TransportSocket {
	if !q.Anywhere && len(q.Failover) == 0 {
		return b.outboundTLS(sni, home, q.Service)
	}
	peers := []*matcherv3.StringMatcher{matching(b.identityPattern(namePattern(q.Service)))}
	if !q.Anywhere {
		peers = nil
		for _, datacenter := range slices.Concat([]string{home}, q.Failover) {
			peers = append(peers, exactly(mesh.ServiceID(b.TrustDomain, strings.ToLower(datacenter), q.Service).String()))
		}
	}
	return tlsSocket(&tlsv3.UpstreamTlsContext{Sni: sni, CommonTlsContext: meshTLS(b.Leaf.Service, b.outgoingParameters(), peers...)})
}

// outgoingParameters offers TLS 1.3 if the mesh accepts nothing less. As a client, Envoy stops at 1.2 by default.
func (b *builder) outgoingParameters() *store.TLSParameters {
	tls := b.Mesh.TLS
	if tls == nil {
		return nil
	}
	if tls.Incoming == nil || tls.Incoming.TLSMinVersion != "TLSv1_3" {
		return tls.Outgoing
	}
	raised := *cmp.Or(tls.Outgoing, &store.TLSParameters{})
	if raised.TLSMaxVersion == "" || raised.TLSMaxVersion == "TLS_AUTO" {
		raised.TLSMaxVersion = "TLSv1_3"
	}
	return &raised
}

func tlsSocket(context proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: pack(context)}}
}

func alpn(protocol proxy.Protocol) []string {
	switch {
	case protocol.IsHTTP2():
		return []string{"h2", "http/1.1"}
	case protocol.IsHTTP():
		return []string{"http/1.1"}
	}
	return nil
}

// openSSLNames has Envoy's names for the cipher suites that entries name as IANA does.
var openSSLNames = map[string]string{
	"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256":       "ECDHE-ECDSA-AES128-GCM-SHA256",
	"TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384":       "ECDHE-ECDSA-AES256-GCM-SHA384",
	"TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256": "ECDHE-ECDSA-CHACHA20-POLY1305",
	"TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA":          "ECDHE-ECDSA-AES128-SHA",
	"TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA":          "ECDHE-ECDSA-AES256-SHA",
	"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256":         "ECDHE-RSA-AES128-GCM-SHA256",
	"TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384":         "ECDHE-RSA-AES256-GCM-SHA384",
	"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256":   "ECDHE-RSA-CHACHA20-POLY1305",
	"TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA":            "ECDHE-RSA-AES128-SHA",
	"TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA":            "ECDHE-RSA-AES256-SHA",
	"TLS_RSA_WITH_AES_128_GCM_SHA256":               "AES128-GCM-SHA256",
	"TLS_RSA_WITH_AES_256_GCM_SHA384":               "AES256-GCM-SHA384",
	"TLS_RSA_WITH_AES_128_CBC_SHA":                  "AES128-SHA",
	"TLS_RSA_WITH_AES_256_CBC_SHA":                  "AES256-SHA",
}

func tlsParameters(p *store.TLSParameters) *tlsv3.TlsParameters {
	if p == nil {
		return nil
	}
	versions := tlsv3.TlsParameters_TlsProtocol_value
	parameters := &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: tlsv3.TlsParameters_TlsProtocol(versions[p.TLSMinVersion]),
		TlsMaximumProtocolVersion: tlsv3.TlsParameters_TlsProtocol(versions[p.TLSMaxVersion]),
	}
	// As a client, Envoy stops at 1.2 by default, and would be left with no version at all.
	if p.TLSMinVersion == "TLSv1_3" {
		parameters.TlsMaximumProtocolVersion = tlsv3.TlsParameters_TLSv1_3
	}
	for _, suite := range p.CipherSuites {
		parameters.CipherSuites = append(parameters.CipherSuites, cmp.Or(openSSLNames[suite], suite))
	}
	return parameters
}
