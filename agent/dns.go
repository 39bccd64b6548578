package agent

import (
	"context"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/acl"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/dns"
	"github.com/muster/muster/agent/internal/telemetry"
	"github.com/muster/muster/store"
)

func startDNS(tasks *tasks, cfg *config.Config, backend dns.Backend, metrics *metrics, logger hclog.Logger) (*dns.Server, error) {
	node := telemetry.Label{Name: "node", Value: cfg.Node.Name}
	timers := [...]*telemetry.Timer{
		dns.Forward: metrics.Timer("dns.domain_query", node),
		dns.Reverse: metrics.Timer("dns.ptr_query", node),
	}
	server, err := dns.Listen(dns.Options{
		Config: cfg.DNS, Datacenter: cfg.Datacenter, TranslateWAN: cfg.TranslateWANAddrs, Backend: backend, Log: logger,
		Observe: func(d dns.Direction, received time.Time) { timers[d].Since(received) },
	})
	if err != nil {
		return nil, err
	}
	tasks.run(func(ctx context.Context) {
		<-ctx.Done()
		server.Close()
	})
	for _, addr := range server.Addrs() {
		logger.Info("serving DNS on UDP and TCP", "address", addr)
	}
	return server, nil
}

// withDNSAddrs returns the configuration with the ports that were picked for a port of 0.
func withDNSAddrs(asked *config.Config, addrs []netip.AddrPort) *config.Config {
	cfg := *asked
	cfg.DNS.Addrs = addrs
	for _, addr := range addrs {
		cfg.Ports.DNS = int(addr.Port())
	}
	return &cfg
}

// dnsBackend reads the catalog for DNS clients, who all share one token.
type dnsBackend struct {
	config      *liveConfig
	datacenters *datacenter.Directory
	tokens      *acl.Tokens
	queries     queryRunner
	remoteWaits dns.RemoteWaits
}

func (b *dnsBackend) reader(mode dns.Mode, name string) (reader, error) {
	dc, err := b.datacenters.In(name)
	if err != nil {
		return reader{}, dns.ErrNoDatacenter
	}
	cfg := &b.config.Load().DNS
	r := reader{in: dc, isRemote: !b.datacenters.IsLocal(dc), remoteWaits: &b.remoteWaits, token: b.tokens.For(acl.DNS), noWait: mode == dns.NoWait}
	r.opts = ReadOptions{Consistency: DefaultRead, Cached: cfg.UseCache}
	if cfg.AllowStale {
		r.opts.Consistency, r.opts.MaxStale = StaleRead, cfg.MaxStale
	}
	return r, nil
}

func (b *dnsBackend) Instances(ctx context.Context, mode dns.Mode, dc, service string, mesh bool) ([]store.Instance, error) {
	r, err := b.reader(mode, dc)
	if err != nil {
		return nil, err
	}
	instances, _, err := fetch(ctx, r, store.Instances{Service: service, Mesh: mesh, WithoutPassing: true})
	if mesh && store.CodeOf(err) == store.Denied { // this query refuses what the others leave out
		return nil, nil
	}
	return instances, err
}

func (b *dnsBackend) Ingress(ctx context.Context, mode dns.Mode, dc, service string) ([]store.Instance, error) {
	r, err := b.reader(mode, dc)
	if err != nil {
		return nil, err
	}
	instances, _, err := fetch(ctx, r, store.IngressInstances{Service: service, WithoutPassing: true})
	if store.CodeOf(err) == store.Denied {
		return nil, nil
	}
	return instances, err
}

func (b *dnsBackend) VirtualIP(ctx context.Context, mode dns.Mode, dc, service string) (string, error) {
	r, err := b.reader(mode, dc)
	if err != nil {
		return "", err
	}
	ip, _, err := fetch(ctx, r, store.VirtualIP{Service: service})
	return ip, err
}

func (b *dnsBackend) Node(ctx context.Context, mode dns.Mode, dc, name string) (*store.Node, error) {
	r, err := b.reader(mode, dc)
	if err != nil {
		return nil, err
	}
	found, _, err := fetch(ctx, r, store.NodeDetail{Node: name, WithoutServices: true})
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, nil
	}
	return &found.Node, nil
}

func (b *dnsBackend) Owners(ctx context.Context, mode dns.Mode, addr netip.Addr) (nodes, services []string, err error) {
	r, err := b.reader(mode, "")
	if err != nil {
		return nil, nil, err
	}
	owners, _, err := fetch(ctx, r, store.AddressOwners{Address: addr.String()})
	return owners.Nodes, owners.Services, err
}

func (b *dnsBackend) Execute(ctx context.Context, mode dns.Mode, dc, query string, client netip.Addr) (*dns.QueryResult, error) {
	r, err := b.reader(mode, dc)
	if err != nil {
		return nil, err
	}
	found, _, err := b.queries.run(ctx, r, QueryRun{Name: query, Client: client})
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, nil
	}
	result := &dns.QueryResult{Service: found.Service, Datacenter: found.Datacenter, Instances: found.Instances}
	if ttl, ok := found.DNS.Duration(); ok {
		result.TTL = &ttl
	}
	return result, nil
}
