package cluster

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/gossip"
	"github.com/muster/muster/agent/internal/cluster/remote"
	"github.com/muster/muster/store"
)

const (
	// Unless it is configured, a client stays with a server for at least minRebalance, and for
	// longer where a server would otherwise get more than movesPerSecond new clients.
	minRebalance   = 2 * time.Minute
	movesPerSecond = 4
)

// A Client is a member whose catalog is on the servers.
type Client struct {
	retrier
	statusSource
	opts    Options
	pool    *gossip.Pool
	remote  *remote.Remote
	metered *meteredCatalog
}

// OpenClient binds the gossip port.
func OpenClient(opts Options) (*Client, error) {
	pool, err := opts.openPool(opts.profile())
	if err != nil {
		return nil, err
	}
	c := &Client{opts: opts, pool: pool}
	contact := remote.NewContact(opts.hold())
	c.remote = remote.New(remote.Options{
		Servers: c.servers, Rebalance: c.rebalanceInterval, Contact: contact, PingInterval: opts.hold() / 4,
		Security: opts.Security, Logger: opts.Logger.Named("rpc"), OnLeader: opts.OnLeader, Self: opts.Node.ID, OnStranger: pool.Meet,
	})
	c.retrier = retrier{backend: remoteBackend{c.remote}, contact: contact, hold: opts.hold()}
	c.statusSource = c.status
	c.metered = opts.meter(c, nil, nil)
	opts.Metrics.GaugeFunc("grpc.client.connections", func() float64 { return float64(c.remote.Connections()) })
	return c, nil
}

// Run implements [Member].
func (c *Client) Run(ctx context.Context) error { return runAll(ctx, c.pool.Run, c.remote.Run) }

// Close implements [Member].
func (c *Client) Close() error {
	c.contact.Stop()
	return c.pool.Close()
}

func (c *Client) servers() ([]string, <-chan struct{}) {
	membership := c.pool.Membership()
	return usableAddresses(membership.Servers), membership.Changed
}

// usableAddresses returns those of the live servers. If there are none it returns the failed ones,
// as one of those may be back before gossip knows.
func usableAddresses(servers []gossip.Member) []string {
	byStatus := map[gossip.Status][]string{}
	for _, m := range servers {
		byStatus[m.Status] = append(byStatus[m.Status], m.ServerAddress())
	}
	if alive := byStatus[gossip.Alive]; len(alive) > 0 {
		return alive
	}
	return byStatus[gossip.Failed]
}

func (c *Client) rebalanceInterval() time.Duration {
	interval := c.opts.Config.Cluster.RebalanceInterval
	if interval == 0 {
		membership := c.pool.Membership()
		membersPerServer := len(membership.Members) / max(len(membership.Servers), 1)
		interval = max(minRebalance, time.Duration(membersPerServer)*time.Second/movesPerSecond)
	}
	return interval + rand.N(interval/2+1)
}

// Datacenters implements [Federation].
func (c *Client) Datacenters() ([]string, <-chan struct{}) { return c.remote.Datacenters() }

// In implements [Federation].
func (c *Client) In(name string) *OtherDatacenter {
	if names, _ := c.Datacenters(); !slices.Contains(names, name) {
		return nil
	}
	return newOtherDatacenter(c.remote.In(name), c.hold, c.metered)
}

// Pool implements [Member].
func (c *Client) Pool() *gossip.Pool { return c.pool }

// Leave implements [Member].
func (c *Client) Leave(context.Context) error { return c.pool.Leave() }

// Peek implements [catalog.Peeker].
func (c *Client) Peek(token string, q store.Query, opts catalog.ReadOptions) *store.Answer {
	return c.remote.Peek(token, q, opts)
}

// KnownLeader implements [Servers].
func (c *Client) KnownLeader() bool { return c.remote.KnownLeader() }

func (c *Client) status(ctx context.Context, tag string) (status *remote.Status, err error) {
	err = c.retry(ctx, time.Time{}, func() error {
		status, err = remote.AskStatus(ctx, c.remote, tag)
		if err == nil {
			return nil
		}
		if !c.pool.Membership().HasLiveServer() {
			return finalError{remote.ErrNoServers} // whoever asks this is waiting for the cluster, and will ask again
		}
		return err
	})
	return status, err
}

// A statusSource asks some server for its status, on behalf of an agent that has no Raft of that cluster.
type statusSource func(ctx context.Context, tag string) (*remote.Status, error)

// Leader implements [Servers].
func (ask statusSource) Leader(ctx context.Context) (string, error) {
	status, err := ask(ctx, "")
	if err != nil {
		return "", err
	}
	return status.Leader, nil
}

// Voters implements [Servers].
func (ask statusSource) Voters(ctx context.Context) ([]string, error) {
	status, err := ask(ctx, remote.Detailed)
	if err != nil {
		return nil, err
	}
	return voters(status.Peers), nil
}

func voters(peers []remote.RaftPeer) (addresses []string) {
	for _, p := range peers {
		if p.Voter {
			addresses = append(addresses, p.Address)
		}
	}
	return addresses
}

// Stats implements [Servers].
func (c *Client) Stats() map[string]map[string]string {
	servers, _ := c.servers()
	return map[string]map[string]string{
		"consul":   {"server": "false", "known_servers": strconv.Itoa(len(servers))},
		"serf_lan": c.pool.Stats(),
	}
}
