package store

import (
	"github.com/muster/muster/store/internal/chain"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/mesh"
)

// These are documented in [mesh].
type (
	DiscoveryChain = mesh.DiscoveryChain
	EntryStep      = mesh.EntryStep

	MeshEntry     = mesh.MeshEntry
	ResolverEntry = mesh.ResolverEntry
	IngressEntry  = mesh.IngressEntry
)

// These are documented in [chain].
type (
	ChainOverrides = chain.Overrides
	Chain          = chain.Chain
	ChainNode      = chain.Node
	ChainTarget    = chain.Target
)

// These are parts of config entries, which are documented in [configentry].
type (
	IngressListener     = configentry.IngressListener
	IngressService      = configentry.IngressService
	IngressTLS          = configentry.GatewayTLS
	RouteDestination    = configentry.RouteDestination
	HTTPMatch           = configentry.HTTPMatch
	PathMatch           = configentry.PathMatch
	HeaderModifiers     = configentry.HeaderModifiers
	LoadBalancer        = configentry.LoadBalancer
	PassiveHealthCheck  = configentry.PassiveHealthCheck
	TLSParameters       = configentry.TLSParameters
	IntentionPermission = configentry.Permission
)

// DecodeEntry reads what proxies need of a stored entry. It checks nothing but the kind, so whatever
// an earlier version has stored still reads.
func DecodeEntry[T MeshEntry | ResolverEntry | IngressEntry](e ConfigEntry) (T, error) {
	return mesh.DecodeEntry[T](e)
}

// WriteEntries brings in entries from [ParseConfigEntry] one at a time, so that none is refused for
// the lack of another. It may ask for an entry more than once, and returns the last error of each, or nil.
func WriteEntries(entries []ConfigEntry, write func(EntryStep) error) []error {
	return mesh.WriteEntries(entries, write)
}
