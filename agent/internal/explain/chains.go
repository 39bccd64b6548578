package explain

import (
	"context"
	"math"
	"strings"

	"github.com/muster/muster/agent/internal/xds/proxy"
	"github.com/muster/muster/store"
)

// A branch is one way through a chain: a route's share of requests for one target.
type branch struct {
	// route is nil for the one that takes every other request.
	route   *store.HTTPMatch
	rewrite string
	weight  float64
	// targets has the resolver's own first, and then those that it fails over to.
	targets []*store.ChainTarget
}

// branchesOf returns the ways that a request may take, in the order of the routes.
func branchesOf(c *store.Chain, r Request) (all []branch) {
	start := c.Nodes[c.StartNode]
	if len(start.Routes) == 0 {
		return splitsOf(c, start, branch{})
	}
	for _, route := range start.Routes {
		var b branch
		if match := route.Definition.Match; match != nil && describeRoute(match.HTTP) != "" {
			b.route = match.HTTP
		}
		if d := route.Definition.Destination; d != nil {
			b.rewrite = d.PrefixRewrite
		}
		takes := r.takesRoute(b.route)
		if takes != no {
			all = append(all, splitsOf(c, c.Nodes[route.NextNode], b)...)
		}
		if takes == yes {
			break
		}
	}
	return all
}

func splitsOf(c *store.Chain, node *store.ChainNode, b branch) (all []branch) {
	to := func(node *store.ChainNode, weight float64) branch {
		b.weight, b.targets = weight, []*store.ChainTarget{c.Targets[node.Resolver.Target]}
		if failover := node.Resolver.Failover; failover != nil {
			for _, id := range failover.Targets {
				b.targets = append(b.targets, c.Targets[id])
			}
		}
		return b
	}
	if node.Resolver != nil {
		return []branch{to(node, 100)}
	}
	for _, split := range node.Splits {
		all = append(all, to(c.Nodes[split.NextNode], math.Round(float64(split.Weight)*100)/100))
	}
	return all
}

// chainQuery asks for the chain that a sidecar is given for one of its upstreams.
func chainQuery(p *store.Proxy, u *store.Upstream) store.DiscoveryChain {
	settings, _ := proxy.ParseUpstreamSettings(u.Config) // what is wrong with them shows in the proxy's state
	return (&proxy.Upstream{Upstream: *u, Settings: settings}).ChainQuery(p)
}

func isQuery(u *store.Upstream) bool { return u.DestinationType == "prepared_query" }

func isBound(u *store.Upstream) bool { return u.LocalBindPort != 0 || u.LocalBindSocketPath != "" }

func isTransparent(p *store.Proxy) bool { return p.Mode == "transparent" }

// inSubset applies a target's filter as the xDS server does.
func inSubset(t *store.ChainTarget, instances []store.Instance) ([]*store.Instance, error) {
	return proxy.Pool{Service: t.Service, Filter: t.Subset.Filter}.Select(instances)
}

// decide returns the intention that decides a connection, or nil if the default does.
func (s *scan) decide(ctx context.Context, dc, source, destination string) (*store.Intention, error) {
	i, _, err := get(ctx, s, dc, store.DecideConnection{Source: source, Destination: destination})
	return i, err
}

func describeRoute(m *store.HTTPMatch) string {
	if m == nil {
		return ""
	}
	words := describeMatch(m.PathMatch, m.Methods)
	for _, h := range m.Header {
		words = append(words, "header "+h.Name)
	}
	for _, q := range m.QueryParam {
		words = append(words, "parameter "+q.Name)
	}
	if text := strings.Join(words, ", "); text != "path prefix /" {
		return text
	}
	return ""
}

func describeMatch(p store.PathMatch, methods []string) (words []string) {
	switch {
	case p.PathExact != "":
		words = append(words, "path "+p.PathExact)
	case p.PathPrefix != "":
		words = append(words, "path prefix "+p.PathPrefix)
	case p.PathRegex != "":
		words = append(words, "path matching "+p.PathRegex)
	}
	if len(methods) > 0 {
		words = append(words, "method "+strings.Join(methods, " or "))
	}
	return words
}
