// Package proxy describes what one proxy has to know, in Muster's own types. Package watch gathers
// that, and package translate turns it into Envoy's resources.
package proxy

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	"github.com/muster/muster/store"
)

// An Agent is what a proxy's configuration takes from the agent that serves it.
type Agent struct {
	Datacenter string
	// Address is the advertised one, from which the agent's checks may come.
	Address string
	// DefaultAllow decides a connection or a request that no intention matches.
	DefaultAllow bool
}

// IsLocal reports whether a datacenter is the agent's own, as the one without a name is.
func (a *Agent) IsLocal(datacenter string) bool {
	return datacenter == "" || strings.EqualFold(datacenter, a.Datacenter)
}

// State is all that a proxy's listeners, routes, clusters and secrets depend on. Its endpoints change
// far more often, and are followed apart from it: see [Pool].
type State struct {
	Agent
	// Service is the registration with the config entries merged into it.
	Service  store.Service
	Settings Settings
	Mesh     store.MeshEntry

	TrustDomain string
	// Roots is a bundle in PEM.
	Roots string
	// Leaf identifies the proxy. A terminating gateway has one for each of its Links instead.
	Leaf Leaf

	// These belong to a sidecar. The intentions are those to its service, by precedence.
	Intentions []Intention
	Upstreams  []Upstream
	Exposed    []store.ExposePath
	// Reachable is set in transparent mode.
	Reachable []Reachable

	// Ingress belongs to an ingress gateway, and Links to a terminating one.
	Ingress Ingress
	Links   []Link
	// Exported and Remotes belong to a mesh gateway.
	Exported []Exported
	Remotes  []Remote

	// Faults say what is missing above, and why.
	Faults []error
}

// A Leaf is a certificate with its key, in PEM.
type Leaf struct{ Service, Certificate, Key string }

// An Intention decides for one source, which may be [store.AnyService].
type Intention struct {
	Source string
	// Action is empty if there are Permissions.
	Action      store.IntentionAction
	Permissions []store.IntentionPermission
}

// An Upstream is a service or a prepared query that a sidecar offers to its service.
type Upstream struct {
	store.Upstream
	Settings UpstreamSettings
	// Chain is set for a service, and Queried for a prepared query. With neither, the upstream could not be resolved.
	Chain   *store.Chain
	Queried Queried
}

// Queried is the service that a prepared query selects from.
type Queried struct {
	Service string
	// Failover names the datacenters that it may also be found in. With Anywhere, it may be any.
	Failover []string
	Anywhere bool
}

// IsQuery reports whether the upstream is a prepared query.
func (u *Upstream) IsQuery() bool { return u.DestinationType == "prepared_query" }

// ChainQuery asks for the discovery chain that a proxy follows for the upstream.
func (u *Upstream) ChainQuery(p *store.Proxy) store.DiscoveryChain {
	return store.DiscoveryChain{Service: u.DestinationName, Datacenter: u.Datacenter, Overrides: store.ChainOverrides{
		Protocol: string(u.Settings.Protocol), MeshGateway: cmp.Or(u.MeshGateway, p.MeshGateway).Mode,
		ConnectTimeout: store.Duration(time.Duration(u.Settings.ConnectTimeoutMs) * time.Millisecond),
	}}
}

// ID names the upstream in listeners and routes.
func (u *Upstream) ID() string {
	id := u.DestinationName
	if u.IsQuery() {
		id = "prepared_query:" + id
	}
	if u.Datacenter != "" {
		id += "?dc=" + u.Datacenter
	}
	return id
}

// Reachable is a service that a transparent proxy recognises by the address that was dialled.
type Reachable struct {
	Upstream
	// Virtual addresses stand for the whole service, and Direct ones for one instance each.
	Virtual, Direct []netip.Addr
	// Destination is set if the service stands for addresses outside the mesh.
	Destination *Destination
}

// A Destination is a port at IP addresses or host names, behind a terminating gateway.
type Destination struct {
	Addresses []string
	Port      int
}

// Ingress is an ingress gateway's entry, with its listeners' services resolved.
type Ingress struct {
	Entry store.IngressEntry
	// Services has those of each listener, by port.
	Services map[int][]IngressService
}

// An IngressService is one service behind a listener. A wildcard gives one for each that it matches.
type IngressService struct {
	Name   string
	Config store.IngressService
	// Chain is nil if it could not be resolved.
	Chain *store.Chain
}

// A Link is a service outside the mesh that a terminating gateway stands for.
type Link struct {
	store.GatewayService
	Leaf       Leaf
	Intentions []Intention
	// Protocol is the service's own.
	Protocol string
	Resolver store.ResolverEntry
	// Subsets begins with the whole service, whose name is empty. A Destination has none.
	Subsets []Subset
}

// Exported is a local service that a mesh gateway lets other datacenters reach.
type Exported struct {
	Service  string
	Resolver store.ResolverEntry
	// Subsets begins with the whole service, whose name is empty.
	Subsets []Subset
}

// A Remote is another datacenter's mesh gateways.
type Remote struct {
	Pool Pool
	// LookedUp has them all if the WAN address of one is a host name. That is not known until the datacenter has Answered.
	LookedUp []Endpoint
	Answered bool
}

// A Subset is a part of a gateway's service.
type Subset struct {
	Name string
	Pool Pool
	// Hostnames are the instances that are registered by name, which Envoy has to look up.
	Hostnames []Endpoint
}
