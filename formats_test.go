package muster

import (
	"bytes"
	"flag"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/httpapi/mustertest"
)

var newFormat = flag.String("new-format", "", "save today's databases, Raft logs and snapshots in testdata/formats/`NAME`")

const (
	formatsDir  = "testdata/formats"
	formatToken = "aaaaaaaa-0000-4000-8000-00000000000a"
	formatID    = "aaaaaaaa-0000-4000-8000-000000000001"
)

// formatWrites fill the files of a running server. $id is the last ID that an answer gave.
var formatWrites = []string{
	`/v1/catalog/register {"Node":"far","Address":"127.0.0.2","NodeMeta":{"rack":"r1"},"Service":{"Service":"db","Tags":["é"],"Port":5432},"Check":{"Name":"up","ServiceID":"db","Status":"warning","Output":"slow"}}`,
	`/v1/catalog/register {"Node":"gone","Address":"127.0.0.3"}`,
	`/v1/catalog/deregister {"Node":"gone"}`,
	`/v1/kv/app/flags?flags=18446744073709551615 ` + "\x00\xff",
	`/v1/txn [{"KV":{"Verb":"set","Key":"app/gone"}},{"KV":{"Verb":"delete","Key":"app/gone"}}]`,
	`/v1/session/create {"Name":"holder","Node":"far","NodeChecks":["up"],"TTL":"1h"}`,
	`/v1/kv/app/lock?acquire=$id held`,
	`/v1/config {"Kind":"proxy-defaults","Name":"global","Config":{"protocol":"tcp"}}`,
	`/v1/config {"Kind":"service-intentions","Name":"db","Sources":[{"Name":"web","Action":"allow"}]}`,
	`/v1/acl/policy {"Name":"reader","Rules":"key_prefix \"\" { policy = \"read\" }"}`,
	`/v1/acl/role {"Name":"readers","Policies":[{"Name":"reader"}]}`,
	`/v1/acl/token {"AccessorID":"` + formatID + `","Roles":[{"Name":"readers"}]}`,
	`/v1/acl/role {"Name":"resolvers","TemplatedPolicies":[{"TemplateName":"builtin/dns"}]}`,
	`/v1/config {"Kind":"ingress-gateway","Name":"edge","Listeners":[{"Port":80,"Services":[{"Name":"db"}]}]}`,
	`/v1/agent/service/register {"Name":"web","Connect":{"SidecarService":{"Port":21000,"Check":{"AliasService":"web"}}}}`,
}

// The catalog's answers are the same from all three files. Only the database has the local ones.
var (
	catalogAnswers = []string{
		"/v1/health/service/db", "/v1/catalog/node/gone", "/v1/kv/app?recurse", "/v1/session/list", "/v1/query",
		"/v1/config/proxy-defaults/global", "/v1/connect/intentions", "/v1/connect/ca/roots",
		"/v1/acl/policy/name/reader", "/v1/acl/role/name/readers", "/v1/acl/token/" + formatID,
		"/v1/acl/role/name/resolvers", "/v1/catalog/gateway-services/edge", "/v1/muster/changes?kind=key", "/v1/muster/versions/proxy-defaults/global",
	}
	localAnswers = []string{"/v1/agent/services", "/v1/agent/checks", "/v1/muster/leases", "/v1/muster/history?event=lease"}
)

type formatServer struct {
	*mustertest.Server
	t *testing.T
}

func startFormatServer(t *testing.T, dir string) formatServer {
	return formatServer{mustertest.Start(t, func(c *config.Config) {
		anyPort := netip.MustParseAddrPort("127.0.0.1:0")
		c.Node.Name, c.Node.ID = "n1", formatID
		c.Mode, c.DataDir, c.DB = config.Server, dir, filepath.Join(dir, "state.db")
		c.Cluster.Bootstrap, c.Connect.Enabled, c.History.MaxAge = true, true, 1<<62
		c.Cluster.ServerBind, c.Cluster.ServerAdvertise, c.Cluster.SerfBind, c.Cluster.SerfAdvertise = anyPort, anyPort, anyPort, anyPort
		c.Cluster.Raft.Multiplier = 1
		c.ACL.Enabled, c.ACL.Tokens.InitialManagement = true, formatToken
	}), t}
}

func (s formatServer) send(method, target string, body []byte) []byte {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.Addr+target, bytes.NewReader(body))
	must(s.t, err)
	request.Header.Set("X-Consul-Token", formatToken)
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(s.t, err)
	if response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s %s: %s %s", method, target, response.Status, answer)
	}
	return answer
}

func copyFile(t *testing.T, from, to string) {
	t.Helper()
	data, err := os.ReadFile(from)
	must(t, err)
	must(t, os.MkdirAll(filepath.Dir(to), 0o755))
	must(t, os.WriteFile(to, data, 0o644))
}

func saveFormat(t *testing.T, to string) {
	must(t, os.Mkdir(to, 0o755)) // the files of a format never change
	dir := t.TempDir()
	s := startFormatServer(t, dir)
	s.send("GET", "/v1/agent/connect/ca/leaf/web", nil)
	s.send("POST", "/v1/query", []byte(`{"Name":"near-db","Service":{"Service":"db"}}`))
	var last struct{ ID string }
	for _, write := range formatWrites {
		path, body, _ := strings.Cut(strings.ReplaceAll(write, "$id", last.ID), " ")
		if answer := s.send("PUT", path, []byte(body)); bytes.HasPrefix(answer, []byte("{")) {
			must(t, json.Unmarshal(answer, &last))
		}
	}
	answers := map[string]jsontext.Value{}
	for _, path := range append(catalogAnswers, localAnswers...) {
		answers[path] = s.send("GET", path, nil)
	}
	saveAnswers(t, to, answers)
	must(t, os.WriteFile(filepath.Join(to, "snapshot.snap"), s.send("GET", "/v1/snapshot", nil), 0o644))
	must(t, s.Agent.Close())
	copyFile(t, filepath.Join(dir, "state.db"), filepath.Join(to, "state.db"))
	copyFile(t, filepath.Join(dir, "raft/log.db"), filepath.Join(to, "raft/log.db"))
	saveStores(t, filepath.Join(to, "stores"))
}

func saveAnswers(t *testing.T, dir string, answers map[string]jsontext.Value) {
	text, err := json.Marshal(answers, json.Deterministic(true), jsontext.Multiline(true))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "answers.json"), text, 0o644))
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	if *newFormat != "" {
		saveFormat(t, filepath.Join(formatsDir, *newFormat))
	}
	formats, _ := filepath.Glob(formatsDir + "/*/answers.json")
	if len(formats) == 0 {
		t.Fatal("there are no formats")
	}
	for _, answers := range formats {
		from := filepath.Dir(answers)
		start := func(t *testing.T, files ...string) formatServer {
			dir := t.TempDir()
			for _, file := range files {
				copyFile(t, filepath.Join(from, file), filepath.Join(dir, file))
			}
			return startFormatServer(t, dir)
		}
		t.Run(filepath.Base(from)+"/database", func(t *testing.T) {
			start(t, "state.db", "raft/log.db").expect(from, append(catalogAnswers, localAnswers...))
		})
		t.Run(filepath.Base(from)+"/log", func(t *testing.T) { start(t, "raft/log.db").expect(from, catalogAnswers) })
		t.Run(filepath.Base(from)+"/snapshot", func(t *testing.T) {
			snapshot, err := os.ReadFile(filepath.Join(from, "snapshot.snap"))
			must(t, err)
			s := start(t)
			s.send("PUT", "/v1/snapshot", snapshot)
			s.expect(from, catalogAnswers)
		})
		stores, _ := filepath.Glob(from + "/stores/*")
		if len(stores) == 0 && filepath.Base(from) != "1" { // which was made without them
			t.Errorf("%s has no stores", from)
		}
		for _, dir := range stores {
			t.Run(filepath.Base(from)+"/"+filepath.Base(dir), func(t *testing.T) { expectWholeStore(t, dir) })
		}
	}
}

func (s formatServer) expect(from string, paths []string) {
	expectAnswers(s.t, from, paths, func(path string) []byte { return s.send("GET", path, nil) })
}

// expectAnswers asks those of the questions that the format in a directory has an answer to.
func expectAnswers(t *testing.T, dir string, questions []string, ask func(question string) []byte) {
	text, err := os.ReadFile(filepath.Join(dir, "answers.json"))
	must(t, err)
	var answers map[string]any
	must(t, json.Unmarshal(text, &answers))
	for _, question := range questions {
		want, recorded := answers[question]
		if !recorded {
			continue
		}
		var got any
		body := ask(question)
		must(t, json.Unmarshal(body, &got))
		if !holdsJSON(got, want) {
			t.Errorf("%s gives %s, want %v", question, body, want)
		}
	}
}

// holdsJSON is equality, but for fields that a later version has added.
func holdsJSON(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, same := got.(map[string]any)
		for name, value := range want {
			same = same && holdsJSON(object[name], value)
		}
		return same
	case []any:
		array, same := got.([]any)
		same = same && len(array) == len(want)
		for i, value := range want {
			same = same && holdsJSON(array[i], value)
		}
		return same
	}
	return got == want
}
