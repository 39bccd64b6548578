package config

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/store"
)

const servicesHCL = `# Two services.
service {
	name = "web"
	port = 8080
	tags = ["café", "http://a/#b"]
	weights { passing = 5 }
	tagged_addresses "wan" { address = "192.0.2.1" }
	check { ttl = "10s" }
	check {
		http     = "http://127.0.0.1:8080/"
		interval = "1m"
		header { X-Foo = ["bar"] }
	}
	connect { sidecar_service { proxy {
		upstreams {
			destination_name = "db"
			local_bind_port  = 9191
		}
		config { limits { max = 3 } }
	} } }
}
service { name = "db" }
`

const servicesJSON = `// Two services.
{"Services": [{
	"Name": "web", "Port": 8080, "Tags": ["café", "http://a/#b",], /*/ a comment
	of two lines */ "Weights": {"Passing": 5},
	"TaggedAddresses": {"wan": {"Address": "192.0.2.1"}},
	"Check": {"HTTP": "http://127.0.0.1:8080/", "Interval": "1m", "Header": {"X-Foo": ["bar"]}},
	"Checks": [{"TTL": "10s"}], # numbered before Check
	"Connect": {"SidecarService": {"Proxy": {
		"Upstreams": [{"DestinationName": "db", "LocalBindPort": 9191}],
		"Config": {"limits": {"max": 3}}}}}
}], "service": {"name": "db", "meta": null}}
`

var wantServices = []store.ServiceDefinition{{
	Name: "web", Port: 8080, Tags: []string{"café", "http://a/#b"},
	Weights:         &store.Weights{Passing: 5, Warning: 1},
	TaggedAddresses: map[string]store.ServiceAddress{"wan": {Address: "192.0.2.1"}},
	Checks: []store.CheckDefinition{
		{TTL: store.Duration(10 * time.Second)},
		{HTTP: "http://127.0.0.1:8080/", Interval: store.Duration(time.Minute), Header: map[string][]string{"X-Foo": {"bar"}}},
	},
	Connect: &store.ConnectDefinition{SidecarService: &store.ServiceDefinition{Proxy: &store.Proxy{
		Upstreams: []store.Upstream{{DestinationName: "db", LocalBindPort: 9191}},
		Config:    store.Opaque{"limits": map[string]any{"max": 3.0}},
	}}},
}, {Name: "db"}}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestServicesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{"a.hcl": servicesHCL, "a.json": servicesJSON, "hcl.conf": servicesHCL, "json.conf": servicesJSON} {
		for form, content := range map[string]string{
			"clean":           text,
			"BOM":             "\ufeff" + text,
			"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
			"CR":              strings.ReplaceAll(text, "\n", "\r"),
			"spaces for tabs": strings.ReplaceAll(text, "\t", "  "),
			"trailing spaces": strings.ReplaceAll(text, "\n", " \t\n"),
			"no last newline": strings.TrimSpace(text),
			"UTF-16LE":        inUTF16(binary.LittleEndian, "\ufeff"+text),
			"UTF-16BE":        inUTF16(binary.BigEndian, "\ufeff"+text),
			"UTF-16, no BOM":  inUTF16(binary.LittleEndian, text),
		} {
			inDirWith(t, map[string]string{name: content})
			got, warnings, err := ReadServices(name)
			if err != nil || len(warnings) > 0 {
				t.Errorf("%s, %s: %v, %q", name, form, err, warnings)
			}
			wantEqual(t, name+", "+form, got, wantServices)
		}
	}
}

func TestReadServicesErrors(t *testing.T) {
	for text, want := range map[string]string{
		`datacenter = "a"`:                           "no service or services block in a.hcl",
		"service {\n name = \"a\"\n Name = \"b\"\n}": "a.hcl:3: service.Name: line 2 already gives this another value",
		`service { Name = "a" TagedAddresses {} }`:   `did you mean "TaggedAddresses"?`,
		`{"Name": "web", "Port": 80}`:                "a.hcl:1: Name: in a file, a definition goes inside service {",
	} {
		inDirWith(t, map[string]string{"a.hcl": text})
		_, _, err := ReadServices("a.hcl")
		wantError(t, err, want)
	}
}

// A second value is an error in a file of services, and a warning in the agent's, wherever the key is.
func TestNoRepeatedKeyGoesUnnoticed(t *testing.T) {
	for _, fields := range []string{
		"port = 1\nPort = 2",
		"meta { a = 1 }\nmeta { a = 2 }",
		"weights { passing = 1 }\nweights { passing = 2 }",
		"tagged_addresses wan { port = 1 }\ntagged_addresses wan { port = 2 }",
		"check { ttl = \"1s\"\nTTL = \"2s\" }",
		"connect sidecar_service proxy config { a = 1\na = 2 }",
		"connect sidecar_service proxy config { a = [1]\na = [2] }",
		"connect sidecar_service proxy config { a { b = 1\nb = 2 } }",
		"connect sidecar_service proxy config { a { b = 1 }\na = 2 }",
		"connect sidecar_service proxy { config { a = 1 }\nconfig { a = 2 } }",
	} {
		_, warnings, err := loadFile(t, "a.hcl", `service { name = "a" `+fields+" }")
		if err != nil || len(warnings) != 1 || !strings.HasSuffix(warnings[0], "replaces the value on line 1") {
			t.Errorf("%s: Load = %q, %v; want one warning", fields, warnings, err)
		}
		if _, _, err = ReadServices("a.hcl"); !strings.Contains(fmt.Sprint(err), "line 1 already gives this another value") {
			t.Errorf("%s: ReadServices = %v, want the repeat refused", fields, err)
		}
	}
}

func TestReadServicesNamesWhatItLeavesOut(t *testing.T) {
	inDirWith(t, map[string]string{
		"d/a.hcl":     "service { name = \"a\" }\ncheck { name = \"c\" ttl = \"1s\" }",
		"d/b.hcl":     `service { name = "a" port = 1 }`,
		"d/c.hcl.txt": `service { name = "c" }`,
		"d/._a.hcl":   "\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X",
		"d/.#a.hcl":   "user@host.1",
	})
	services, warnings, err := ReadServices("d")
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "services", services, []store.ServiceDefinition{{Name: "a", Port: 1}})
	for i, want := range []string{".#a.hcl: skipped", "._a.hcl: skipped", "b.hcl:1: service: replaces", "c.hcl.txt: skipped", "a.hcl:2: check: ignored"} {
		if i >= len(warnings) || !strings.Contains(warnings[i], want) {
			t.Errorf("warning %d of %q lacks %q", i, warnings, want)
		}
	}
}

var entrySamples = map[string]api.ConfigEntry{
	`kind = "proxy-defaults" name = "global" config { protocol = "http" nested { snake_key = 1 } } mesh_gateway { mode = "local" }`: &api.ProxyConfigEntry{
		Kind: "proxy-defaults", Name: "global", MeshGateway: api.MeshGatewayConfig{Mode: "local"},
		Config: map[string]any{"protocol": "http", "nested": map[string]any{"snake_key": 1.0}},
	},
	`Kind = "service-intentions" Name = "db" Sources { Name = "web" Action = "allow" }`: &api.ServiceIntentionsConfigEntry{
		Kind: "service-intentions", Name: "db", Sources: []*api.SourceIntention{{Name: "web", Action: "allow"}},
	},
	`Kind = "service-resolver" Name = "db" connect_timeout = "5s" subsets "v1" { only_passing = true } subsets "v2" {}`: &api.ServiceResolverConfigEntry{
		Kind: "service-resolver", Name: "db", ConnectTimeout: 5 * time.Second,
		Subsets: map[string]api.ServiceResolverSubset{"v1": {OnlyPassing: true}, "v2": {}},
	},
	`{"Kind": "service-resolver", "Name": "db", "ConnectTimeout": 1000, "ModifyIndex": 7}`: &api.ServiceResolverConfigEntry{
		Kind: "service-resolver", Name: "db", ConnectTimeout: time.Microsecond, ModifyIndex: 7,
	},
	`Kind = "mesh" TransparentProxy { MeshDestinationsOnly = true }`: &api.MeshConfigEntry{
		TransparentProxy: api.TransparentProxyMeshConfig{MeshDestinationsOnly: true},
	},
}

func TestEntryJSON(t *testing.T) {
	for text, want := range entrySamples {
		document, err := EntryJSON("a.hcl", []byte(text))
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		got, err := api.DecodeConfigEntryFromJSON(document)
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, text, got, want)
		if !strings.HasPrefix(text, "{") {
			entries := mustLoad(t, "-hcl", "config_entries { bootstrap = [{"+text+"}] }").ConfigEntries
			if len(entries) != 1 || string(entries[0]) != string(document) {
				t.Errorf("bootstrap entries = %s, want %s", entries, document)
			}
		}
	}
	for text, want := range map[string]string{
		`Name = "a"`:                                       "a.hcl: a config entry needs a Kind",
		`Kind = "service-default"`:                         "a.hcl:1: Kind: invalid config entry kind",
		`Kind = "service-defaults"`:                        "needs a Name",
		"Kind = \"service-defaults\"\nProtokol = \"http\"": `a.hcl:2: Protokol: unknown key; did you mean "Protocol"?`,
	} {
		_, err := EntryJSON("a.hcl", []byte(text))
		wantError(t, err, want)
	}
}

// FuzzDocument checks that any text is read or refused with its source named, and never panics.
func FuzzDocument(f *testing.F) {
	for _, seed := range []string{servicesHCL, servicesJSON, devSettings, "a = <<-E\n  b\n  E\n", inUTF16(binary.BigEndian, devSettings)} {
		f.Add([]byte(seed))
	}
	for seed := range entrySamples {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l := newLoader()
		l.applyText("fuzz", data, false)
		_, err := EntryJSON("fuzz", data)
		for _, err := range append(l.errs, err) {
			if err != nil && !strings.HasPrefix(err.Error(), "fuzz:") {
				t.Errorf("error does not name its source: %v", err)
			}
		}
	})
}

func TestABadBootstrapEntryDoesNotStopAnUpgrade(t *testing.T) {
	const file = `config_entries { bootstrap = [{ kind = "service-router", name = "web", routes = [{ destination { retry_on = ["typo"] } }] }] }`
	if _, _, err := loadFile(t, "a.hcl", file); err == nil || !strings.Contains(err.Error(), "RetryOn") {
		t.Errorf("a new agent got %v", err)
	}
	inDirWith(t, map[string]string{"a.hcl": file, "data/state.db": ""})
	c, warnings, err := Load([]string{"-config-file", "a.hcl", "-data-dir", "data"})
	if err != nil || len(c.ConfigEntries) != 0 || len(warnings) != 1 || !strings.Contains(warnings[0], "RetryOn") {
		t.Errorf("an agent that has run got %q and %v", warnings, err)
	}
}
