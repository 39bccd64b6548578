package xds

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/agent/internal/xds/translate"
	"github.com/muster/muster/agent/internal/xds/watch"
	"github.com/muster/muster/store"
)

// resolveRetry follows a failure to find out what a token allows. Until then it keeps its rights.
const resolveRetry = time.Second

// someService is the right without which a caller can be no proxy at all.
var someService = store.ServiceResource.Write("").Over(store.SomeName)

// A session serves one stream, on one goroutine.
type session struct {
	server *Server
	logger hclog.Logger
	given  string // the token, as the proxy sent it

	caller watch.Caller
	grant  catalog.Grant
	// resolveAt is set while the grant is outdated.
	resolveAt time.Time

	plan   *plan
	delta  *delta
	report *report
	// inStep means that the last comparison found nothing to send and nothing to wait for.
	inStep bool
}

// serve runs a session until its stream ends, or its token loses the right to it.
func (s *Server) serve(st stream, token string) error {
	ctx := st.Context()
	n := &session{server: s, given: token, delta: newDelta(st.Send)}
	// Nothing is read from a caller who has no rights.
	if err := n.resolve(ctx); err != nil {
		return err
	}
	requests := s.receive(st)
	first, err := firstRequest(ctx, requests)
	if err != nil {
		return err
	}
	id := first.Node.Id
	n.logger = s.opts.Logger.With("proxy", id)
	n.plan = newPlan(s.hub, id)
	defer n.plan.close()
	n.report = newReport(ctx, s.statuses, first.Node, n.logger)
	defer n.report.close()

	if _, err := n.handle(first); err != nil {
		return err
	}
	err = n.run(ctx, requests)
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	n.logger.Warn("ended the stream of a proxy", "error", err)
	n.report.ended(err)
	return err
}

// received is a request, or the error that has ended the stream.
type received struct {
	*discoveryv3.DeltaDiscoveryRequest
	err error
}

func (s *Server) receive(st stream) <-chan received {
	requests := make(chan received)
	s.receivers.Go(func() {
		for {
			r, err := st.Recv()
			select {
			case requests <- received{r, err}:
			case <-st.Context().Done():
				return
			}
			if err != nil {
				return
			}
		}
	})
	return requests
}

func firstRequest(ctx context.Context, requests <-chan received) (*discoveryv3.DeltaDiscoveryRequest, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(firstRequestTimeout):
		return nil, status.Errorf(codes.DeadlineExceeded, "no request came within %s", firstRequestTimeout)
	case r := <-requests:
		if r.err != nil {
			return nil, r.err
		}
		if id := r.Node.GetId(); id == "" || len(id) > maxNameLength {
			return nil, status.Error(codes.InvalidArgument, "node.id must be the ID of a proxy that is registered with this agent")
		}
		return r.DeltaDiscoveryRequest, nil
	}
}

func (n *session) run(ctx context.Context, requests <-chan received) error {
	timer := time.NewTimer(loop.Forever)
	defer timer.Stop()
	err := n.replan()
	// A change of health, and the answer to that, are routine: they are dealt with at a cost that does not grow
	// with the proxy's configuration. Anything else is followed by a comparison of all that it has and should have.
	for routine := false; err == nil; {
		if !routine {
			if err := n.advance(); err != nil {
				return err
			}
			timer.Reset(loop.Until(earliest(n.resolveAt, n.plan.deadline(), n.report.deadline())))
		}
		routine = false
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case r := <-requests:
			if err = r.err; err == nil {
				routine, err = n.handle(r.DeltaDiscoveryRequest)
			}
		case <-n.plan.state.Changed:
			err = n.replan()
		case <-n.plan.pools.Changed:
			routine, err = n.followEndpoints()
		case <-n.grant.Outdated:
			err = n.reauthorize(ctx)
		case now := <-timer.C:
			err = n.doWhatIsDue(ctx, now)
		}
	}
	return err
}

func (n *session) followEndpoints() (routine bool, err error) {
	changed, nothingElse := n.plan.updateEndpoints(n.caller)
	if !nothingElse || !n.inStep || !n.delta.endpoints.ready() {
		return false, nil
	}
	lacks := slices.DeleteFunc(changed, func(r translate.Resource) bool { return !n.delta.endpoints.lacks(r) })
	return true, n.delta.respondIfAny(n.delta.endpoints, lacks, nil)
}

func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

func isDue(deadline, now time.Time) bool { return !deadline.IsZero() && !deadline.After(now) }

func (n *session) doWhatIsDue(ctx context.Context, now time.Time) error {
	n.report.retryListeners(n.delta, now)
	if isDue(n.resolveAt, now) {
		if err := n.reauthorize(ctx); err != nil {
			return err
		}
	}
	if isDue(n.plan.deadline(), now) {
		return n.replan()
	}
	return nil
}

func (n *session) resolve(ctx context.Context) error {
	token := n.server.opts.Token(n.given)
	grant, err := n.server.opts.Resolve(ctx, token)
	if store.CodeOf(err) == store.Denied {
		return status.Error(codes.Unauthenticated, err.Error())
	}
	if err != nil {
		return err
	}
	n.grant, n.caller, n.resolveAt = grant, watch.Caller{Token: token, Rights: grant.Key()}, time.Time{}
	if !grant.Allows(someService) {
		return status.Error(codes.PermissionDenied, "Permission denied: the token lacks permission 'service:write' on any service")
	}
	return nil
}

// reauthorize ends the session only if the token is refused. While the servers are away, the proxy is served on.
func (n *session) reauthorize(ctx context.Context) error {
	before := n.caller
	err := n.resolve(ctx)
	if _, refused := status.FromError(err); err != nil && refused {
		return err
	}
	if err != nil {
		n.grant.Outdated, n.resolveAt = nil, time.Now().Add(resolveRetry)
		return nil
	}
	if n.caller == before {
		return nil
	}
	return n.replan()
}

func (n *session) replan() error {
	return n.plan.gather(n.caller, n.grant.Permit)
}

func (n *session) handle(r *discoveryv3.DeltaDiscoveryRequest) (routine bool, err error) {
	l := n.delta.ledgerOf(r.TypeUrl)
	if l == nil {
		// An escape hatch may have asked for it. The other types go on.
		n.logger.Debug("a proxy asks for a type of resource that is not served", "type", r.TypeUrl[:min(len(r.TypeUrl), maxNameLength)])
		return true, nil
	}
	isFirst := !l.subscribed
	v, err := n.delta.receive(l, r)
	if err != nil {
		return false, err
	}
	if isFirst && l == n.delta.clusters && n.plan.keepDatacenters(maps.Keys(l.items)) {
		return false, n.replan()
	}
	n.report.answered(l, v.accepted, v.refuses)
	// What was refused before says nothing about new hatches.
	for _, name := range v.fresh {
		if l.whole && n.plan.hatches.withdraw(name, l.items[name].refusal) {
			return false, n.replan()
		}
	}
	onlyAccepts := len(v.accepted) > 0 && len(r.ResourceNamesSubscribe)+len(r.ResourceNamesUnsubscribe) == 0
	routine = n.inStep && l == n.delta.endpoints && onlyAccepts
	if routine {
		n.report.record(routine)
	}
	return routine, nil
}

func (n *session) advance() error {
	if c := n.plan.config; c != nil {
		if err := n.delta.advance(c, n.plan.endpoints); err != nil {
			return err
		}
		n.delta.clusters.dropAcceptedBodies(c.Clusters)
		n.delta.listeners.dropAcceptedBodies(c.Listeners)
		if n.plan.hatches.onTrial() && n.delta.usesOnly(c) {
			n.plan.hatches.accept()
		}
	}
	n.report.update(n.plan, n.delta)
	n.inStep = n.plan.config != nil && n.delta.idle() && n.report.isSettled()
	return nil
}
