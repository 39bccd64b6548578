package mesh_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

// A meshStore is a database in memory that fails its test on any unexpected error.
type meshStore struct {
	*engine.Engine
	t *testing.T
}

func openMeshStore(t *testing.T, documents ...string) meshStore {
	t.Helper()
	m := meshStore{storetest.Open(t).Engine, t}
	for _, document := range documents {
		m.must(m.put(document))
	}
	return m
}

func (m meshStore) put(document string) mesh.PutConfigEntry {
	m.t.Helper()
	e, err := mesh.ParseConfigEntry([]byte(document))
	if err != nil {
		m.t.Fatal(err)
	}
	return mesh.PutConfigEntry{Entry: e}
}

// try sends the command as a client agent would.
func (m meshStore) try(p model.Permit, c engine.Command) (any, error) {
	message, err := engine.EncodeCommand(c)
	if err == nil {
		c, err = engine.DecodeCommand(message)
	}
	if err == nil {
		err = m.Admit(m.t.Context(), p, c)
	}
	if err != nil {
		return nil, err
	}
	return m.Apply(m.t.Context(), c)
}

func (m meshStore) must(c engine.Command) any {
	m.t.Helper()
	result, err := m.try(model.Unrestricted, c)
	if err != nil {
		m.t.Fatal(err)
	}
	return result
}

func (m meshStore) ask(q engine.Query) *cache.Answer {
	m.t.Helper()
	answer, err := m.Read(m.t.Context(), model.Unrestricted, q)
	if err != nil {
		m.t.Fatal(err)
	}
	return answer
}

func (m meshStore) text(value any) string {
	m.t.Helper()
	text, err := model.ToJSON(value)
	if err != nil {
		m.t.Fatal(err)
	}
	return text
}

// onlyRights is a permit that allows exactly what it lists.
type onlyRights []model.Right

func (o onlyRights) Allows(r model.Right) bool { return slices.Contains(o, r) }

func (o onlyRights) Require(r model.Right) error {
	if !o.Allows(r) {
		return model.Errorf(model.Denied, "Permission denied")
	}
	return nil
}

func (o onlyRights) Key() string {
	key, _ := model.ToJSON(o)
	return key
}

var entrySpellings = map[string][]string{
	`{"Kind":"service-defaults","Name":"web","Protocol":"http","MeshGateway":{"Mode":"local"},"Expose":{}}`: {
		`{"Kind":"service-defaults","Name":"web","Protocol":"HTTP","MeshGateway":{"Mode":"local"},"ModifyIndex":7,"Hash":1}`,
		`{"kind":"service-defaults","name":"web","protocol":"http","mesh_gateway":[{"mode":"local"}]}`,
	},
	`{"Kind":"proxy-defaults","Name":"global","Config":{"a_B":9007199254740993},"MeshGateway":{},"Expose":{}}`: {
		`{"kind":"proxy-defaults","config":{"a_B":9007199254740993}}`,
	},
	`{"Kind":"service-resolver","Name":"web","ConnectTimeout":"5s"}`: {
		`{"kind":"service-resolver","name":"web","connect_timeout":"5s"}`,
		`{"Kind":"service-resolver","Name":"web","ConnectTimeout":5000000000}`,
	},
	`{"Kind":"mesh","Name":"mesh","TransparentProxy":{"MeshDestinationsOnly":true}}`: {
		`{"kind":"mesh","transparent_proxy":{"mesh_destinations_only":true}}`,
	},
}

func TestConfigEntrySpellings(t *testing.T) {
	for want, documents := range entrySpellings {
		for _, document := range documents {
			m := meshStore{t: t}
			if got := strings.Replace(m.text(m.put(document).Entry), `,"CreateIndex":0,"ModifyIndex":0`, "", 1); got != want {
				t.Errorf("%s\n got %s\nwant %s", document, got, want)
			}
		}
	}
}

var badEntries = map[string]string{
	`[]`:                              "JSON object",
	`{"Name":"web"}`:                  "Kind",
	`{"Kind":"mesh"} {}`:              "more text",
	`{"Kind":"nope"}`:                 "invalid config entry kind: nope",
	`{"Kind":"api-gateway"}`:          `"api-gateway" are not supported`,
	`{"Kind":"mesh","Name":"other"}`:  "Name",
	`{"Kind":"mesh","Namespace":"x"}`: "Namespace",

	`{"Kind":"proxy-defaults","Name":"web"}`:                        `only "global"`,
	`{"Kind":"proxy-defaults","Config":{"n":1e999}}`:                "1e999",
	`{"Kind":"service-defaults"}`:                                   "Name",
	`{"Kind":"service-defaults","Name":"a","Proto":"http"}`:         `invalid config key "Proto"`,
	`{"Kind":"service-defaults","Name":"a","Expose":{"Check":1}}`:   `"Expose.Check"`,
	`{"Kind":"service-defaults","Name":"a","Protocol":"smtp"}`:      "Protocol",
	`{"Kind":"service-defaults","Name":"a","Expose":"yes"}`:         "Expose",
	`{"Kind":"service-resolver","Name":"a","ConnectTimeout":"now"}`: "ConnectTimeout",
	`{"Kind":"service-resolver","Name":"a","DefaultSubset":"v1"}`:   "DefaultSubset",

	`{"Kind":"service-resolver","Name":"a","Subsets":{"v1":{"Filter":"a =="}}}`:                    "Filter",
	`{"Kind":"service-splitter","Name":"a","Splits":[{"Weight":90}]}`:                              "must be 100, not 90",
	`{"Kind":"service-router","Name":"a","Routes":[{"Match":{"HTTP":{"PathExact":"x"}}}]}`:         "Routes[0].PathExact",
	`{"Kind":"service-router","Name":"a","Routes":[{"Destination":{"NumRetries":5000000000}}]}`:    "out of range",
	`{"Kind":"service-intentions","Name":"a"}`:                                                     "Sources",
	`{"Kind":"service-intentions","Name":"a","Sources":[null]}`:                                    "Sources[0].Name",
	`{"Kind":"service-intentions","Name":"a","Sources":[{"Name":"b"}]}`:                            "Sources[0].Action",
	`{"Kind":"service-intentions","Name":"a","Sources":[{"Name":"b*","Action":"deny"}]}`:           "wildcard",
	`{"Kind":"service-intentions","Name":"a","Sources":[{"Name":"b","Action":"deny","Peer":"p"}]}`: "Peer",
	`{"Kind":"service-intentions","Name":"a","JWT":{},"Sources":[{"Name":"b","Action":"allow"}]}`:  "JWT",
}

func TestBadConfigEntriesAreRefusedByName(t *testing.T) {
	for document, want := range badEntries {
		if _, err := mesh.ParseConfigEntry([]byte(document)); model.CodeOf(err) != model.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v, want one that mentions %s", document, err, want)
		}
	}
	if _, err := mesh.ParseConfigEntry(make([]byte, mesh.MaxEntrySize+1)); model.CodeOf(err) != model.TooLarge {
		t.Errorf("a huge entry: %v", err)
	}
}

func FuzzParseConfigEntry(f *testing.F) {
	for document := range badEntries {
		f.Add(document)
	}
	for _, documents := range entrySpellings {
		f.Add(documents[0])
	}
	f.Fuzz(func(t *testing.T, document string) {
		if e, err := mesh.ParseConfigEntry([]byte(document)); err == nil {
			if err := mesh.CheckEntry(e); model.CodeOf(err) == model.Invalid {
				t.Errorf("what was parsed is then refused: %v", err)
			}
		}
	})
}

func TestUnparsedConfigEntriesAreNotAdmitted(t *testing.T) {
	m := openMeshStore(t)
	for _, e := range []mesh.ConfigEntry{
		{},
		{Kind: "api-gateway", Name: "a"},
		{Kind: configentry.KindServiceDefaults, Name: "a", Settings: []byte(`{"protocol":"http"}`)},
		{Kind: configentry.KindIntentions, Name: "a", Sources: []mesh.IntentionSource{{Name: "b", Action: "maybe"}}},
		{Kind: configentry.KindIntentions, Name: "a", Sources: []mesh.IntentionSource{{Name: "b", Action: mesh.Allow, LegacyID: "x"}}},
	} {
		if _, err := m.try(model.Unrestricted, mesh.PutConfigEntry{Entry: e}); model.CodeOf(err) != model.Invalid {
			t.Errorf("%+v: %v", e, err)
		}
	}
}

func TestConfigEntryCASAndIndex(t *testing.T) {
	const tcp, http = `{"Kind":"service-defaults","Name":"web"}`, `{"Kind":"service-defaults","Name":"web","Protocol":"http"}`
	m := openMeshStore(t)
	putAt := func(document string, index uint64) engine.Command {
		c := m.put(document)
		c.CAS = &index
		return c
	}
	deleteAt := func(index uint64) engine.Command {
		return mesh.DeleteConfigEntry{configentry.KindServiceDefaults, "web", &index}
	}
	for i, step := range []struct {
		command engine.Command
		done    bool
		index   uint64
	}{
		{putAt(tcp, 5), false, 1},
		{deleteAt(0), false, 1},
		{putAt(tcp, 0), true, 2},
		{putAt(http, 0), false, 2},
		{m.put(tcp), true, 2},
		{putAt(http, 2), true, 3},
		{m.put(`{"Kind":"mesh"}`), true, 3},
		{deleteAt(2), false, 3},
		{deleteAt(3), true, 5},
		{mesh.DeleteConfigEntry{Kind: configentry.KindServiceDefaults, Name: "web"}, true, 5},
	} {
		done := m.must(step.command)
		if index := m.ask(mesh.ConfigEntries{Kind: configentry.KindServiceDefaults}).Index; done != step.done || index != step.index {
			t.Fatalf("step %d: %v at index %d, want %v at %d", i, done, index, step.done, step.index)
		}
	}
}

func TestConfigEntryRights(t *testing.T) {
	const sources = `,"Sources":[{"Name":"a","Action":"allow"}]}`
	m := openMeshStore(t)
	for document, rights := range map[string]onlyRights{
		`{"Kind":"proxy-defaults"}`:                           {model.MeshResource.Write("")},
		`{"Kind":"mesh"}`:                                     {model.MeshResource.Write("")},
		`{"Kind":"service-resolver","Name":"web"}`:            {model.ServiceResource.Write("web")},
		`{"Kind":"ingress-gateway","Name":"edge"}`:            {model.MeshResource.Write("")},
		`{"Kind":"terminating-gateway","Name":"web"}`:         {model.MeshResource.Write("")},
		`{"Kind":"service-intentions","Name":"web"` + sources: {model.IntentionResource.Write("web")},
		`{"Kind":"service-intentions","Name":"*"` + sources:   {model.IntentionResource.Write("").Over(model.EveryName)},

		`{"Kind":"service-defaults","Name":"db","EnvoyExtensions":[{"Name":"lua"}]}`: {model.MeshResource.Write(""), model.ServiceResource.Write("db")},
	} {
		put := m.put(document)
		if _, err := m.try(rights[1:], put); model.CodeOf(err) != model.Denied {
			t.Errorf("%s without %v: %v", document, rights[0], err)
		}
		if _, err := m.try(rights, put); err != nil {
			t.Errorf("%s: %v", document, err)
		}
		if _, err := m.try(onlyRights{}, mesh.DeleteConfigEntry{Kind: put.Entry.Kind, Name: put.Entry.Name}); model.CodeOf(err) != model.Denied {
			t.Errorf("delete %s without rights: %v", document, err)
		}
	}
	for kind, want := range map[string]int{configentry.KindProxyDefaults: 1, configentry.KindServiceDefaults: 0, configentry.KindIntentions: 1, "ingress-gateway": 0} {
		got, err := engine.Get(t.Context(), m.Engine, onlyRights{model.IntentionResource.Read("web")}, mesh.ConfigEntries{Kind: kind})
		if len(got) != want || err != nil {
			t.Errorf("%s: %d visible, want %d (%v)", kind, len(got), want, err)
		}
	}
	if _, err := m.Read(t.Context(), onlyRights{}, mesh.ConfigEntries{configentry.KindServiceDefaults, "db"}); model.CodeOf(err) != model.Denied {
		t.Errorf("read without rights: %v", err)
	}
}

func TestLeadingToAServiceTakesTheRightToReadIt(t *testing.T) {
	own := onlyRights{model.ServiceResource.Write("web")}
	for members, want := range map[string]bool{
		`"service-router","Routes":[{},{"Destination":{"Service":"db"}}]`:               true,
		`"service-splitter","Splits":[{"Weight":1},{"Weight":99,"Service":"db"}]`:       true,
		`"service-resolver","Redirect":{"Service":"db"}`:                                true,
		`"service-resolver","Failover":{"*":{"Service":"db"}}`:                          true,
		`"service-resolver","Failover":{"*":{"Targets":[{"Service":"db"}]}}`:            true,
		`"service-resolver","Failover":{"*":{"Targets":[{"Service":"db","Peer":"p"}]}}`: false,
		`"service-router","Routes":[{"Destination":{"Service":"web"}}]`:                 false,
	} {
		m := openMeshStore(t, `{"Kind":"proxy-defaults","Config":{"protocol":"http"}}`)
		put := m.put(`{"Name":"web","Kind":` + members + `}`)
		if _, err := m.try(own, put); (model.CodeOf(err) == model.Denied) != want {
			t.Errorf("%s without the right to read db: %v", members, err)
		}
		if _, err := m.try(append(own, model.ServiceResource.Read("db")), put); err != nil {
			t.Errorf("%s: %v", members, err)
		}
		if _, err := m.try(own, mesh.DeleteConfigEntry{Kind: put.Entry.Kind, Name: "web"}); err != nil {
			t.Errorf("delete %s: %v", members, err)
		}
	}
}

func TestCentralConfigIsMergedBelowTheRegistration(t *testing.T) {
	m := openMeshStore(t,
		`{"Kind":"proxy-defaults","MeshGateway":{"Mode":"local"},"Config":{"protocol":"tcp","a":1,"deep":{"x":1,"y":1}}}`,
		`{"Kind":"service-defaults","Name":"api","Protocol":"grpc"}`,
		`{"Kind":"service-defaults","Name":"web","Protocol":"http","Mode":"transparent","UpstreamConfig":{
			"Defaults":{"ConnectTimeoutMs":5},
			"Overrides":[{"Name":"db","ConnectTimeoutMs":6,"MeshGateway":{"Mode":"none"}},{"Name":"cache","Protocol":"http2"}]}}`)
	proxy := model.Proxy{DestinationServiceName: "web", Config: model.Opaque{"a": 2, "deep": map[string]any{"y": 2}}, Upstreams: []model.Upstream{
		{DestinationName: "api", LocalBindPort: 1, Config: model.Opaque{"connect_timeout_ms": 7}},
		{DestinationName: "db", LocalBindPort: 2},
		{DestinationName: "api", LocalBindPort: 3, DestinationType: "prepared_query"},
	}}
	local := model.MeshGateway{Mode: "local"}
	want := model.Proxy{
		DestinationServiceName: "web", Mode: "transparent", MeshGateway: local,
		Config: model.Opaque{"protocol": "http", "a": 2, "deep": model.Opaque{"x": 1, "y": 2}},
		Upstreams: []model.Upstream{
			{DestinationName: "api", LocalBindPort: 1, MeshGateway: local, Config: model.Opaque{"protocol": "grpc", "connect_timeout_ms": 7}},
			{DestinationName: "db", LocalBindPort: 2, MeshGateway: model.MeshGateway{Mode: "none"}, Config: model.Opaque{"protocol": "tcp", "connect_timeout_ms": 6}},
			proxy.Upstreams[2],
			{DestinationName: "cache", DestinationType: "service", CentrallyConfigured: true, Config: model.Opaque{"protocol": "http2", "connect_timeout_ms": 5}},
		},
	}
	before := m.text(proxy)
	defaults := m.ask(mesh.CentralConfigOf(&proxy)).Value.(mesh.ProxyDefaults)
	if diff := cmp.Diff(m.text(want), m.text(defaults.Merge(proxy))); diff != "" {
		t.Error(diff)
	}
	if m.text(proxy) != before {
		t.Error("the merge changed the registration, which readers share")
	}

	m.must(catalog.Register{Node: model.Node{Name: "n", Address: "127.0.0.1"}, Services: []model.Service{
		{ID: "p", Name: "p", Kind: model.ConnectProxy, Port: 1, Weights: model.Weights{Passing: 1, Warning: 1}, Proxy: model.Proxy{DestinationServiceName: "api"}},
	}})
	query := mesh.MergedInstances{catalog.Instances{Service: "api", Mesh: true}}
	first := m.ask(query)
	m.must(mesh.DeleteConfigEntry{Kind: configentry.KindServiceDefaults, Name: "api"})
	second := m.ask(query)
	protocol := func(a *cache.Answer) any { return a.Value.([]model.Instance)[0].Service.Proxy.Config["protocol"] }
	if protocol(first) != "grpc" || protocol(second) != "tcp" || second.Index <= first.Index {
		t.Errorf("catalog: %v at %d, then %v at %d", protocol(first), first.Index, protocol(second), second.Index)
	}
}
