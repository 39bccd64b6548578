package cli

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"
)

// registeredProxy returns a proxy or a gateway with the central defaults merged in: the agent's
// own, or the catalog's if a node is named. Its Proxy is not nil.
func registeredProxy(q *api.QueryOptions, client *api.Client, node, id string) (service *api.AgentService, err error) {
	if node == "" {
		service, _, err = client.Agent().Service(id, q)
	} else {
		service, err = serviceOnNode(q, client, node, id)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the proxy %q: %w", id, err)
	case service.Kind == api.ServiceKindTypical:
		return nil, fmt.Errorf("the service %q is not a proxy or a gateway", id)
	case service.Proxy == nil:
		service.Proxy = new(api.AgentServiceConnectProxyConfig)
	}
	return service, nil
}

func serviceOnNode(q *api.QueryOptions, client *api.Client, node, id string) (*api.AgentService, error) {
	q.MergeCentralConfig = true
	list, _, err := client.Catalog().NodeServiceList(node, q)
	if err != nil {
		return nil, err
	}
	if list == nil || list.Node == nil {
		return nil, fmt.Errorf("there is no node %q", node)
	}
	i := slices.IndexFunc(list.Services, func(s *api.AgentService) bool { return s.ID == id })
	if i < 0 {
		return nil, fmt.Errorf("the node %q has no such service", node)
	}
	list.Services[i].Datacenter = list.Node.Datacenter
	return list.Services[i], nil
}
