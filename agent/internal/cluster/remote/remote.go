// Package remote is the catalog on another agent: a client's current server, a follower's leader, or
// a server of another datacenter.
//
// Every call and subscription shares one connection. To move to another server, a [Remote] opens a
// second one, reopens its subscriptions there, and closes the first when its calls have finished.
// It never holds more than two.
//
// A call is tried once. If it fails with the code [store.Unavailable], the caller may try again.
// A subscription is opened again after that code, and after [store.Overloaded]. Its index goes back
// only on the word of a confirmed leader.
//
// Readers with the same query and token share work in three places:
//
//   - sharedReads: concurrent reads share one call.
//   - subscriptions: blocking, stale and cached reads share one stream of answers.
//   - answerCache: an answer that has not changed is not sent or decoded again.
package remote

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// drainTimeout is how long calls may finish on a connection that has been replaced.
	drainTimeout = time.Second
	// The pause after a failure to reach a server or a leader doubles from the first to the longest.
	firstPause, longestPause = 10 * time.Millisecond, 500 * time.Millisecond
	// minTimeout keeps a short hold from making a busy server look dead.
	minTimeout = time.Second
)

// ErrNoServers has the words that Consul's clients know.
var ErrNoServers = store.Errorf(store.Unavailable, "No known Consul servers")

// Options configure a [Remote].
type Options struct {
	// Servers returns the addresses that may be used, and a channel that is closed when they may have changed.
	Servers  func() ([]string, <-chan struct{})
	Security wire.Security
	Contact  *Contact
	Logger   hclog.Logger
	// PingInterval is the time between two questions about the leader. They also show a dead server.
	PingInterval time.Duration
	// OnLeader is called when a leader is found after there was none, or has a new [Status.Leadership].
	OnLeader func()
	// Self, for a client, is its node ID. OnStranger is given the address of a server that has no
	// live member with that ID. It must not block.
	Self       string
	OnStranger func(address string)
	// Rebalance, for a client, returns how long to stay with one server.
	Rebalance func() time.Duration
	// Replica, for a follower, serves the subscriptions while there is no leader.
	Replica func(ctx context.Context, token string, q store.Query, publish func(*store.Answer) error) error
	// Datacenter is set if the servers are those of another one. A server that is not in it is not used.
	Datacenter string
	// Token, with Datacenter, returns the token that is sent in place of a caller's.
	Token func(ctx context.Context, secret string) (string, error)
	// Leader, with Datacenter, is this server's way to its own leader. See [Remote.route].
	Leader *Remote
}

// A Remote keeps a connection to one of the servers. Its methods may be called concurrently.
type Remote struct {
	*shared
	// relayTo is the datacenter that the server relays each request to, or "". See [Remote.In].
	relayTo string
}

// shared is what a Remote has in common with those that [Remote.In] makes of it.
type shared struct {
	opts Options
	// seed gives each agent an order of its own in which to go round the servers.
	seed          maphash.Seed
	open          atomic.Int32
	status        atomic.Pointer[Status]
	answers       answerCache
	sharedReads   sharedReads
	subscriptions subscriptions
	datacenters   datacenters
	writes        writeRate
	wg            sync.WaitGroup

	mu      sync.Mutex
	current *conn
	// generation ends whenever current changes, which moves the subscriptions over.
	generation    context.Context
	endGeneration context.CancelCauseFunc
}

// New returns a Remote that connects once it runs.
func New(opts Options) *Remote {
	r := &Remote{shared: &shared{opts: opts, seed: maphash.MakeSeed()}}
	r.status.Store(new(Status))
	r.writes.turnedBusy = loop.NewSignal()
	r.generation, r.endGeneration = context.WithCancelCause(context.Background())
	r.answers.relay = r.isFollower() || opts.Datacenter != ""
	r.datacenters.init(opts.Contact.hold)
	r.subscriptions.init(r.runSubscription)
	return r
}

func (r *Remote) isFollower() bool { return r.opts.Replica != nil }

// Connections returns how many connections are open.
func (r *Remote) Connections() int { return int(r.open.Load()) }

// Run keeps the connection until ctx ends. Then it ends all subscriptions, and waits for them.
func (r *Remote) Run(ctx context.Context) {
	r.wg.Go(func() { r.sweep(ctx) })
	lastAddress := ""
	for ctx.Err() == nil {
		c := r.connect(ctx, lastAddress)
		for c != nil {
			lastAddress = c.Address
			c = r.monitor(ctx, c)
		}
		r.setCurrent(nil, new(Status))
	}
	r.subscriptions.stop()
	r.datacenters.stop()
	r.wg.Wait()
}

// sweep drops the subscriptions and answers that nobody uses, until ctx ends.
func (r *Remote) sweep(ctx context.Context) {
	ticker := time.NewTicker(subscriptionLinger / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			r.subscriptions.endIdle()
			r.answers.dropUnused()
		}
	}
}

// timeout is how long a server has to answer before it counts as gone.
func (r *Remote) timeout() time.Duration { return max(r.opts.Contact.hold/3, minTimeout) }
