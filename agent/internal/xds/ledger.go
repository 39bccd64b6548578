package xds

import (
	"maps"
	"slices"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/agent/internal/xds/translate"
)

// These bound what a proxy can make the agent remember of one type of resource.
const (
	maxNames      = 50_000
	maxNameLength = 2048
	maxRefusal    = 2048
)

// cutShort ends a refusal that was too long for Envoy to send.
const cutShort = "...(truncated)"

// A ledger is what one proxy has asked for and been sent, of one type of resource.
type ledger struct {
	typeURL string
	// whole means that the proxy takes every resource of the type, and not those that it names.
	whole bool

	subscribed, answered bool
	items                map[string]*item
	// unanswered has each response that the proxy has yet to accept or refuse, by nonce.
	unanswered map[string]contents
	// singly means that the next round has a response for each resource, to find the one that is at fault.
	singly bool
}

// contents are the names in a response.
type contents struct{ sent, removed []string }

type item struct {
	// version is the last that was sent, or that the proxy came with.
	version string
	// due means that the proxy waits for the resource, even if it has this version.
	due bool
	// held means that the proxy has accepted some version, which it uses until it accepts another.
	held bool
	// refusal is why it has refused this version, in its own words.
	refusal string
}

func newLedger(typeName string, whole bool) *ledger {
	return &ledger{typeURL: "type.googleapis.com/envoy." + typeName, whole: whole, items: map[string]*item{}, unanswered: map[string]contents{}}
}

// typeName is the last word of the type's URL, such as "Listener".
func (l *ledger) typeName() string { return l.typeURL[strings.LastIndexByte(l.typeURL, '.')+1:] }

func (l *ledger) item(name string) *item {
	if l.items[name] == nil {
		l.items[name] = new(item)
	}
	return l.items[name]
}

// subscribe notes which resources a request asks for, gives up, or comes with from an earlier stream.
func (l *ledger) subscribe(r *discoveryv3.DeltaDiscoveryRequest) error {
	names := r.ResourceNamesSubscribe
	switch {
	case l.whole && l.subscribed:
		return nil // only the first request has versions, and names mean nothing
	case l.whole:
		names = slices.Collect(maps.Keys(r.InitialResourceVersions))
	default:
		for _, name := range r.ResourceNamesUnsubscribe {
			delete(l.items, name)
		}
	}
	for _, name := range names {
		if len(name) > maxNameLength || len(l.items) >= maxNames && l.items[name] == nil {
			return status.Errorf(codes.ResourceExhausted, "a proxy may name %d resources of a type, each in %d bytes", maxNames, maxNameLength)
		}
		i := l.item(name)
		if version, held := r.InitialResourceVersions[name]; held && !l.subscribed && len(version) <= maxNameLength {
			i.version, i.held = version, true
		} else {
			i.due = true
		}
	}
	l.subscribed = true
	return nil
}

// A verdict is what a proxy has said to a response.
type verdict struct {
	accepted []string
	refuses  bool
	// fresh names the refused resources that it had not refused already.
	fresh []string
}

// settle takes the proxy's answer to a response.
//
// Envoy takes the listeners or the clusters that it can, and names the others in its refusal. But if it
// finds a resource invalid while it decodes the response, it drops all of that, the removals too. What a
// refusal leaves in doubt is therefore sent again, one resource at a time.
func (l *ledger) settle(r *discoveryv3.DeltaDiscoveryRequest) (v verdict) {
	response, waited := l.unanswered[r.ResponseNonce]
	if !waited {
		return v
	}
	delete(l.unanswered, r.ResponseNonce)
	l.answered = true
	words := r.ErrorDetail.GetMessage()
	named := func(name string) bool { return l.whole && strings.Contains(words, " "+name+": ") }
	inPart, alone := slices.ContainsFunc(response.sent, named), len(response.sent)+len(response.removed) == 1
	for _, name := range response.sent {
		switch i := l.items[name]; {
		case i == nil: // it has been given up since
		case r.ErrorDetail == nil || inPart && !named(name) && !strings.HasSuffix(words, cutShort):
			i.held, i.refusal = true, ""
			v.accepted = append(v.accepted, name)
		case alone || named(name):
			if i.refusal == "" {
				v.fresh = append(v.fresh, name)
			}
			i.refusal, v.refuses = refusalOf(name, words, response.sent), true
		default:
			i.due, l.singly = true, true
		}
	}
	if r.ErrorDetail != nil && l.whole && !inPart && !alone {
		for _, name := range response.removed {
			l.item(name).held, l.singly = true, true
		}
	}
	return v
}

// refusalOf returns what a proxy's words say of one of the resources that it was sent, fit to be stored.
func refusalOf(name, words string, sent []string) string {
	if _, own, named := strings.Cut(words, " "+name+": "); named {
		for _, other := range sent {
			own, _, _ = strings.Cut(own, ", "+other+": ")
		}
		words = name + ": " + own
	}
	// Envoy prints all of an invalid message before it says what is wrong with that.
	const invalid = ": Proto constraint validation failed"
	if _, cause, found := strings.Cut(words, invalid); found {
		words = name + invalid + cause
	}
	if words = strings.TrimSpace(words); words == "" {
		return "the proxy gave no reason"
	}
	return strings.Clone(strings.ToValidUTF8(words[:min(len(words), maxRefusal)], ""))
}

// ready reports whether a response may be sent. One round at a time keeps a slow proxy from building
// up a backlog: it gets the latest state when it is ready.
func (l *ledger) ready() bool { return l.subscribed && len(l.unanswered) == 0 }

// lacks reports whether the proxy has asked for a resource, and has to be sent it.
func (l *ledger) lacks(r translate.Resource) bool {
	i := l.items[r.Name]
	return i == nil && l.whole || i != nil && (i.due || i.version != r.Version)
}

// lacking returns the wanted resources that it lacks, by name.
func (l *ledger) lacking(wanted map[string]translate.Resource) (lacks []translate.Resource) {
	for _, r := range wanted {
		if l.lacks(r) {
			lacks = append(lacks, r)
		}
	}
	slices.SortFunc(lacks, func(a, b translate.Resource) int { return strings.Compare(a.Name, b.Name) })
	return lacks
}

// keepHeldVersions lets the versions that the proxy holds of some resources pass for the wanted ones.
func (l *ledger) keepHeldVersions(wanted map[string]translate.Resource, names []string) {
	for _, name := range names {
		if i := l.items[name]; i != nil && i.held && !i.due {
			r := wanted[name]
			r.Version = i.version
			wanted[name] = r
		}
	}
}

// dropAcceptedBodies frees a tenth of the memory that a proxy takes. It is only for the types that are taken
// whole: one of those is never sent again once it is accepted, and a new version comes with its own body.
func (l *ledger) dropAcceptedBodies(wanted map[string]translate.Resource) {
	if !l.ready() {
		return
	}
	for name, r := range wanted {
		if !l.lacks(r) && l.items[name].refusal == "" {
			r.Body = nil
			wanted[name] = r
		}
	}
}

// surplus returns the names that are not wanted, and whose items meet a condition.
func surplus[T any](l *ledger, wanted map[string]T, meets func(name string, i *item) bool) (names []string) {
	for name, i := range l.items {
		if _, isWanted := wanted[name]; !isWanted && meets(name, i) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// sent notes a response.
func (l *ledger) sent(nonce string, resources []translate.Resource, removed []string) {
	names := make([]string, len(resources))
	for n, r := range resources {
		i := l.item(r.Name)
		names[n], i.version, i.due = r.Name, r.Version, false
	}
	for _, name := range removed {
		if l.whole {
			delete(l.items, name)
		} else {
			*l.items[name] = item{} // the proxy is still subscribed, and gets the resource if it comes back
		}
	}
	l.unanswered[nonce] = contents{names, removed}
}

// resend has resources sent once more, if the proxy has asked for them.
func (l *ledger) resend(names []string) {
	for _, name := range names {
		if i := l.items[name]; i != nil {
			i.due = true
		}
	}
}

// refused returns the names of the resources whose last version the proxy has refused, in order.
func (l *ledger) refused() (names []string) {
	for name, i := range l.items {
		if i.refusal != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
