package bridge

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/gossip"
	"github.com/muster/muster/store"
)

// A Server is what the bridge needs of the server that it runs on.
type Server interface {
	Pool() *gossip.Pool
	// VerifyLeadership returns nil once a quorum has confirmed that this server leads.
	VerifyLeadership(context.Context) error
	// Install replaces the catalog by the snapshot that prepare makes in a directory. That ends the term.
	Install(ctx context.Context, prepare func(dir string) (path string, err error)) error
}

// Options say what Consul must agree with.
type Options struct {
	Datacenter  string
	ACLs        bool
	DefaultDeny bool
	// Secondary means that the datacenter follows a primary.
	Secondary bool
	Logger    hclog.Logger
}

// The bridge and replication would each delete the other's ACLs and config entries, and replace its CA.
var errSecondary = store.Errorf(store.Rejected, "A secondary datacenter cannot have a bridge to Consul: set primary_datacenter to another datacenter only once the bridge has finished")

// A manager is one server's part in bridges.
type manager struct {
	Options
	server Server
	store  *store.Store
	// link is nil unless this server leads and there is a bridge.
	link atomic.Pointer[link]
	// writes is held for reading by each forwarded write, and for writing while the state changes.
	writes sync.RWMutex
}

// Serve gives a server's replica the gate, the procedures and the duty of a bridge.
// It fails if there is a bridge, and the datacenter has been made a secondary.
func Serve(ctx context.Context, r *catalog.Replica, server Server, opts Options) error {
	mgr := &manager{Options: opts, server: server, store: r.Store}
	if opts.Secondary {
		if b, err := mgr.bridge(ctx); err != nil {
			return err
		} else if b.State != store.NoBridge {
			return errSecondary
		}
	}
	r.Gate = &Gate{store: r.Store, isMember: mgr.isMember}
	startCall.Handle(r, mgr.start)
	finishCall.Handle(r, mgr.finish)
	abandonCall.Handle(r, mgr.abandon)
	statusCall.Handle(r, mgr.status)
	forwardCall.Handle(r, mgr.forward)
	r.AddDuty("bridge", mgr.lead)
	return nil
}

// isMember reports whether a node's agent is alive in Muster's gossip.
func (mgr *manager) isMember(node string) bool {
	for _, m := range mgr.server.Pool().Membership().Members {
		if m.Status == gossip.Alive && strings.EqualFold(m.Name, node) {
			return true
		}
	}
	return false
}

// clients names the agents that are alive in Muster's gossip and are no servers.
func (mgr *manager) clients() (names []string) {
	for _, m := range mgr.server.Pool().Membership().Members {
		if m.Status == gossip.Alive && m.ServerPort == 0 {
			names = append(names, m.Name)
		}
	}
	return names
}

func (mgr *manager) bridge(ctx context.Context) (store.Bridge, error) {
	return store.Get(ctx, mgr.store, store.Unrestricted, store.GetBridge{})
}

// A link is the bridge at work, for one term and one access to Consul.
type link struct {
	*manager
	consul *consul
	leader catalog.Leader
	// lifetime ends with the link, and so do the reads that wait in Consul.
	lifetime context.Context

	health    health
	mirror    *mirror
	followers []*follower
}

// lead does what the bridge's row asks for, and starts over whenever that changes.
func (mgr *manager) lead(ctx context.Context, leader catalog.Leader) error {
	var current *link
	var access store.ConsulAccess
	var work, linked scope
	defer func() {
		work.stop()
		mgr.link.Store(nil)
		linked.stop()
	}()
	for b, err := range catalog.Watch(ctx, catalog.Unchecked(mgr.store), catalog.Token(""), store.GetBridge{}, catalog.WatchOptions{}) {
		if err != nil {
			return err
		}
		work.stop()
		if b.State == store.NoBridge || b.State == store.BridgeAbandoned || !reflect.DeepEqual(b.Consul, access) {
			current, access = nil, store.ConsulAccess{}
			mgr.link.Store(nil)
			linked.stop()
		}
		if b.State == store.NoBridge || b.State == store.BridgeAbandoned {
			continue
		}
		if current == nil {
			current, err = mgr.newLink(ctx, &linked, b.Consul, leader)
			if err != nil {
				return err
			}
			access = b.Consul
			mgr.link.Store(current)
		}
		work.start(ctx, current.tasksFor(b)...)
	}
	return nil
}

func (mgr *manager) newLink(ctx context.Context, owner *scope, access store.ConsulAccess, leader catalog.Leader) (*link, error) {
	c, err := newConsul(access)
	if err != nil {
		return nil, err
	}
	l := &link{manager: mgr, consul: c, leader: leader}
	l.mirror, l.followers = newMirror(l), newFollowers(l)
	l.lifetime = owner.start(ctx, func(ctx context.Context) {
		defer c.close()
		l.heartbeat(ctx)
	})
	return l, nil
}

func (l *link) tasksFor(b store.Bridge) (tasks []func(context.Context)) {
	switch b.State {
	case store.BridgeFinishing:
		return append(tasks, func(ctx context.Context) { l.becomeOwner(ctx, b) })
	case store.BridgeAbandoning:
		return append(tasks, func(ctx context.Context) { l.mirror.removeCopies(ctx, b) })
	default:
		tasks = append(tasks, l.mirror.watchConsul, l.mirror.watchMuster, l.mirror.run, func(ctx context.Context) { l.followCA(ctx, b) })
		for _, f := range l.followers {
			tasks = append(tasks, f.run)
		}
		return tasks
	}
}

// A scope owns goroutines. The zero value has none.
type scope struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// start returns the tasks' context. It must not be called again before stop.
func (s *scope) start(ctx context.Context, tasks ...func(context.Context)) context.Context {
	ctx, s.cancel = context.WithCancel(ctx)
	for _, task := range tasks {
		s.running.Go(func() { task(ctx) })
	}
	return ctx
}

func (s *scope) stop() {
	if s.cancel != nil {
		s.cancel()
	}
	s.running.Wait()
}
