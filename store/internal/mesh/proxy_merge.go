package mesh

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/store/internal/model"
)

func withoutZeros(config model.Opaque) model.Opaque {
	maps.DeleteFunc(config, func(_ string, value any) bool { return value == nil || value == "" || value == 0 })
	return config
}

// mergeConfig returns base with o laid over it, at every depth. It modifies neither.
func mergeConfig(o model.Opaque, base model.Opaque) model.Opaque {
	if len(base) == 0 {
		return o
	}
	merged := maps.Clone(base)
	for key, value := range o {
		inner, isObject := value.(map[string]any)
		if below, ok := base[key].(map[string]any); ok && isObject {
			value = map[string]any(mergeConfig(model.Opaque(inner), below))
		}
		merged[key] = value
	}
	return merged
}

// mergeProxy returns p with whatever it leaves unset taken from base, upstreams aside.
func mergeProxy(p model.Proxy, base *model.Proxy) model.Proxy {
	p.Config = mergeConfig(p.Config, base.Config)
	p.Mode = cmp.Or(p.Mode, base.Mode)
	p.MutualTLSMode = cmp.Or(p.MutualTLSMode, base.MutualTLSMode)
	p.MeshGateway = cmp.Or(p.MeshGateway, base.MeshGateway)
	p.AccessLogs = cmp.Or(p.AccessLogs, base.AccessLogs)
	p.EnvoyExtensions = slices.Concat(base.EnvoyExtensions, p.EnvoyExtensions)
	p.Expose.Checks = p.Expose.Checks || base.Expose.Checks
	if len(p.Expose.Paths) == 0 {
		p.Expose.Paths = base.Expose.Paths
	}
	if own, below := p.TransparentProxy, base.TransparentProxy; own != nil && below != nil {
		p.TransparentProxy = &model.TransparentProxy{
			OutboundListenerPort: cmp.Or(own.OutboundListenerPort, below.OutboundListenerPort),
			DialedDirectly:       own.DialedDirectly || below.DialedDirectly,
		}
	}
	p.TransparentProxy = cmp.Or(p.TransparentProxy, base.TransparentProxy)
	return p
}

// Merge returns p with the defaults in place of what it leaves unset. It modifies neither.
func (d *ProxyDefaults) Merge(p model.Proxy) model.Proxy {
	ownGateway := p.MeshGateway
	p = mergeProxy(p, &d.Proxy)
	p.Upstreams = slices.Clone(p.Upstreams)
	for _, central := range d.Proxy.Upstreams {
		if _, byDefault := slices.BinarySearch(d.GatewayByDefault, central.DestinationName); byDefault {
			central.MeshGateway = cmp.Or(ownGateway, central.MeshGateway)
		}
		listed := false
		for i := range p.Upstreams {
			if u := &p.Upstreams[i]; isService(u) && u.DestinationName == central.DestinationName {
				listed = true
				u.Config = mergeConfig(u.Config, central.Config)
				u.MeshGateway = cmp.Or(u.MeshGateway, central.MeshGateway, p.MeshGateway)
			}
		}
		// A transparent proxy reaches services that its registration does not list.
		if !listed && p.Mode == "transparent" {
			p.Upstreams = append(p.Upstreams, central)
		}
	}
	return p
}
