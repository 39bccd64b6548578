// Package gossip is an agent's place in the Serf pool of its datacenter: who the members are,
// which have failed, how far away they are, and the user events between them. A server has a second
// place, in the WAN pool of the servers of all datacenters.
//
// Only Muster agents that belong in a pool are let in, and Consul's get no answer. A [Membership] never
// changes: whoever follows the pool reads one, waits until it is out of date, and reads the next, and so
// misses nothing. A change of the keyring is on disk before the agent acknowledges it.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/coordinate"
	"github.com/hashicorp/serf/serf"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/events"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// eventQueue is how far Serf may run ahead of this package before it waits.
	eventQueue = 256
	// eventOverhead is more than the encodings add to a user event.
	eventOverhead = 512
	// broadcastTimeout bounds the wait for news of this agent to go out.
	broadcastTimeout = 3 * time.Second

	// syncQuery names the query of [Pool.AskToSync]. Nobody answers it, and older agents ignore it.
	syncQuery = "muster-sync"
	// namesPerQuery of 128 bytes fit in Serf's 1,024 for a query, with the sender's.
	namesPerQuery = 5
)

// Options configure a [Pool].
type Options struct {
	Name    string
	Profile Profile
	Config  *config.Cluster
	// WAN makes it the pool of the servers of all datacenters. Name is then NODE.DATACENTER. It may
	// share Dir with the datacenter's own pool, which must be opened first. It has no use for what follows Logger.
	WAN bool
	// Dir keeps the known members and the keyring. If it is empty, nothing is kept.
	Dir string
	// WasConsul means that Consul has run as this node, and may still gossip to its address.
	WasConsul bool
	Logger    hclog.Logger
	// OnEvent is given each user event, the agent's own included, one at a time.
	OnEvent func(events.Event)
	// OnSameID is called when [Pool.IDConflicts] may have changed. It must not block.
	OnSameID func()
	// OnSyncAsked is called when another member has named this one in [Pool.AskToSync]. It must not block.
	OnSyncAsked func()
	// NameOfID returns the name that the catalog has for a node ID, or "". A client has none.
	NameOfID func(id string) string
}

// A Pool is this agent's membership. Its methods may be called concurrently.
type Pool struct {
	// libraryLog is what Serf and memberlist write to.
	libraryLog *log.Logger
	// retagging is held for reading during a query. Serf reads this member's address for one without
	// a lock, and a change of tags writes that address again.
	retagging sync.RWMutex
	// joining has a value during a join or the leave. See [Pool.Leave].
	joining chan struct{}

	opts   Options
	serf   *serf.Serf
	events chan serf.Event
	synced chan struct{}
	once   sync.Once
	wg     sync.WaitGroup

	// abortDials is called once the agent is stopping.
	abortDials context.CancelFunc
	// answered is set once a join has succeeded.
	answered atomic.Bool
	// toMeet has the address from [Pool.Meet].
	toMeet chan string
	// address is this agent's own, once Serf has been made.
	address atomic.Pointer[string]
	// misplaced is raised at news that has this agent at another address.
	misplaced loop.Signal

	unlabelled unlabelled
	sameID     sameID
	withdrawn  atomic.Pointer[IDConflictError]

	mu sync.Mutex
	// membership is nil after a change, until somebody asks.
	membership *Membership
	changed    chan struct{}
}

// Open binds the gossip port, and rejoins the members that Dir remembers.
func Open(opts Options) (*Pool, error) {
	if opts.WAN && !opts.Profile.IsServer() {
		return nil, errors.New("only a server can be in the WAN pool")
	}
	p := &Pool{
		opts: opts, events: make(chan serf.Event, eventQueue), synced: make(chan struct{}), toMeet: make(chan string, 1),
		misplaced: loop.NewSignal(), changed: make(chan struct{}), unlabelled: unlabelled{exact: opts.WasConsul}, joining: make(chan struct{}, 1),
	}
	c := p.serfConfig()
	network, err := bind(c.MemberlistConfig)
	if err != nil {
		return nil, fmt.Errorf("cannot start gossip on %s: %w", opts.Config.SerfBind, err)
	}
	abortable := abortableTransport{NetTransport: network}
	abortable.dials, p.abortDials = context.WithCancel(context.Background())
	transport := openGate(abortable.dials, abortable, c.MemberlistConfig, &p.unlabelled, opts.Logger)
	c.MemberlistConfig.Transport = transport
	if err := p.configureFiles(c, transport); err != nil {
		return nil, errors.Join(err, unbind(transport))
	}
	p.serf, err = serf.Create(c)
	if err != nil {
		return nil, fmt.Errorf("cannot start gossip on %s: %w", opts.Config.SerfBind, errors.Join(err, unbind(transport)))
	}
	self := p.Self()
	p.address.Store(new(self.gossipAddress().String()))
	p.wg.Go(p.handleEvents)
	p.wg.Go(p.followMembers)
	return p, nil
}

// handleEvents must not call into Serf. Serf may hold its locks while it sends an event, so once the
// queue was full each would wait for the other. That is why a [Membership] is built on demand.
func (p *Pool) handleEvents() {
	for {
		select {
		case <-p.serf.ShutdownCh():
			return
		case e := <-p.events:
			switch e := e.(type) {
			case serf.UserEvent:
				p.receive(e)
			case *serf.Query:
				if e.Name == syncQuery && p.opts.OnSyncAsked != nil {
					p.opts.OnSyncAsked()
				}
			default:
				p.invalidate()
			}
		}
	}
}

func (p *Pool) receive(user serf.UserEvent) {
	e, err := events.Decode(user.Name, user.Payload, uint64(user.LTime))
	if err != nil {
		p.opts.Logger.Warn("dropped a user event", "error", err)
		return
	}
	if p.opts.OnEvent != nil {
		p.opts.OnEvent(e)
	}
}

// Synced tells the pool that this agent is no longer [Profile.Syncing].
func (p *Pool) Synced() { p.once.Do(func() { close(p.synced) }) }

// Run keeps the agent joined, and spreads the news of [Pool.Synced]. It returns when ctx ends, or
// with an error if retry_max is used up.
func (p *Pool) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, p.abortDials)
	group.Go(func() error { return p.stayJoined(ctx) })
	for _, task := range []func(context.Context){p.meetServers, p.announceAddress, p.announceSynced} {
		group.Go(func() error {
			task(ctx)
			return nil
		})
	}
	return group.Wait()
}

// announceSynced waits for [Pool.Synced], and then drops the tag that says that the agent is syncing.
func (p *Pool) announceSynced(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-p.synced:
	}
	profile := p.opts.Profile
	profile.Syncing = false
	p.retagging.Lock()
	defer p.retagging.Unlock()
	if err := p.serf.SetTags(p.gossipedTags(profile)); err != nil {
		p.opts.Logger.Debug("the change of tags is slow to spread", "error", err)
	}
}

// AskToSync tells the members to compare their services with the catalog now. Like all gossip it
// may fail to arrive, and then their next comparison does the same.
func (p *Pool) AskToSync(names []string) error {
	p.retagging.RLock()
	defer p.retagging.RUnlock()
	for some := range slices.Chunk(names, namesPerQuery) {
		if _, err := p.serf.Query(syncQuery, nil, &serf.QueryParam{FilterNodes: some}); err != nil {
			return fmt.Errorf("ask members to sync: %w", err)
		}
	}
	return nil
}

// Send gossips a valid event.
func (p *Pool) Send(e events.Event) error { return p.serf.UserEvent(e.Name, e.Encode(), false) }

// Coordinate returns where a member was when this agent last probed it, or nil.
func (p *Pool) Coordinate(name string) *coordinate.Coordinate {
	if name == p.opts.Name {
		own, _ := p.serf.GetCoordinate() // fails only if coordinates are off
		return own
	}
	c, _ := p.serf.GetCachedCoordinate(name)
	return c
}

// Stats returns Serf's figures.
func (p *Pool) Stats() map[string]string { return p.serf.Stats() }

// Find returns the member with a name, in any case, or nil.
func (p *Pool) Find(name string) *Member {
	members := p.Members()
	i := slices.IndexFunc(members, func(m Member) bool { return m.Name == name })
	if i < 0 {
		i = slices.IndexFunc(members, func(m Member) bool { return strings.EqualFold(m.Name, name) })
	}
	if i < 0 {
		return nil
	}
	return &members[i]
}

// ForceLeave makes a failed member count as one that has left. With prune, it is forgotten too.
func (p *Pool) ForceLeave(name string, prune bool) error {
	m := p.Find(name)
	if m == nil {
		return store.Errorf(store.Rejected, "agent: No node found with name '%s'", name)
	}
	if prune {
		return p.serf.RemoveFailedNodePrune(m.Name)
	}
	return p.serf.RemoveFailedNode(m.Name)
}

// Leave tells the pool that this agent is going for good.
func (p *Pool) Leave() error {
	if p.withdrawn.Load() != nil {
		return nil
	}
	// A join ends by announcing this agent. If one that is under way did so after the leave had begun,
	// it would undo that, and the others would take the agent for failed. Serf refuses any later one.
	select {
	case p.joining <- struct{}{}:
		defer func() { <-p.joining }()
	case <-time.After(broadcastTimeout): // that join is waiting for an address that does not answer
	}
	defer p.invalidate()
	return p.serf.Leave()
}

// Close stops gossiping. Unless the agent has left, the others will find that it has failed.
func (p *Pool) Close() error {
	p.abortDials()
	defer p.wg.Wait()
	// Memberlist does not wait for a probe under way, which would log its failure after the end.
	defer p.libraryLog.SetOutput(io.Discard)
	return p.serf.Shutdown()
}
