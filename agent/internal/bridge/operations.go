package bridge

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

// A Status says how a bridge is doing. It holds no secret.
type Status struct {
	State store.BridgeState
	// Consul has the addresses of its servers.
	Consul []string
	// Lag is how long the oldest change that is known of has waited to be copied, or Consul has been out of reach.
	Lag store.Duration
	// These are the clients that are alive in each cluster.
	ConsulClients, MusterClients []string
	Problems                     []string
	// Failure says why the last attempt to finish failed.
	Failure string `json:",omitzero"`
}

// An endRequest is the request to finish or abandon.
type endRequest struct{ Force bool }

const (
	startCall   catalog.Procedure[store.ConsulAccess, store.ConsulReport] = "bridge-start"
	finishCall  catalog.Procedure[endRequest, store.Done]                 = "bridge-finish"
	abandonCall catalog.Procedure[endRequest, store.Done]                 = "bridge-abandon"
	statusCall  catalog.Procedure[store.Done, Status]                     = "bridge-status"
)

// Start takes over Consul's ACLs, entries, queries and CA, and starts the bridge. If that runs
// already, it only changes how Consul is reached.
func Start(ctx context.Context, c catalog.Catalog, token string, access store.ConsulAccess) (store.ConsulReport, error) {
	return startCall.Call(ctx, c, token, access)
}

// Finish makes Muster the owner of everything. If its caller goes, the leader finishes all the same.
func Finish(ctx context.Context, c catalog.Catalog, token string, force bool) error {
	if _, err := finishCall.Call(ctx, c, token, endRequest{force}); err != nil {
		return err
	}
	status, err := awaitEnd(ctx, c, token, store.BridgeFinishing)
	if err == nil && status.State != store.NoBridge {
		return store.Errorf(store.Rejected, "The bridge cannot finish, and runs on: %s", status.Failure)
	}
	return err
}

// Abandon removes the copies from both clusters, and leaves Consul the owner.
func Abandon(ctx context.Context, c catalog.Catalog, token string, force bool) error {
	if _, err := abandonCall.Call(ctx, c, token, endRequest{force}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute,
		store.Errorf(store.Rejected, "The copies are not all removed yet. The leader goes on trying: see muster bridge status"))
	defer cancel()
	_, err := awaitEnd(ctx, c, token, store.BridgeAbandoning)
	return err
}

// GetStatus asks the leader.
func GetStatus(ctx context.Context, c catalog.Catalog, token string) (Status, error) {
	return statusCall.Call(ctx, c, token, store.Done{})
}

// awaitEnd returns the first status in another state. It outlasts an election.
func awaitEnd(ctx context.Context, c catalog.Catalog, token string, state store.BridgeState) (Status, error) {
	for {
		status, err := GetStatus(ctx, c, token)
		if ctx.Err() == nil && store.CodeOf(err) != store.Unavailable && status.State != state {
			return status, err
		}
		if !loop.Sleep(ctx, minPause) {
			return status, context.Cause(ctx)
		}
	}
}

func (mgr *manager) start(ctx context.Context, in catalog.Invocation, access store.ConsulAccess) (report store.ConsulReport, err error) {
	if err := requireManagement(in.Permit); err != nil {
		return report, err
	}
	if mgr.Secondary {
		return report, errSecondary
	}
	c, err := newConsul(access)
	if err != nil {
		return report, err
	}
	defer c.close()
	if err := mgr.checkConsul(ctx, c); err != nil {
		return report, err
	}
	b, err := mgr.bridge(ctx)
	if err != nil {
		return report, err
	}
	switch b.State {
	case store.NoBridge:
		if err := mgr.requireEmpty(ctx); err != nil {
			return report, err
		}
	case store.BridgeAbandoned:
	default:
		b.Consul = access
		return report, mgr.set(ctx, in.Leader, b.State, b)
	}
	report, err = mgr.takeOver(ctx, c, &store.Bridge{State: store.BridgeRunning, Consul: access})
	if err == nil {
		mgr.Logger.Info("the bridge has started", "consul", access.Addresses)
	}
	return report, err
}

// set changes the bridge between two forwarded writes.
func (mgr *manager) set(ctx context.Context, leader catalog.Leader, from store.BridgeState, b store.Bridge) error {
	mgr.writes.Lock()
	defer mgr.writes.Unlock()
	// Once the command is on its way, the lock must be held until it is applied, whether or not the caller stays.
	_, err := leader(context.WithoutCancel(ctx), store.SetBridge{From: from, Bridge: b})
	return err
}

func (mgr *manager) finish(ctx context.Context, in catalog.Invocation, o endRequest) (store.Done, error) {
	if err := requireManagement(in.Permit); err != nil {
		return store.Done{}, err
	}
	b, err := mgr.bridge(ctx)
	if err != nil || b.State == store.NoBridge || b.State == store.BridgeFinishing {
		return store.Done{}, err
	}
	if b.State != store.BridgeRunning {
		return store.Done{}, store.Errorf(store.Rejected, "The bridge has been abandoned: start it again first")
	}
	if !o.Force {
		if err := mgr.requireAllMoved(ctx); err != nil {
			return store.Done{}, err
		}
	}
	b.State, b.Failure = store.BridgeFinishing, ""
	err = mgr.set(ctx, in.Leader, store.BridgeRunning, b)
	if store.CodeOf(err) == store.Conflict { // another caller was first, and the status will tell with what
		return store.Done{}, nil
	}
	return store.Done{}, err
}

func clientsIn(v *view) (names []string) {
	for _, n := range v.nodes {
		if n.SerfHealth() == store.Passing && !isServer(n) {
			names = append(names, n.Node.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (mgr *manager) abandon(ctx context.Context, in catalog.Invocation, o endRequest) (store.Done, error) {
	if err := requireManagement(in.Permit); err != nil {
		return store.Done{}, err
	}
	b, err := mgr.bridge(ctx)
	switch {
	case err != nil || b.State == store.BridgeAbandoning || b.State == store.BridgeAbandoned:
		return store.Done{}, err
	case b.State != store.BridgeRunning:
		return store.Done{}, store.Errorf(store.Rejected, "No bridge is running: its state is %q", b.State)
	}
	if clients := mgr.clients(); len(clients) > 0 && !o.Force {
		return store.Done{}, errStillThere("Muster still has the clients", clients)
	}
	b.State = store.BridgeAbandoning
	return store.Done{}, mgr.set(ctx, in.Leader, store.BridgeRunning, b)
}

func (mgr *manager) status(ctx context.Context, in catalog.Invocation, _ store.Done) (Status, error) {
	if err := in.Permit.Require(store.OperatorResource.Read("")); err != nil {
		return Status{}, err
	}
	b, err := mgr.bridge(ctx)
	if err != nil || b.State == store.NoBridge {
		return Status{State: b.State}, err
	}
	s := Status{State: b.State, Consul: b.Consul.Addresses, Failure: b.Failure, MusterClients: mgr.clients()}
	if l := mgr.link.Load(); l != nil {
		lag, problems := l.health.summary()
		s.Lag, s.Problems = store.Duration(lag.Round(time.Millisecond)), problems
		if v := l.mirror.inConsul.Load(); v != nil {
			s.ConsulClients = clientsIn(v)
		}
	}
	if in.Permit.Require(store.ACLResource.Write("")) != nil {
		// The names of nodes, and the problems, tell of things that have rules of their own.
		hidden := func(node string) bool { return !in.Permit.Allows(store.NodeResource.Read(node)) }
		s.ConsulClients, s.MusterClients = slices.DeleteFunc(s.ConsulClients, hidden), slices.DeleteFunc(s.MusterClients, hidden)
		for i := range s.Problems {
			s.Problems[i], _, _ = strings.Cut(s.Problems[i], ":")
		}
		s.Problems = slices.Compact(s.Problems)
	}
	return s, nil
}
