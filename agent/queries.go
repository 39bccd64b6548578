package agent

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/google/uuid"

	"github.com/muster/muster/agent/internal/dns"
	"github.com/muster/muster/agent/internal/failover"
	"github.com/muster/muster/store"
)

// maxQueryPlans is how often a prepared query is planned, if it keeps changing before it has run.
const maxQueryPlans = 3

// CreateQuery stores a prepared query and returns its ID.
func (a *Agent) CreateQuery(ctx context.Context, token string, q store.PreparedQuery) (string, error) {
	if q.ID != "" {
		return "", store.Errorf(store.Rejected, "ID must be empty when creating a new prepared query")
	}
	q.ID = uuid.NewString()
	_, err := Apply(ctx, a, token, store.PutPreparedQuery{Query: q, Create: true})
	return q.ID, err
}

// A QueryRun asks for the result of a prepared query.
type QueryRun struct {
	// Name is a name or an ID.
	Name string
	// Mesh asks for the instances that take mesh traffic, whatever the query says.
	Mesh bool
	// Near, if set, replaces the query's: a node's name, "_agent" or "_ip".
	Near string
	// Client is the address that "_ip" stands for.
	Client netip.Addr
}

// RunQuery returns a prepared query's result, or nil if there is no such query. The instances are
// in random order, or nearest first. It never blocks.
func (a *Agent) RunQuery(ctx context.Context, token string, run QueryRun, opts ReadOptions) (*store.QueryResult, Reply, error) {
	opts.MinIndex = 0
	return a.queries.run(ctx, reader{in: a.datacenters.Of(ctx), token: a.access.orDefault(token), opts: opts}, run)
}

// A queryRunner executes prepared queries, for HTTP and DNS alike.
type queryRunner struct {
	locator
	failover *failover.Finder
}

func (q queryRunner) run(ctx context.Context, r reader, run QueryRun) (*store.QueryResult, Reply, error) {
	for range maxQueryPlans {
		plan, reply, err := fetch(ctx, r, store.PlanQuery{Name: run.Name, Mesh: run.Mesh})
		if err != nil {
			return nil, reply, err
		}
		if plan == nil {
			return nil, reply, nil
		}
		execute := *plan
		execute.NearNode = cmp.Or(run.Near, plan.NearNode)
		switch execute.NearNode {
		case "_agent":
			execute.NearNode = q.agentIn(r.in)
		case "_ip":
			execute.NearNode, execute.NearAddress = "", run.Client.String()
		}
		result, reply, err := fetch(ctx, r, execute)
		if err != nil {
			return nil, reply, err
		}
		if result != nil && result.Fallback != nil {
			if result, err = q.failOver(ctx, r, execute, result); err != nil {
				return nil, reply, err
			}
		}
		if result != nil {
			result, err = q.arrange(ctx, r, *result)
			return result, reply, err
		}
		// The query has changed since it was planned, or the two reads went to different replicas.
		r.opts = ReadOptions{Consistency: DefaultRead}
	}
	return nil, Reply{}, store.Errorf(store.Unavailable, "The prepared query changed while it ran; try again")
}

// failOver returns nil if the query has changed since its plan.
func (q queryRunner) failOver(ctx context.Context, r reader, plan store.ExecuteQuery, empty *store.QueryResult) (*store.QueryResult, error) {
	request := failover.Request{Plan: plan, Token: r.token, Consistency: r.opts.Consistency, Cached: r.opts.Cached}
	if !r.noWait {
		end, err := r.beginRemoteWait("")
		if err != nil {
			return nil, err
		}
		defer end()
		return q.failover.Find(ctx, r.in, request, *empty)
	}
	if result := q.failover.Peek(ctx, r.in, request, *empty); result != nil {
		return result, nil
	}
	return nil, dns.ErrMustWait
}

// arrange gives a shared result instances of its own: nearest first, and otherwise in random order.
func (q queryRunner) arrange(ctx context.Context, r reader, result store.QueryResult) (*store.QueryResult, error) {
	instances := slices.Clone(result.Instances)
	rand.Shuffle(len(instances), func(i, j int) { instances[i], instances[j] = instances[j], instances[i] })
	if result.Origin != "" && len(instances) > 1 {
		place, err := q.placesIn(ctx, r)
		if err != nil {
			return nil, err
		}
		from := place(result.Origin)
		distance := memoized(func(node string) float64 {
			if seconds, known := result.Distances[node]; known {
				return seconds
			}
			return between(from, place(node))
		})
		slices.SortStableFunc(instances, func(x, y store.Instance) int { return cmp.Compare(distance(x.Node.Name), distance(y.Node.Name)) })
	}
	result.Instances, result.Datacenter = instances, cmp.Or(result.Datacenter, r.in.Name)
	return &result, nil
}
