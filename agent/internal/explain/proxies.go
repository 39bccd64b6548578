package explain

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/store"
)

// A ProxyState is what has been observed of an Envoy's configuration.
type ProxyState string

// The states of a proxy.
const (
	ProxyAccepted ProxyState = "accepted"
	ProxyRefused  ProxyState = "refused"
	// ProxyIncomplete means that the agent cannot configure all of it.
	ProxyIncomplete   ProxyState = "incomplete"
	ProxyDisconnected ProxyState = "disconnected"
	ProxyUnknown      ProxyState = "unknown"
)

// refusalPrefix starts the output that an agent gives the checks of a proxy which cannot listen.
// It is all that the catalog has of an Envoy's words.
const refusalPrefix = "The proxy refused a listener: "

// A Proxy is a sidecar or a gateway, as this agent knows it.
type Proxy struct {
	ID   string
	Node string
	Kind store.ServiceKind
	// Status is its health in the catalog.
	Status store.Status
	State  ProxyState
	Detail string
}

// ownProxy returns nil unless the instance is a proxy of the agent that answers.
func (s *scan) ownProxy(dc string, in *store.Instance) *store.LocalProxy {
	if !strings.EqualFold(in.Node.Name, s.Node) || !s.isAgents(dc) {
		return nil
	}
	return s.own[in.Service.ID]
}

func (s *scan) observe(dc string, in *store.Instance) Proxy {
	state, detail := s.stateOf(dc, in)
	return Proxy{ID: in.Service.ID, Node: in.Node.Name, Kind: in.Service.Kind, Status: in.Status(), State: state, Detail: clip(detail)}
}

func (s *scan) stateOf(dc string, in *store.Instance) (state ProxyState, detail string) {
	own := s.ownProxy(dc, in)
	switch {
	case own == nil:
		if words := refusalInCatalog(in); words != "" {
			return ProxyRefused, words
		}
		if strings.EqualFold(in.Node.Name, s.Node) && s.isAgents(dc) {
			return ProxyUnknown, "not known from this agent: it is in the catalog, but not registered with the agent"
		}
		return ProxyUnknown, "not known from this agent: ask the agent on node " + in.Node.Name + s.inDatacenter(dc)
	case own.NotListening != "" || own.Connected && own.Refusing:
		return ProxyRefused, cmp.Or(own.Refusal, own.NotListening)
	case own.ConnectedAt.IsZero() && !own.Connected && answersAtItsPort(in):
		return ProxyUnknown, "no Envoy has connected, but something answers at its port, such as the built-in proxy"
	case own.ConnectedAt.IsZero() && !own.Connected:
		return ProxyDisconnected, "no Envoy has connected for it"
	case !own.Connected:
		return ProxyDisconnected, strings.TrimSuffix(fmt.Sprintf("disconnected since %s: %s", stamp(own.DisconnectedAt), own.Problem), ": ")
	case own.Problem != "":
		return ProxyIncomplete, own.Problem
	case !hasAccepted(own):
		return ProxyUnknown, "connected, and has accepted nothing yet"
	}
	return ProxyAccepted, fmt.Sprintf("last accepted %s at %s", own.Accepted, stamp(own.AcceptedAt))
}

// hasAccepted counts an earlier stream too: an Envoy that reconnects is sent nothing that it has.
func hasAccepted(own *store.LocalProxy) bool { return own.Accepted != "" }

func refusalInCatalog(in *store.Instance) string {
	for i := range in.Checks {
		c := &in.Checks[i]
		if words, ok := strings.CutPrefix(c.Output, refusalPrefix); ok && c.ServiceID != "" && c.Status == store.Critical {
			return words
		}
	}
	return ""
}

func answersAtItsPort(in *store.Instance) bool {
	for i := range in.Checks {
		if c := &in.Checks[i]; c.ServiceID != "" && c.Type == store.CheckTCP && c.Status == store.Passing {
			return true
		}
	}
	return false
}

// inDatacenter is what follows a name that is not in the datacenter of the agent.
func (s *scan) inDatacenter(dc string) string {
	if s.isAgents(dc) {
		return ""
	}
	return " in " + cmp.Or(dc, s.home)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
