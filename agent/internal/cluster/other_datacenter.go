package cluster

import (
	"context"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster/remote"
	"github.com/muster/muster/store"
)

// A Federation is the other datacenters, as an agent reaches them. A server has a link of its own to
// each. A client has its server relay its requests.
type Federation interface {
	// Datacenters returns their names, nearest first. The channel is closed when one is added or removed.
	Datacenters() ([]string, <-chan struct{})
	// In returns one of them, or nil. It stays usable, and fails requests while it cannot be reached.
	In(name string) *OtherDatacenter
}

// An OtherDatacenter is the [Servers] of one. Its requests are retried and held as a client's are,
// by the contact with the leader over there.
type OtherDatacenter struct {
	retrier
	statusSource
	remote  *remote.Remote
	metered *meteredCatalog
}

// newOtherDatacenter takes the agent's own catalog, whose rate limit and counters it shares.
func newOtherDatacenter(r *remote.Remote, hold time.Duration, own *meteredCatalog) *OtherDatacenter {
	dc := &OtherDatacenter{retrier: retrier{backend: remoteBackend{r}, contact: r.Contact(), hold: hold}, remote: r}
	dc.statusSource = dc.status
	metered := *own
	metered.peekingCatalog, metered.serverLimit = dc, nil // the servers over there apply their own
	dc.metered = &metered
	return dc
}

// Catalog returns the catalog for the agent's callers.
func (d *OtherDatacenter) Catalog() catalog.Catalog { return d.metered }

// Upkeep is [Client.Upkeep] for another datacenter.
func (d *OtherDatacenter) Upkeep() catalog.Catalog { return d.metered.forUpkeep() }

// Peek implements [catalog.Peeker].
func (d *OtherDatacenter) Peek(token string, q store.Query, opts catalog.ReadOptions) *store.Answer {
	return d.remote.Peek(token, q, opts)
}

// KnownLeader implements [Servers].
func (d *OtherDatacenter) KnownLeader() bool { return d.remote.KnownLeader() }

func (d *OtherDatacenter) status(ctx context.Context, tag string) (status *remote.Status, err error) {
	err = d.retry(ctx, time.Time{}, func() error {
		status, err = remote.AskStatus(ctx, d.remote, tag)
		return err
	})
	return status, err
}

// Stats implements [Servers]. They describe an agent, so another datacenter has none.
func (d *OtherDatacenter) Stats() map[string]map[string]string { return nil }
