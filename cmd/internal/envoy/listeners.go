package envoy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const (
	adminCluster   = "self_admin"
	backendCluster = "prometheus_backend"
)

// Prometheus shapes the listener that envoy_prometheus_bind_addr asks for.
type Prometheus struct {
	ScrapePath string
	// BackendPort is a port on loopback to pass scrapes to, in place of the admin port.
	BackendPort uint16
	// These turn TLS on.
	CAFile, CAPath, CertFile, KeyFile string
}

// An adminListener shows a part of the admin port, and answers all else with a 404.
type adminListener struct {
	name   string
	at     netip.AddrPort
	route  route
	socket extension[tlsContext]
}

// staticResources returns the user's clusters and listeners, and those that show the admin port.
func (o Options) staticResources() (clusters, listeners []raw, err error) {
	if clusters, err = objects("envoy_extra_static_clusters_json", o.Config.ExtraClusters); err != nil {
		return nil, nil, err
	}
	if listeners, err = objects("envoy_extra_static_listeners_json", o.Config.ExtraListeners); err != nil {
		return nil, nil, err
	}
	adminListeners, err := o.adminListeners()
	if err != nil {
		return nil, nil, err
	}
	for _, l := range adminListeners {
		listeners = append(listeners, encode(l.listener()))
	}
	// A user's listeners may lead to self_admin too, and a user may have defined it for them.
	lacks := func(name string) bool {
		return slices.ContainsFunc(adminListeners, func(l adminListener) bool { return l.route.Action.Cluster == name }) &&
			!slices.ContainsFunc(clusters, func(c raw) bool { return nameOf(c) == name })
	}
	if lacks(adminCluster) {
		if o.Admin.Port() == 0 {
			return nil, nil, errors.New("-admin-bind: the listeners for statistics and readiness need a port other than 0")
		}
		clusters = append(clusters, encode(staticCluster(adminCluster, "5s", ipAddress(dialable(o.Admin)))))
	}
	if lacks(backendCluster) {
		backend := netip.AddrPortFrom(loopback, o.Prometheus.BackendPort)
		clusters = append(clusters, encode(staticCluster(backendCluster, "5s", ipAddress(backend))))
	}
	return clusters, listeners, nil
}

func (o Options) adminListeners() (adminListeners []adminListener, _ error) {
	if o.Config.PrometheusBindAddr != "" {
		l, err := o.Prometheus.adminListener(o.Config.PrometheusBindAddr)
		if err != nil {
			return nil, err
		}
		adminListeners = append(adminListeners, l)
	}
	if o.Config.StatsBindAddr != "" {
		at, err := Resolve(o.Config.StatsBindAddr)
		if err != nil {
			return nil, fmt.Errorf("envoy_stats_bind_addr: %w", err)
		}
		adminListeners = append(adminListeners, adminListener{name: "envoy_metrics", at: at, route: route{routeMatch{Prefix: "/stats"}, routeAction{adminCluster, "/stats"}}})
	}
	if o.Ready.IsValid() {
		adminListeners = append(adminListeners, adminListener{name: "envoy_ready", at: o.Ready, route: route{routeMatch{Path: "/ready"}, routeAction{adminCluster, "/ready"}}})
	}
	return adminListeners, nil
}

func (p Prometheus) adminListener(bindAddr string) (l adminListener, err error) {
	l.name = "envoy_prometheus_metrics"
	if l.at, err = Resolve(bindAddr); err != nil {
		return l, fmt.Errorf("envoy_prometheus_bind_addr: %w", err)
	}
	l.route = route{routeMatch{Path: cmp.Or(p.ScrapePath, "/metrics")}, routeAction{adminCluster, "/stats/prometheus"}}
	if !strings.HasPrefix(l.route.Match.Path, "/") {
		return l, fmt.Errorf("-prometheus-scrape-path: %q does not start with /", p.ScrapePath)
	}
	if p.BackendPort != 0 {
		l.route.Action.Cluster = backendCluster
	}
	switch ca := cmp.Or(p.CAFile, p.CAPath); {
	case ca == "" && p.CertFile == "" && p.KeyFile == "":
		return l, nil
	case ca == "" || p.CertFile == "" || p.KeyFile == "":
		return l, errors.New("-prometheus-cert-file, -prometheus-key-file, and -prometheus-ca-file or -prometheus-ca-path go together")
	}
	trusted := dataSource{Filename: p.CAFile}
	if p.CAFile == "" { // Envoy reads no directories
		if trusted.Inline, err = ReadCAs("", p.CAPath); err != nil {
			return l, fmt.Errorf("-prometheus-ca-path: %w", err)
		}
	}
	l.socket = tlsSocket("Downstream", commonTLS{
		Certificates: []tlsCertificate{{Chain: dataSource{Filename: p.CertFile}, Key: dataSource{Filename: p.KeyFile}}},
		Validation:   validation{trusted},
	})
	return l, nil
}

func (l adminListener) listener() listener {
	manager := connectionManager{
		Type:          typePrefix + "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
		StatPrefix:    l.name,
		NormalizePath: true,
		Routes: routeConfig{
			Name:         "self_admin_route",
			VirtualHosts: []virtualHost{{Name: adminCluster, Domains: []string{"*"}, Routes: []route{l.route}}},
		},
		Filters: []extension[httpRouter]{{"envoy.filters.http.router", httpRouter{typePrefix + "extensions.filters.http.router.v3.Router"}}},
	}
	return listener{Name: l.name + "_listener", Address: ipAddress(l.at), FilterChains: []filterChain{{
		Filters:         []extension[connectionManager]{{"envoy.filters.network.http_connection_manager", manager}},
		TransportSocket: l.socket,
	}}}
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// dialable returns an address at which this host reaches what listens on a.
func dialable(a netip.AddrPort) netip.AddrPort {
	switch a.Addr() {
	case netip.IPv4Unspecified():
		return netip.AddrPortFrom(loopback, a.Port())
	case netip.IPv6Unspecified():
		return netip.AddrPortFrom(netip.IPv6Loopback(), a.Port())
	}
	return a
}
