package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	defaultHandshakeTimeout    = 10 * time.Second
	defaultLocalConnectTimeout = time.Second
	defaultConnectTimeout      = 10 * time.Second

	loopback = "127.0.0.1"
)

// A Config says what a proxy does.
type Config struct {
	Service   string  // whose identity the proxy takes
	Public    *Public // nil if the proxy accepts nothing from the mesh
	Upstreams []Upstream
}

func (c Config) routes() map[route]bool {
	routes := map[route]bool{}
	if c.Public != nil {
		routes[*c.Public] = true
	}
	for _, u := range c.Upstreams {
		routes[u] = true
	}
	return routes
}

// An Address is a TCP address or the path of a Unix socket.
type Address struct{ network, address string }

// TCP returns the address for "host:port".
func TCP(hostPort string) Address { return Address{"tcp", hostPort} }

// hostPort takes an IPv6 address with or without brackets, as a registration may have either.
func hostPort(host string, port int) Address {
	return TCP(net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port)))
}

func (a Address) String() string { return a.address }

// ParseUpstream parses "name:port" or "name:host:port". The name may end in
// ".service", or in ".query" for a prepared query.
func ParseUpstream(s string) (Upstream, error) {
	name, bind, _ := strings.Cut(s, ":")
	host, port := "", bind
	if strings.Contains(bind, ":") {
		var err error
		if host, port, err = net.SplitHostPort(bind); err != nil {
			return Upstream{}, err
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Upstream{}, errors.New("want name:port or name:host:port, with a port from 1 to 65535")
	}
	u := Upstream{Bind: hostPort(cmp.Or(host, loopback), int(number))}
	u.Name, u.Query = strings.CutSuffix(name, ".query")
	if !u.Query {
		u.Name = strings.TrimSuffix(name, ".service")
	}
	if u.Name == "" {
		return Upstream{}, errors.New("the upstream has no name")
	}
	return u, nil
}

func (a *Agent) followConfig(ctx context.Context, id string, updates chan<- Config) {
	query := func(q *api.QueryOptions) (*api.AgentService, *api.QueryMeta, error) {
		return a.client.Agent().Service(id, q)
	}
	var applied string
	follow(ctx, a.log, "the definition of "+id, query, func(s *api.AgentService) error {
		if s.ContentHash != "" && s.ContentHash == applied {
			return nil
		}
		config, ignored, err := configOf(s)
		if err != nil {
			return err
		}
		if len(ignored) > 0 {
			a.log.Warn("This proxy does not implement some settings", "ignored", strings.Join(ignored, ", "))
		}
		select {
		case <-ctx.Done():
		case updates <- config:
			applied = s.ContentHash
		}
		return nil
	})
}

// configOf translates a proxy's registration, and names the settings that have no effect.
func configOf(s *api.AgentService) (config Config, ignored []string, err error) {
	if s.Kind != api.ServiceKindConnectProxy || s.Proxy == nil {
		return Config{}, nil, fmt.Errorf("service %q is not a connect-proxy", s.ID)
	}
	var t translation
	config = Config{Service: s.Proxy.DestinationServiceName, Public: t.public(s)}
	for _, u := range s.Proxy.Upstreams {
		switch {
		case u.DestinationPeer != "":
			t.ignore("upstream " + u.DestinationName + " of peer " + u.DestinationPeer)
		case u.LocalBindPort != 0 || u.LocalBindSocketPath != "":
			config.Upstreams = append(config.Upstreams, t.upstream(u))
		}
	}
	if s.Proxy.Mode == api.ProxyModeTransparent {
		t.ignore("transparent mode")
	}
	if s.Proxy.Expose.Checks || len(s.Proxy.Expose.Paths) > 0 {
		t.ignore("expose")
	}
	return config, t.ignored, t.err
}

// A translation collects what is wrong with a registration.
type translation struct {
	ignored []string
	err     error
}

func (t *translation) ignore(what string) { t.ignored = append(t.ignored, what) }

func (t *translation) public(s *api.AgentService) *Public {
	o := options{t, maps.Clone(s.Proxy.Config)}
	defer o.ignoreRest()
	local := hostPort(cmp.Or(s.Proxy.LocalServiceAddress, loopback), s.Proxy.LocalServicePort)
	if path := s.Proxy.LocalServiceSocketPath; path != "" {
		local = Address{"unix", path}
	}
	if override := o.text("local_service_address"); override != "" {
		local = TCP(override)
	}
	port := cmp.Or(o.number("bind_port"), s.Port)
	public := &Public{
		Bind:             hostPort(cmp.Or(o.text("bind_address"), s.Address, "0.0.0.0"), port),
		Local:            local,
		ConnectTimeout:   o.millis("local_connect_timeout_ms"),
		HandshakeTimeout: o.millis("handshake_timeout_ms"),
	}
	if port == 0 {
		return nil
	}
	return public
}

func (t *translation) upstream(u api.Upstream) Upstream {
	o := options{t, maps.Clone(u.Config)}
	defer o.ignoreRest()
	up := Upstream{
		Name:           u.DestinationName,
		Query:          u.DestinationType == api.UpstreamDestTypePreparedQuery,
		Datacenter:     u.Datacenter,
		Bind:           hostPort(cmp.Or(u.LocalBindAddress, loopback), u.LocalBindPort),
		ConnectTimeout: o.millis("connect_timeout_ms"),
	}
	if u.LocalBindSocketPath != "" {
		up.Bind = Address{"unix", u.LocalBindSocketPath}
		mode, err := strconv.ParseUint(cmp.Or(u.LocalBindSocketMode, "0"), 8, 9)
		if err != nil {
			t.err = errors.Join(t.err, fmt.Errorf("local_bind_socket_mode: %q is not an octal mode", u.LocalBindSocketMode))
		}
		up.SocketMode = fs.FileMode(mode)
	}
	return up
}

// options is a free-form Config block. Reading a key removes it.
type options struct {
	*translation
	values map[string]any
}

func (o options) text(key string) string {
	defer delete(o.values, key)
	switch v := o.values[key].(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	default:
		return fmt.Sprint(v)
	}
}

func (o options) number(key string) int {
	text := o.text(key)
	n, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 31)
	if err != nil {
		o.err = errors.Join(o.err, fmt.Errorf("%s: %q is not a whole number", key, text))
	}
	return int(n)
}

func (o options) millis(key string) time.Duration {
	return time.Duration(o.number(key)) * time.Millisecond
}

func (o options) ignoreRest() {
	// Any protocol can be carried, and the agent fills these in from central defaults.
	delete(o.values, "protocol")
	delete(o.values, "mesh_gateway")
	for _, key := range slices.Sorted(maps.Keys(o.values)) {
		o.ignore(key)
	}
}
