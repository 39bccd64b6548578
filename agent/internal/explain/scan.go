// Package explain says why one service can or cannot reach another, why DNS answers as it does, and
// which services are next to one in the mesh.
//
// It only reads, with the caller's token, and opens no connection to a service or a proxy. What the
// token may not read is called hidden, and what only another agent has observed is called unknown.
// An answer is made of several reads, so it is no snapshot.
package explain

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/mesh"
	"github.com/muster/muster/store"
)

const (
	// maxReads and readTime are the budget of one answer. What lies beyond them is reported as not known.
	maxReads = 2000
	readTime = 20 * time.Second
	// remoteReadTime is how long another datacenter has for one read. After a failure it is asked no more.
	remoteReadTime = 3 * time.Second

	maxNameLength = 1024
)

var (
	errTooManyReads = store.Errorf(store.TooLarge, "it takes more than the limit of %d reads", maxReads)
	errTooSlow      = store.Errorf(store.TooLarge, "its reads take longer than the limit of %v", readTime)
)

// An Env is the agent that answers, and the caller.
type Env struct {
	Node        string
	Datacenters *datacenter.Directory
	Local       *store.Store
	// Default decides where no intention does.
	Default mesh.Verdict
	// MergeEntries is enable_central_service_config.
	MergeEntries bool
	// MeshOff means that the agent knows that its own datacenter will have no root.
	MeshOff bool
	Now     time.Time

	Token  string
	Permit store.Permit
	// Anonymous means that the caller sent no token, and so must not learn whether anything was left out.
	Anonymous   bool
	Consistency catalog.Consistency
}

// A scan makes the reads of one answer, each at most once.
type scan struct {
	*Env
	// home is the datacenter that was asked about.
	home        string
	deadline    time.Time
	answers     map[reading]result
	unreachable map[string]error
	// own has the agent's proxies, by ID.
	own map[string]*store.LocalProxy
}

type reading struct {
	datacenter string
	query      store.Query
}

type result struct {
	answer *store.Answer
	err    error
}

func newScan(ctx context.Context, env *Env) (*scan, error) {
	proxies, err := store.Get(ctx, env.Local, env.Permit, store.Proxies{})
	if err != nil {
		return nil, err
	}
	s := &scan{
		Env: env, home: env.Datacenters.Of(ctx).Name, deadline: time.Now().Add(readTime),
		answers: map[reading]result{}, unreachable: map[string]error{}, own: make(map[string]*store.LocalProxy, len(proxies)),
	}
	for i := range proxies {
		s.own[proxies[i].ServiceID] = &proxies[i]
	}
	return s, nil
}

func (s *scan) isHome(dc string) bool { return dc == "" || strings.EqualFold(dc, s.home) }

// isAgents reports whether a datacenter is that of the agent which answers.
func (s *scan) isAgents(dc string) bool {
	found, err := s.Datacenters.In(cmp.Or(dc, s.home))
	return err == nil && s.Datacenters.IsLocal(found)
}

func (s *scan) mayRead(service string) bool {
	return s.Permit.Allows(store.ServiceResource.Read(service))
}

// get answers a query in a datacenter. The caller must not modify the value.
func get[R any](ctx context.Context, s *scan, dc string, q store.QueryOf[R]) (value R, filtered bool, err error) {
	key := reading{strings.ToLower(cmp.Or(dc, s.home)), q}
	r, known := s.answers[key]
	if !known {
		r.answer, r.err = s.read(ctx, key)
		s.answers[key] = r
	}
	if r.err != nil {
		return value, false, r.err
	}
	filtered = r.answer.Filtered
	if s.Anonymous {
		filtered = !s.Permit.Allows(store.ServiceResource.Read("").Over(store.EveryName)) ||
			!s.Permit.Allows(store.NodeResource.Read("").Over(store.EveryName))
	}
	return r.answer.Value.(R), filtered, nil
}

func (s *scan) read(ctx context.Context, r reading) (*store.Answer, error) {
	if len(s.answers) >= maxReads {
		return nil, errTooManyReads
	}
	if time.Now().After(s.deadline) {
		return nil, errTooSlow
	}
	if err := s.unreachable[r.datacenter]; err != nil {
		return nil, err
	}
	dc, err := s.Datacenters.In(r.datacenter)
	if err != nil {
		return nil, err
	}
	limit := time.Until(s.deadline)
	if !s.isHome(r.datacenter) {
		limit = remoteReadTime
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	reply, err := dc.Catalog.Read(limited, s.Token, r.query, catalog.ReadOptions{Consistency: s.Consistency})
	if err != nil && limited.Err() != nil {
		err = store.Errorf(store.Unavailable, "the servers of %s have not answered in time", dc.Name)
	}
	if store.CodeOf(err) == store.Unavailable {
		s.unreachable[r.datacenter] = err
	}
	return reply.Answer, err
}

func isDenied(err error) bool { return store.CodeOf(err) == store.Denied }

// A listing is the instances that the caller may see. Partial means that there may be others.
type listing struct {
	all     []store.Instance
	partial bool
}

// instances lists a service's own instances.
func (s *scan) instances(ctx context.Context, dc, service string) (listing, error) {
	// The query itself would answer with none, which reads as absent.
	if err := s.Permit.Require(store.ServiceResource.Read(service)); err != nil {
		return listing{}, err
	}
	all, partial, err := get(ctx, s, dc, store.Instances{Service: service})
	return listing{all, partial}, err
}

// meshInstances lists what takes mesh traffic for a service: its sidecars, its native instances and its terminating gateways.
func (s *scan) meshInstances(ctx context.Context, dc, service string) (listing, error) {
	all, partial, err := get(ctx, s, dc, store.Instances{Service: service, Mesh: true})
	return listing{all, partial}, err
}

// configured returns a sidecar's settings as its agent gives them to Envoy.
func (s *scan) configured(ctx context.Context, dc string, sidecar *store.Service) (store.Proxy, error) {
	if !s.MergeEntries {
		return sidecar.Proxy, nil
	}
	defaults, _, err := get(ctx, s, dc, store.CentralConfigOf(&sidecar.Proxy))
	if err != nil {
		return store.Proxy{}, err
	}
	return defaults.Merge(sidecar.Proxy), nil
}

func checkName(field, name string) error {
	switch {
	case name == "":
		return store.Errorf(store.Invalid, "Missing %s: it names a service", field)
	case len(name) > maxNameLength:
		return store.Errorf(store.Invalid, "Invalid %s: it is longer than the limit of %d bytes", field, maxNameLength)
	case name == store.AnyService || strings.ContainsRune(name, 0):
		return store.Errorf(store.Invalid, "Invalid %s: %q is not the name of one service", field, name)
	}
	return nil
}
