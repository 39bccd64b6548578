package proxy

import (
	"encoding/json"
	"net"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

func TestConfigOf(t *testing.T) {
	for name, c := range map[string]struct {
		service      string
		want         Config
		ignored, err string
	}{
		"defaults": {
			service: `"Port":21000,"Proxy":{"DestinationServiceName":"web","LocalServicePort":80,
				"Upstreams":[{"DestinationName":"db","LocalBindPort":9191},{"DestinationName":"unbound"}]}`,
			want: Config{"web", &Public{Bind: TCP("0.0.0.0:21000"), Local: TCP("127.0.0.1:80")}, []Upstream{{Name: "db", Bind: TCP("127.0.0.1:9191")}}},
		},
		"overrides": {
			service: `"Port":21000,"Address":"10.0.0.1","Proxy":{"Config":{"bind_address":"::1","bind_port":"8443",
				"local_service_address":"app:81","local_connect_timeout_ms":50,"handshake_timeout_ms":2000000,"protocol":"http"}}`,
			want: Config{Public: &Public{TCP("[::1]:8443"), TCP("app:81"), 50 * time.Millisecond, 2000 * time.Second}},
		},
		"in brackets": {
			service: `"Port":21000,"Address":"[2001:db8::1]","Proxy":{"LocalServiceAddress":"[::1]","LocalServicePort":80}`,
			want:    Config{Public: &Public{Bind: TCP("[2001:db8::1]:21000"), Local: TCP("[::1]:80")}},
		},
		"query on a socket": {
			service: `"Proxy":{"Upstreams":[{"DestinationName":"q","DestinationType":"prepared_query","Datacenter":"dc2",
				"LocalBindSocketPath":"/s","LocalBindSocketMode":"0660","Config":{"connect_timeout_ms":1000}}]}`,
			want: Config{Upstreams: []Upstream{{"q", true, "dc2", Address{"unix", "/s"}, 0o660, time.Second}}},
		},
		"for Envoy": {
			service: `"Proxy":{"Mode":"transparent","Config":{"envoy_x":1},"Upstreams":[{"DestinationName":"db","DestinationPeer":"p","LocalBindPort":1}]}`,
			ignored: "envoy_x, upstream db of peer p, transparent mode",
		},
		"bad number":  {service: `"Proxy":{"Config":{"bind_port":"x"}}`, err: "bind_port"},
		"not a proxy": {service: `"ID":"web"`, err: "not a connect-proxy"},
	} {
		t.Run(name, func(t *testing.T) {
			var s api.AgentService
			if err := json.Unmarshal([]byte(`{"Kind":"connect-proxy",`+c.service+`}`), &s); err != nil {
				t.Fatal(err)
			}
			got, ignored, err := configOf(&s)
			if (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
				t.Fatalf("error = %v, want %q", err, c.err)
			}
			if !reflect.DeepEqual(got, c.want) || strings.Join(ignored, ", ") != c.ignored {
				t.Errorf("got %+v with %+v, ignoring %q", got, got.Public, ignored)
			}
		})
	}
}

var upstreamFlags = map[string]Upstream{
	"db:8181":            {Name: "db", Bind: TCP("127.0.0.1:8181")},
	"db.service:[::1]:1": {Name: "db", Bind: TCP("[::1]:1")},
	"q.query:0.0.0.0:2":  {Name: "q", Query: true, Bind: TCP("0.0.0.0:2")},
	"db":                 {}, ":80": {}, "db:0": {}, "db:65536": {}, "db:a:b:1": {},
}

func TestParseUpstream(t *testing.T) {
	for flag, want := range upstreamFlags {
		if got, err := ParseUpstream(flag); got != want || (err == nil) != (want.Name != "") {
			t.Errorf("ParseUpstream(%q) = %+v, %v", flag, got, err)
		}
	}
}

func FuzzParseUpstream(f *testing.F) {
	for flag := range upstreamFlags {
		f.Add(flag)
	}
	f.Fuzz(func(t *testing.T, flag string) {
		u, err := ParseUpstream(flag)
		if _, _, bad := net.SplitHostPort(u.Bind.address); err == nil && (bad != nil || u.Name == "") {
			t.Errorf("accepted %q as %+v", flag, u)
		}
	})
}

func FuzzParseServiceID(f *testing.F) {
	for _, path := range []string{"/ns/default/dc/dc1/svc/web", "/ns/other/dc/dc1/svc/web", "/ns/default/dc//svc/", "/agent/client/dc/dc1/id/n"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		id, err := parseServiceID(&url.URL{Scheme: "spiffe", Path: path})
		if err == nil && (id.name == "" || id.datacenter == "" || spiffe("", id.datacenter, id.name) != "spiffe://"+path) {
			t.Errorf("accepted %q as %v", path, id)
		}
	})
}
