package agent

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/mesh"
	"github.com/muster/muster/agent/internal/telemetry"
	"github.com/muster/muster/agent/internal/tlsconfig"
	"github.com/muster/muster/store"
)

// metrics holds the handles of what the agent measures.
type metrics struct {
	*telemetry.Registry
	blocked atomic.Int64
	// db is set by watchStore.
	db *store.Store

	commitTime *telemetry.Timer
	batchSize  *telemetry.Sample
}

func startMetrics(tasks *tasks, cfg config.Telemetry, logger hclog.Logger) *metrics {
	r := telemetry.New(cfg, logger.Named("telemetry"))
	m := &metrics{
		Registry:   r,
		commitTime: r.Timer("muster.commit.time"), batchSize: r.Sample("muster.commit.batch_size"),
	}
	r.GaugeFunc("version", func() float64 { return 1 }, telemetry.Label{Name: "version", Value: ConsulVersion}, telemetry.Label{Name: "pre_release"})
	r.GaugeFunc("muster.requests.blocked", func() float64 { return float64(m.blocked.Load()) })
	tasks.run(r.Run)
	return m
}

// watchParts declares the metrics of the agent's mode and settings. It comes before the agent takes
// its place in a cluster, so that the first election is counted.
func (m *metrics) watchParts(cfg *config.Config, replica *catalog.Replica, authority *mesh.Authority, certificates *tlsconfig.Manager) {
	m.GaugeFunc("agent.tls.cert.expiry", func() float64 { return secondsUntil(certificates.Expiry()) }, telemetry.Label{Name: "node", Value: cfg.Node.Name})
	if cfg.Mode == config.Client {
		return
	}
	replica.Measure(m.Registry)
	m.GaugeFunc("muster.vault.failing", func() float64 { return oneIf(authority.VaultFault() != nil) })
	m.GaugeFunc("muster.ca.secondary.failing", func() float64 { return oneIf(authority.Trouble() != nil) })
	m.watchCatalog(replica.Store, cfg.Datacenter)
	if cfg.Mode != config.Standalone {
		m.KeepRaftMetrics()
	}
}

// watchAccess times each resolution of a token. It comes before anything takes a copy of c.resolve.
func (m *metrics) watchAccess(c *access) {
	if c.resolver == nil {
		return
	}
	timer := m.Timer("acl.ResolveToken")
	c.resolve = func(ctx context.Context, token string) (catalog.Grant, error) {
		defer timer.Since(time.Now())
		return c.resolver.Resolve(ctx, token)
	}
}

func (m *metrics) watchStore(db *store.Store, sidecarPorts store.PortRange) {
	m.db = db
	gauge := func(name string, pick func(store.Counts) int) {
		m.GaugeFunc(name, func() float64 {
			counts, err := db.Counts(context.Background())
			if err != nil {
				return math.NaN()
			}
			return float64(pick(counts))
		})
	}
	gauge("muster.leases.used", func(c store.Counts) int { return c.Leases })
	gauge("muster.leases.free", func(c store.Counts) int { return max(sidecarPorts.Size()-c.TakenPorts, 0) })
	gauge("muster.syncs.pending", func(c store.Counts) int { return c.PendingSyncs })
}

// watchLeadership reports whether the agent leads, and while it does, the seconds that the mesh's CA has left.
func (m *metrics) watchLeadership(leads func() bool) {
	m.GaugeFunc("server.isLeader", func() float64 { return oneIf(leads()) })
	expiries := func() (root, signing time.Time) {
		if !leads() {
			return time.Time{}, time.Time{}
		}
		roots, err := store.Get(context.Background(), m.db, store.Unrestricted, store.GetCARoots{})
		if err != nil {
			return time.Time{}, time.Time{}
		}
		return mesh.Expiries(roots)
	}
	m.GaugeFunc("mesh.active-root-ca.expiry", func() float64 {
		root, _ := expiries()
		return secondsUntil(root)
	})
	m.GaugeFunc("mesh.active-signing-ca.expiry", func() float64 {
		_, signing := expiries()
		return secondsUntil(signing)
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// secondsUntil returns NaN, which hides a gauge, for the zero time.
func secondsUntil(end time.Time) float64 {
	if end.IsZero() {
		return math.NaN()
	}
	return time.Until(end).Seconds()
}

func (m *metrics) recordCommit(c store.Commit) {
	m.commitTime.Record(c.Took)
	m.batchSize.Record(float64(c.Requests))
}

// RouteTimer returns the function that records how long a request of one route took.
func (a *Agent) RouteTimer(method, path string) func(began time.Time) {
	return a.metrics.Timer("api.http", telemetry.Label{Name: "method", Value: method}, telemetry.Label{Name: "path", Value: path}).Since
}

// Metrics returns the agent's metrics in Consul's JSON.
func (a *Agent) Metrics(ctx context.Context, token string) ([]byte, error) {
	if err := a.requireAgent(ctx, token, store.ReadAccess); err != nil {
		return nil, err
	}
	return a.metrics.summaryJSON()
}

func (m *metrics) summaryJSON() ([]byte, error) {
	return json.Marshal(m.Summary(), json.Deterministic(true))
}

// StreamMetrics sends [Agent.Metrics] now and then for each interval, until ctx ends, send fails or
// the token loses its right.
func (a *Agent) StreamMetrics(ctx context.Context, token string, send func(summary []byte) error) error {
	return a.access.while(ctx, token, a.agentRight(store.ReadAccess), func(ctx context.Context) error {
		ticker := time.NewTicker(telemetry.Interval)
		defer ticker.Stop()
		for {
			summary, err := a.metrics.summaryJSON()
			if err != nil {
				return err
			}
			if err := send(summary); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-ticker.C:
			}
		}
	})
}

// PrometheusMetrics returns the metrics in Prometheus's text format, unless that is not enabled.
func (a *Agent) PrometheusMetrics(ctx context.Context, token string) (text []byte, enabled bool, err error) {
	if err := a.requireAgent(ctx, token, store.ReadAccess); err != nil {
		return nil, false, err
	}
	text, enabled = a.metrics.Prometheus()
	return text, enabled, nil
}
