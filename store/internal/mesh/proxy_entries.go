package mesh

import (
	"encoding/json"
	"fmt"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/model"
)

// A MeshEntry is what proxies need of the mesh entry.
type MeshEntry struct {
	_ [0]func() // not comparable, so that it can gain any field

	TransparentProxy configentry.MeshTransparentProxy
	ValidateClusters bool
	TLS              *configentry.MeshTLS
	HTTP             *configentry.MeshHTTP
}

// A ResolverEntry is what gateways need of a service-resolver entry. Other proxies get a [DiscoveryChain].
type ResolverEntry struct {
	ConnectTimeout configentry.Duration
	RequestTimeout configentry.Duration
	Subsets        map[string]configentry.Subset
	LoadBalancer   *configentry.LoadBalancer
}

// An IngressEntry is what a gateway needs of its ingress-gateway entry.
type IngressEntry struct {
	// TLS applies to each listener, where the listener's own leaves something unset.
	TLS       configentry.GatewayTLS
	Listeners []configentry.IngressListener
	Defaults  *configentry.IngressDefaults
}

// DecodeEntry reads what proxies need of a stored entry. It checks nothing but the kind, so whatever
// an earlier version has stored still reads.
func DecodeEntry[T MeshEntry | ResolverEntry | IngressEntry](e ConfigEntry) (T, error) {
	var none, settings T
	var kind string
	switch any(none).(type) {
	case MeshEntry:
		kind = configentry.KindMesh
	case ResolverEntry:
		kind = configentry.KindResolver
	case IngressEntry:
		kind = configentry.KindIngress
	}
	if e.Kind != kind {
		return none, model.Errorf(model.Invalid, "A %s entry is not a %s entry", e.Kind, kind)
	}
	if len(e.Settings) == 0 {
		return none, nil
	}
	if err := json.Unmarshal(e.Settings, &settings); err != nil {
		return none, model.ProgramError{Err: fmt.Errorf("decode the %s entry %q: %w", kind, e.Name, err)}
	}
	return settings, nil
}
