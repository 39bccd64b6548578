package preflight

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	data, err := os.ReadFile("../../../testdata/" + name)
	must(t, err)
	return string(data)
}

// wantFindings compares them as "severity kind name".
func wantFindings(t *testing.T, r *Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Kind, " ", f.Name)))
		if f.Problem == "" || f.Remedy == "" || strings.Contains(f.Name+f.Problem, "hush") {
			t.Errorf("%+v lacks a part, or shows a secret", f)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("findings (-want +got):\n%s\n%+v", diff, r.Findings)
	}
}

// consulWith refuses a path whose answer is "".
func consulWith(t *testing.T, answers map[string]string) Getter {
	usual := map[string]string{
		"agent/self":          `{"Config":{"Datacenter":"dc1","Version":"1.7.3"}}`,
		"agent/members":       `[{"Name":"up","Status":1}]`,
		"catalog/datacenters": `["dc1"]`,
		"snapshot":            read(t, "consul/1.7.3.snap"),
	}
	return func(_ context.Context, path string) (io.ReadCloser, error) {
		path = strings.TrimPrefix(path, "/v1/")
		answer, given := answers[path]
		if !given {
			answer = usual[path]
		}
		if answer == "" {
			return nil, api.StatusError{Code: http.StatusForbidden}
		}
		return io.NopCloser(strings.NewReader(answer)), nil
	}
}

func TestLiveCluster(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	report, err := Run(t.Context(), Options{Consul: consulWith(t, map[string]string{
		"agent/self":          `{"Config":{"Datacenter":"dc1","Version":"1.22.0+ent"}}`,
		"agent/members":       `[{"Name":"up","Status":1},{"Name":"left","Status":3},{"Name":"down","Status":4}]`,
		"catalog/datacenters": `["dc1","dc2"]`,
		"namespaces":          `[{"Name":"default"},{"Name":"team"}]`,
	})})
	must(t, err)
	wantFindings(t, &report, "blocker tokens 6db3c2e9-59a5-9184-ac24-2bdb09a5a721", "blocker namespaces team", "blocker datacenters dc2",
		"warning members down", "warning edition", "warning partitions", "warning versions 1.22.0+ent")
	if report.Ready || !slices.Contains(report.Versions, "1.7.3") || !slices.ContainsFunc(report.Counts, func(c Count) bool { return c.Kind == "keys" && c.Carried > 0 }) {
		t.Errorf("the report is %+v", report)
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

func TestWhatCannotBeExaminedIsNoVerdict(t *testing.T) {
	snapshot := read(t, "consul/1.7.3.snap")
	for want, opts := range map[string]Options{
		"management token": {Consul: consulWith(t, map[string]string{"snapshot": ""})},
		"is Muster,":       {Consul: consulWith(t, map[string]string{"agent/self": `{"Stats":{"build":{"muster_version":"1"}}}`})},
		"is Muster's":      {Snapshot: strings.NewReader(read(t, "formats/2/snapshot.snap"))},
		"reset":            {Snapshot: io.MultiReader(strings.NewReader(snapshot[:99]), iotest.ErrReader(errors.New("reset")))},
	} {
		if _, err := Run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	report, err := Run(t.Context(), Options{Snapshot: strings.NewReader(snapshot[:99])})
	must(t, err)
	wantFindings(t, &report, "blocker snapshot", "note snapshot")
}

func TestWhatARestoreSkips(t *testing.T) {
	var r Report
	r.addTally(store.ConsulTally{Kind: "keys", Skipped: 3, Remarks: []string{`"a\": b": skipped: why`, `"c": skipped: why`}})
	r.addTally(store.ConsulTally{Kind: "peerings", Skipped: 2, Remarks: []string{"skipped: Muster has none"}})
	r.addTally(store.ConsulTally{Kind: "certificate authorities", Skipped: 1, Remarks: []string{`"vault": skipped: why`}})
	r.Versions = []string{"1.6.9", "1.7.0", "1.21.5"}
	r.examineVersions()
	wantFindings(t, &r, `blocker keys a": b`, "blocker keys c", "blocker keys", "blocker peerings", "warning certificate authorities vault", "blocker versions 1.6.9")
}

func TestWhatIsStoredButWouldNotWork(t *testing.T) {
	db, err := store.Open(t.Context(), store.Options{Standalone: true})
	must(t, err)
	defer db.Close()
	apply := func(c store.Command) {
		_, err := db.Apply(t.Context(), c)
		must(t, err)
	}
	const id, issuer = `"ID":"aaaaaaaa-0000-4000-8000-00000000000`, `"JWKSURL":"https://user:hush@127.0.0.1:1"`
	for _, object := range []string{
		`{"Policy":{` + id + `1","Name":"fine","Rules":"acl = \"read\""}}`,
		`{"Policy":{` + id + `2","Name":"unreadable","Rules":"key {"}}`,
		`{"Policy":{` + id + `3","Name":"wider","Rules":"namespace \"a\" { acl = \"read\" }"}}`,
		`{"AuthMethod":{"Name":"fine","Type":"jwt","Config":{` + issuer + `}}}`,
		`{"AuthMethod":{"Name":"iam","Type":"aws-iam"}}`,
		`{"AuthMethod":{"Name":"key","Type":"jwt","Config":{` + issuer + `,"Other":"hush"}}}`,
		`{"AuthMethod":{"Name":"pods","Type":"kubernetes","Config":{"ServiceAccountJWT":{"a":"hush"}}}}`,
		`{"AuthMethod":{"Name":"rule","Type":"jwt","Config":{` + issuer + `}}}`,
		`{"BindingRule":{` + id + `4","AuthMethod":"rule","BindType":"role","BindName":"${value.none}"}}`,
		`{"Query":{` + id + `5","Name":"here","Service":{"Service":"a","Failover":{"Datacenters":["dc1"]}}}}`,
		`{"Query":{` + id + `6","Name":"near","Token":"hush","Service":{"Service":"a","Failover":{"NearestN":1}}}}`,
	} {
		var c store.Import
		must(t, json.Unmarshal([]byte(object), &c))
		apply(c)
	}
	for _, document := range []string{
		`{"Kind":"proxy-defaults","Name":"global","EnvoyExtensions":[{"Name":"builtin/lua","Required":true,"Arguments":{"Script":"hush"}}]}`,
		`{"Kind":"service-defaults","Name":"limited","RateLimits":{"InstanceLevel":{"RequestsPerSecond":1}}}`,
		`{"Kind":"service-defaults","Name":"plain"}`,
		`{"Kind":"service-resolver","Name":"far","Redirect":{"Datacenter":"dc2"}}`,
		`{"Kind":"service-resolver","Name":"here","Redirect":{"Service":"a","Datacenter":"dc1"}}`,
		`{"Kind":"service-resolver","Name":"spare","Failover":{"*":{"Targets":[{"Peer":"p"}]}}}`,
	} {
		entry, err := store.ParseConfigEntry([]byte(document))
		must(t, err)
		apply(store.PutConfigEntry{Entry: entry})
	}
	apply(store.Register{Node: store.Node{Name: "n", Address: "10.0.0.1", Datacenter: "dc1"}, Services: []store.Service{
		{ID: "gateway", Name: "gateway", Kind: store.MeshGatewayKind, Port: 1},
		{ID: "proxy", Name: "proxy", Kind: store.ConnectProxy, Port: 2, Proxy: store.Proxy{DestinationServiceName: "a", Upstreams: []store.Upstream{
			{DestinationName: "b", Datacenter: "dc1", LocalBindPort: 3}, {DestinationName: "c", Datacenter: "dc2", LocalBindPort: 4},
			{DestinationName: "d", DestinationPeer: "p", LocalBindPort: 5},
		}}},
	}})
	var r Report
	must(t, r.examineState(t.Context(), db))
	wantFindings(t, &r, "warning services n/gateway", "warning services n/proxy", "blocker services n/proxy", "blocker policies unreadable", "warning policies wider",
		"blocker auth methods iam", "blocker auth methods key", "blocker auth methods pods", "blocker auth methods rule",
		"blocker config entries proxy-defaults/global", "warning config entries service-defaults/limited",
		"warning config entries service-resolver/far", "warning config entries service-resolver/spare", "warning prepared queries near")
}

func TestConfigFiles(t *testing.T) {
	for text, want := range map[string][]string{
		`datacenter = "dc1"`:                                           nil,
		`datacenter = "dc2"`:                                           {"warning config files"},
		`retry_join = ["a"] bind_addr = "127.0.0.1"`:                   {"note config files"},
		`server = true retry_join_wan = ["a"] bind_addr = "127.0.0.1"`: {"warning config files"},
		`peering { enabled = true } a = "hush" b = "hush"`:             {"blocker config files", "blocker config files", "warning config files"},
	} {
		dataDir, file := t.TempDir(), filepath.Join(t.TempDir(), "node.hcl")
		must(t, os.WriteFile(file, []byte(text), 0o600))
		r := Report{Datacenter: "dc1"}
		r.examineConfig(t.Context(), []string{"-config-file=" + file, "-data-dir=" + dataDir})
		slices.SortStableFunc(r.Findings, func(a, b Finding) int { return strings.Compare(string(a.Severity), string(b.Severity)) })
		wantFindings(t, &r, want...)
		if written, _ := os.ReadDir(dataDir); len(written) > 0 {
			t.Errorf("%s: %v has been written", text, written)
		}
	}
}
