package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

func catalogCommand() command {
	return command{name: "catalog", summary: "Lists datacenters, nodes and services", subcommands: []command{
		{name: "datacenters", summary: "Lists the known datacenters", setup: catalogDatacenters},
		{name: "nodes", summary: "Lists the nodes in the datacenter", setup: catalogNodes},
		{name: "services", summary: "Lists the services in the datacenter", setup: catalogServices},
	}}
}

func catalogDatacenters(f *flags) action {
	return f.server().withClient(func(_ context.Context, t *terminal, c *api.Client, _ []string) error {
		names, err := c.Catalog().Datacenters()
		if err != nil {
			return failf("Error listing datacenters: %w", err)
		}
		t.printLines(names)
		return nil
	})
}

func catalogNodes(f *flags) action {
	h := f.server()
	detailed := f.Bool("detailed", false, "Print whole IDs, tagged addresses and metadata.")
	filter := f.String("filter", "", "List only the nodes that match this `expression`.")
	near := f.String("near", "", "Sort by round-trip time from this `node`; _agent is the agent's own.")
	meta := f.pairs("node-meta", "List only the nodes with this `key=value` in their metadata.")
	service := f.String("service", "", "List only the nodes that run the service of this `name`.")
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, _ []string) error {
		q := h.query(ctx)
		q.Filter, q.Near, q.NodeMeta = *filter, *near, meta
		nodes, err := listNodes(c.Catalog(), *service, q)
		if err != nil {
			return failf("Error listing nodes: %w", err)
		}
		if len(nodes) == 0 {
			t.warnf("No nodes match the given query - try expanding your search.")
			return nil
		}
		return t.printTable(nodeRows(nodes, *detailed))
	})
}

// listNodes returns every node, or the node of each instance of a service.
func listNodes(catalog *api.Catalog, service string, q *api.QueryOptions) ([]*api.Node, error) {
	if service == "" {
		nodes, _, err := catalog.Nodes(q)
		return nodes, err
	}
	instances, _, err := catalog.Service(service, "", q)
	nodes := make([]*api.Node, len(instances))
	for i, s := range instances {
		nodes[i] = &api.Node{
			ID: s.ID, Node: s.Node, Address: s.Address, Datacenter: s.Datacenter,
			TaggedAddresses: s.TaggedAddresses, Meta: s.NodeMeta,
		}
	}
	return nodes, err
}

func nodeRows(nodes []*api.Node, detailed bool) [][]string {
	rows := [][]string{{"Node", "ID", "Address", "DC"}}
	if detailed {
		rows[0] = append(rows[0], "TaggedAddresses", "Meta")
	}
	for _, n := range nodes {
		shortID, _, _ := strings.Cut(n.ID, "-")
		row := []string{n.Node, shortID, n.Address, n.Datacenter}
		if detailed {
			row = []string{n.Node, n.ID, n.Address, n.Datacenter, joinPairs(n.TaggedAddresses, ", "), joinPairs(n.Meta, ", ")}
		}
		rows = append(rows, row)
	}
	return rows
}

func catalogServices(f *flags) action {
	h := f.server()
	node := f.String("node", "", "List only the services on the node of this `name` or ID.")
	meta := f.pairs("node-meta", "List only the services on nodes with this `key=value` in their metadata.")
	withTags := f.Bool("tags", false, "Print each service's tags.")
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, _ []string) error {
		q := h.query(ctx)
		q.NodeMeta = meta
		services, err := listServices(c.Catalog(), *node, q)
		if err != nil {
			return failf("Error listing services: %w", err)
		}
		if len(services) == 0 {
			t.warnf("No services match the given query - try expanding your search.")
		}
		var rows [][]string
		for _, name := range slices.Sorted(maps.Keys(services)) {
			row := []string{name}
			if *withTags {
				slices.Sort(services[name])
				row = append(row, strings.Join(slices.Compact(services[name]), ","))
			}
			rows = append(rows, row)
		}
		return t.printColumns(rows, 6)
	})
}

// listServices returns the tags of every service by name, or of those on one node.
func listServices(catalog *api.Catalog, node string, q *api.QueryOptions) (map[string][]string, error) {
	if node == "" {
		services, _, err := catalog.Services(q)
		return services, err
	}
	found, _, err := catalog.Node(node, q)
	if err != nil || found == nil {
		return nil, err
	}
	services := map[string][]string{}
	for _, s := range found.Services {
		services[s.Service] = append(services[s.Service], s.Tags...)
	}
	return services, nil
}
