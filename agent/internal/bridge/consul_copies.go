package bridge

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/muster/muster/store"
)

// A registration has only the fields that every version of Consul takes.
type registration struct {
	ID, Node, Address string
	TaggedAddresses   map[string]string
	NodeMeta          map[string]string
	Service           *store.Service `json:",omitzero"`
	Checks            []consulCheck
	SkipNodeUpdate    bool `json:",omitzero"`
}

type consulCheck struct {
	Node, CheckID, Name, Notes, Output, ServiceID, Type string

	Status store.Status
}

type deregistration struct {
	Node               string
	ServiceID, CheckID string `json:",omitzero"`
}

// registrationsOf splits a node into itself with its own checks, and each service with its checks. A
// service thus never shows without them. The keys are the services' IDs, and "" for the node.
func registrationsOf(n store.WholeNode) map[string]*registration {
	node := registration{ID: n.Node.ID, Node: n.Node.Name, Address: n.Node.Address, TaggedAddresses: n.Node.TaggedAddresses, NodeMeta: n.Node.Meta}
	all := map[string]*registration{"": new(node)}
	for _, s := range n.Services {
		all[s.ID] = new(node)
		all[s.ID].Service = &s
	}
	for _, c := range n.Checks {
		if r := all[c.ServiceID]; r != nil {
			r.Checks = append(r.Checks, consulCheck{
				Node: n.Node.Name, CheckID: c.ID, Name: c.Name, Notes: c.Notes, Output: c.Output, ServiceID: c.ServiceID, Type: c.Type, Status: c.Status,
			})
		}
	}
	return all
}

// A sentKey is the hash of a registration, together with what Consul had when it was sent.
type sentKey [sha256.Size]byte

// copyToConsul sends what differs. An older Consul drops the fields that it does not know, and so
// differs for good. What was sent is therefore not sent again while neither side has changed.
func (m *mirror) copyToConsul(ctx context.Context, original, existing *store.WholeNode) error {
	name := original.Node.Name
	wanted, had := marked(copyOf(original, "muster")), store.WholeNode{}
	present := map[string]*registration{}
	if existing != nil {
		had = contentOf(existing)
		present = registrationsOf(had)
	}
	sentBefore, sent := m.takeSent(name), map[sentKey]bool{}
	defer m.keepSent(name, sent)
	confirm := sync.OnceValue(func() error { return m.requireNoAgent(ctx, name) })

	var refusal error
	registrations := registrationsOf(wanted)
	for _, id := range slices.Sorted(maps.Keys(registrations)) { // the node comes first
		ours, theirs := textOf(registrations[id]), textOf(present[id])
		key := sentKey(sha256.Sum256([]byte(ours + theirs)))
		if ours == theirs || present[id] != nil && sentBefore[key] {
			sent[key] = true
			continue
		}
		if err := confirm(); err != nil {
			return err
		}
		_, err := m.consul.put(ctx, "/v1/catalog/register", nil, registrations[id])
		switch {
		case err == nil:
			sent[key] = true
		case id == "" || statusOf(err) == 0:
			return err
		default: // such as a kind that this Consul lacks. The other services go on.
			refusal = fmt.Errorf("service %q has no copy in Consul: %w", id, err)
		}
	}
	for _, removal := range removalsOf(had, wanted) {
		if err := confirm(); err != nil {
			return err
		}
		if _, err := m.consul.put(ctx, "/v1/catalog/deregister", nil, removal); err != nil {
			return err
		}
	}
	return refusal
}

func (m *mirror) takeSent(node string) map[sentKey]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	sent := m.sent[strings.ToLower(node)]
	delete(m.sent, strings.ToLower(node))
	return sent
}

func (m *mirror) keepSent(node string, sent map[sentKey]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sent[strings.ToLower(node)] = sent
}

// removalsOf has services before checks, so that no service passes for having lost a check.
func removalsOf(had, wanted store.WholeNode) (removals []deregistration) {
	services, checks := map[string]bool{"": true}, map[string]bool{}
	for _, s := range wanted.Services {
		services[s.ID] = true
	}
	for _, c := range wanted.Checks {
		checks[c.ID] = true
	}
	for _, s := range had.Services {
		if !services[s.ID] {
			removals = append(removals, deregistration{Node: had.Node.Name, ServiceID: s.ID})
		}
	}
	for _, c := range had.Checks {
		if !checks[c.ID] && services[c.ServiceID] {
			removals = append(removals, deregistration{Node: had.Node.Name, CheckID: c.ID})
		}
	}
	return removals
}

// requireNoAgent looks once more before a write, as the node's agent may have moved back since the
// catalog was read. If it does so just after, its own sync mends what the bridge has overwritten.
func (m *mirror) requireNoAgent(ctx context.Context, node string) error {
	checks, _, err := get[[]store.Check](ctx, m.consul, "/v1/health/node/"+node, position{})
	if err != nil {
		return err
	}
	if n := (store.WholeNode{Checks: checks}); n.SerfHealth() != "" {
		return errLater
	}
	return nil
}

// removeFromConsul does nothing unless the node is a copy.
func (m *mirror) removeFromConsul(ctx context.Context, n *store.WholeNode) error {
	if n == nil || !n.IsCopy() {
		return nil
	}
	m.takeSent(n.Node.Name)
	if err := m.requireNoAgent(ctx, n.Node.Name); err != nil {
		return err
	}
	_, err := m.consul.put(ctx, "/v1/catalog/deregister", nil, deregistration{Node: n.Node.Name})
	return err
}
