package watch

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

// retryPause follows a failure of the agent's own database, or to get a certificate.
const retryPause = time.Second

// answer is the answer to a query, as it is.
type answer[T any] struct{ query store.QueryOf[T] }

func answerTo[T any](q store.QueryOf[T]) Source[T] { return answer[T]{query: q} }

func (a answer[T]) Follow(ctx context.Context, env *Env, token string) iter.Seq2[T, error] {
	return followIn(ctx, env, "", token, a.query)
}

// localAnswer is the answer to a query of the agent's own rows. Whoever uses it checks the caller's rights.
type localAnswer[T any] struct{ query store.QueryOf[T] }

func localAnswerTo[T any](q store.QueryOf[T]) Source[T] { return localAnswer[T]{q} }

func (a localAnswer[T]) Follow(ctx context.Context, env *Env, _ string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for ctx.Err() == nil {
			w, err := env.Local.Watch(ctx, store.Unrestricted, a.query)
			if err != nil {
				if !yield(*new(T), err) || !loop.Sleep(ctx, retryPause) {
					return
				}
				continue
			}
			if !yield(w.Value.(T), nil) {
				w.Close()
				return
			}
			select {
			case <-w.Changed():
			case <-ctx.Done():
			}
			w.Close()
		}
	}
}

// Registered is one of the agent's own services as it was registered, or nil.
type Registered struct {
	Service *store.Service
	// Revision moves with every change, even from a service to its removal and back.
	Revision int
}

// Registration is the source of the service with this ID.
type Registration string

// Follow implements [Source].
func (id Registration) Follow(ctx context.Context, env *Env, token string) iter.Seq2[Registered, error] {
	revision := 0
	return Convert(localAnswerTo(store.LocalService{ID: string(id)}).Follow(ctx, env, token), func(s *store.Service) (Registered, error) {
		revision++
		return Registered{s, revision}, nil
	})
}

type entryType interface {
	store.MeshEntry | store.ResolverEntry | store.IngressEntry
}

// entry is one config entry, or the zero value if there is none.
type entry[T entryType] struct{ kind, name string }

func entryOf[T entryType](kind, name string) Source[T] { return entry[T]{kind, name} }

func (e entry[T]) Follow(ctx context.Context, env *Env, token string) iter.Seq2[T, error] {
	found := followIn(ctx, env, "", token, store.ConfigEntries{Kind: e.kind, Name: e.name})
	return Convert(found, func(entries []store.ConfigEntry) (none T, err error) {
		if len(entries) == 0 {
			return none, nil
		}
		return store.DecodeEntry[T](entries[0])
	})
}

// intentionsTo is the intentions that apply to a destination, by precedence.
type intentionsTo string

func (destination intentionsTo) Follow(ctx context.Context, env *Env, token string) iter.Seq2[[]proxy.Intention, error] {
	matches := followIn(ctx, env, "", token, store.MatchIntentions{Services: store.ListNames(string(destination))})
	return Convert(matches, func(matches map[string][]store.Intention) ([]proxy.Intention, error) {
		return Intentions(matches[string(destination)])
	})
}

// Intentions returns stored intentions as a proxy enforces them.
func Intentions(stored []store.Intention) ([]proxy.Intention, error) {
	intentions := make([]proxy.Intention, len(stored))
	for i, s := range stored {
		intentions[i] = proxy.Intention{Source: s.SourceName, Action: s.Action}
		if len(s.Permissions) > 0 {
			if err := json.Unmarshal(s.Permissions, &intentions[i].Permissions); err != nil {
				return nil, err
			}
		}
	}
	return intentions, nil
}

// trust is what proxies verify each other by.
type trust struct{ domain, roots string }

type meshTrust struct{}

func (meshTrust) Follow(ctx context.Context, env *Env, token string) iter.Seq2[trust, error] {
	return Convert(followIn(ctx, env, "", token, store.GetCARoots{}), func(roots store.CARoots) (trust, error) {
		if roots.ActiveRootID == "" {
			return trust{}, store.Errorf(store.Unavailable, "the mesh has no root certificate: is connect.enabled set on the servers?")
		}
		var bundle strings.Builder
		for _, root := range roots.Roots {
			bundle.WriteString(strings.TrimSpace(root.RootCert) + "\n")
		}
		return trust{roots.TrustDomain, bundle.String()}, nil
	})
}

// leafOf is a service's certificate, which is renewed for as long as it is followed.
type leafOf struct {
	service string
	// hosts, separated by spaces, are the DNS names that the certificate of an ingress gateway must have.
	hosts string
}

func (l leafOf) Follow(ctx context.Context, env *Env, token string) iter.Seq2[proxy.Leaf, error] {
	return func(yield func(proxy.Leaf, error) bool) {
		const longestWait = time.Hour
		var seen uint64
		for {
			c, err := env.Leaves.GetNamed(ctx, token, l.service, strings.Fields(l.hosts), seen, longestWait)
			if ctx.Err() != nil || !yield(proxy.Leaf{Service: l.service, Certificate: c.CertPEM, Key: c.PrivateKeyPEM}, err) {
				return
			}
			seen = c.ModifyIndex
			if err != nil && !loop.Sleep(ctx, retryPause) {
				return
			}
		}
	}
}
