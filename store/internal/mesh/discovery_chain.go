package mesh

import (
	"cmp"
	"errors"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/chain"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// DiscoveryChain asks how the config entries lead a connection to a service. Every service has a
// chain, even one that nothing names. The read fails until there is a certificate authority, whose
// trust domain is part of each target's name, and while entries that were stored unchecked break the chain.
type DiscoveryChain struct {
	Service string
	// Datacenter is where the connection starts. It is empty for the local one.
	Datacenter string          `json:",omitzero"`
	Overrides  chain.Overrides `json:",omitzero"`
}

var _ = engine.DefineQuery[DiscoveryChain]("discovery-chain")

// Topics has what the trust domain depends on. The read adds the entries.
func (DiscoveryChain) Topics() []cache.Topic { return []cache.Topic{caConfigTopic} }

func (q DiscoveryChain) Read(tx *engine.ReadTx) (chain.Chain, error) {
	if q.Service == "" {
		return chain.Chain{}, model.Errorf(model.Invalid, "Must provide a service name")
	}
	if err := cmp.Or(model.CheckNameLength("The datacenter", q.Datacenter), tx.Permit.Require(model.ServiceResource.Read(q.Service))); err != nil {
		return chain.Chain{}, err
	}
	trustDomain, err := sqlite.SelectOne[string](tx.Conn, `SELECT trust_domain FROM ca_config`)
	if err != nil {
		return chain.Chain{}, err
	}
	if trustDomain == nil {
		return chain.Chain{}, model.Errorf(model.Rejected, "The mesh has no certificate authority yet, so its trust domain is not known")
	}
	entries := newEntrySet(tx.Conn)
	entries.beforeRead = func(kind, name string) error { return dependOnEntry(tx.Reader, kind, name) }
	compiled, err := chain.Compile(entries.get, chain.Request{
		Service: q.Service, Datacenter: cmp.Or(q.Datacenter, tx.Self.Datacenter), TrustDomain: *trustDomain, Overrides: q.Overrides,
	})
	if entries.err != nil {
		return chain.Chain{}, entries.err
	}
	if fault, ok := errors.AsType[*chain.Fault](err); ok {
		return chain.Chain{}, model.Errorf(model.Rejected, "The discovery chain of %q is broken at the %s entry %q: %v", q.Service, fault.Kind, fault.Name, fault)
	}
	if err != nil {
		return chain.Chain{}, err
	}
	return compiled, keepChain(tx.Reader, compiled)
}

// keepChain accounts for what a chain holds besides the entries that were read for it.
func keepChain(tx *engine.Reader, c chain.Chain) error {
	parts := len(c.Nodes) + len(c.Targets)
	for _, n := range c.Nodes {
		parts += len(n.Splits)
	}
	return tx.KeepRows(parts, 0)
}
