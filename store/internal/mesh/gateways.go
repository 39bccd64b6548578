package mesh

import (
	"cmp"
	"slices"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/meshindex"
	"github.com/muster/muster/store/internal/model"
)

// GatewayServices asks for the services that a gateway is linked to, by name and port. It needs the
// right to read the gateway, and leaves out the services that the caller may not read.
type GatewayServices struct{ Gateway string }

var _ = engine.DefineQuery[GatewayServices]("gateway-services")

func (q GatewayServices) Topics() []cache.Topic {
	return []cache.Topic{entryTopic(string(model.IngressGatewayKind), q.Gateway), entryTopic(string(model.TerminatingGatewayKind), q.Gateway)}
}

func (q GatewayServices) Read(tx *engine.ReadTx) (all []meshindex.Link, err error) {
	if err := tx.Permit.Require(model.ServiceResource.Read(q.Gateway)); err != nil {
		return nil, err
	}
	for _, kind := range meshindex.GatewayKinds {
		links, err := linksOf(tx.Reader, kind, q.Gateway)
		if err != nil {
			return nil, err
		}
		all = append(all, links...)
	}
	slices.SortStableFunc(all, func(a, b meshindex.Link) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Port, b.Port))
	})
	return engine.Keep(all, func(l *meshindex.Link) bool { return tx.May(model.ServiceResource.Read(l.Service)) }), nil
}

// A servicePort is a link's identity. One that the entry names wins over a wildcard's.
type servicePort struct {
	service string
	port    int
}

func linksOf(tx *engine.Reader, kind *meshindex.GatewayKind, gateway string) (links []meshindex.Link, err error) {
	if err := dependOnEntry(tx, string(kind.Name), gateway); err != nil {
		return nil, err
	}
	written, err := kind.Links(tx, gateway)
	if err != nil {
		return nil, err
	}
	var wildcards []meshindex.Link
	named := map[servicePort]bool{}
	for _, link := range written {
		if link.Service == meshindex.Wildcard {
			wildcards = append(wildcards, link)
			continue
		}
		service, err := meshindex.GetService(tx, link.Service)
		if err != nil {
			return nil, err
		}
		link.Destination = service.Destination
		links = append(links, link)
		named[servicePort{model.FoldCase(link.Service), link.Port}] = true
	}
	if len(wildcards) == 0 {
		return links, nil
	}
	expanded, err := expandWildcards(tx, kind, wildcards, named)
	return append(links, expanded...), err
}

// expandWildcards gives a listener of an ingress gateway only the services that speak its protocol.
func expandWildcards(tx *engine.Reader, kind *meshindex.GatewayKind, wildcards []meshindex.Link, named map[servicePort]bool) (links []meshindex.Link, err error) {
	covered, err := kind.Covered(tx)
	if err != nil {
		return nil, err
	}
	protocols := make([]string, len(covered)) // empty, as in the links of a terminating gateway
	if kind == meshindex.Ingress {
		protocols, err = protocolsOf(tx, covered)
		if err != nil {
			return nil, err
		}
	}
	for _, link := range wildcards {
		for i, service := range covered {
			if link.Protocol != protocols[i] || named[servicePort{model.FoldCase(service.Name), link.Port}] {
				continue
			}
			link.Service, link.Destination, link.FromWildcard = service.Name, service.Destination, true
			links = append(links, link)
			if err := tx.KeepRow(len(link.Gateway) + len(link.Service) + len(link.CAFile) + len(link.CertFile) + len(link.KeyFile) + len(link.SNI)); err != nil {
				return nil, err
			}
		}
	}
	return links, nil
}

func protocolsOf(tx *engine.Reader, services []meshindex.Service) ([]string, error) {
	global, err := getDefaultsEntry(tx, configentry.KindProxyDefaults, configentry.ProxyDefaultsName)
	if err != nil {
		return nil, err
	}
	globalProtocol, _ := global.Config["protocol"].(string)
	protocols := make([]string, len(services))
	for i, service := range services {
		own, err := getDefaultsEntry(tx, configentry.KindServiceDefaults, service.Name)
		if err != nil {
			return nil, err
		}
		protocols[i] = model.FoldCase(cmp.Or(own.Protocol, globalProtocol, "tcp"))
	}
	return protocols, nil
}

// IngressInstances asks for the instances of the ingress gateways that lead to a service.
type IngressInstances struct {
	Service string
	// WithoutPassing is as in [catalog.Instances].
	WithoutPassing bool `json:",omitzero"`
	// Merged has the [CentralConfig] of each gateway merged into it.
	Merged bool `json:",omitzero"`
}

var _ = engine.DefineQuery[IngressInstances]("ingress-instances")

func (q IngressInstances) Topics() []cache.Topic {
	return []cache.Topic{meshindex.Ingress.GatewaysTopic(q.Service)}
}

func (q IngressInstances) Read(tx *engine.ReadTx) ([]model.Instance, error) {
	if err := tx.Permit.Require(model.ServiceResource.Read(q.Service)); err != nil {
		return nil, err
	}
	instances, err := catalog.GatewayInstances(tx.Reader, meshindex.Ingress, q.Service, q.WithoutPassing)
	if err != nil || !q.Merged {
		return instances, err
	}
	for i := range instances {
		if err := mergeCentralConfig(tx, &instances[i].Service); err != nil {
			return nil, err
		}
	}
	return instances, nil
}
