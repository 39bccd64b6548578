package agent

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/explain"
	"github.com/muster/muster/store"
)

const (
	allHTTP     = `{"Kind":"proxy-defaults","Name":"global","Config":{"protocol":"http"}}`
	noAdmin     = `{"Kind":"service-intentions","Name":"api","Sources":[{"Name":"web","Permissions":[{"Action":"deny","HTTP":{"PathPrefix":"/admin"}}]}]}`
	denyWeb     = `{"Kind":"service-intentions","Name":"api","Sources":[{"Name":"web","Action":"deny"}]}`
	terminating = `{"Kind":"terminating-gateway","Name":"out","Services":[{"Name":"db"}]}`
	readsNodes  = `node_prefix "" { policy = "read" } `
)

// A causeCase breaks one thing in a scene that works.
type causeCase struct {
	cause  explain.Cause
	status explain.Status
	// says is part of the step.
	says    string
	config  func(*config.Config)
	arrange func(*scene)
}

func asking(from, to string) func(*scene) {
	return func(s *scene) { s.question = PathQuestion{From: from, To: to} }
}

func writing(documents ...string) func(*scene) { return func(s *scene) { s.write(documents...) } }

func requesting(path string, documents ...string) func(*scene) {
	return func(s *scene) {
		s.write(documents...)
		s.question.Path = path
	}
}

func after(d time.Duration) func(*scene) {
	return func(s *scene) { s.alter = func(env *explain.Env) { env.Now = env.Now.Add(d) } }
}

func failingElsewhere(serviceID, checkID string, status store.Status, output string) func(*scene) {
	return func(s *scene) {
		s.callElsewhere()
		s.setCheck("n2", serviceID, checkID, status, output)
	}
}

func meshOff(c *config.Config) { c.Connect.Enabled = false }

var pathCases = []causeCase{
	{explain.NotRegistered, explain.Broken, "wbe is not registered in dc1", nil, asking("wbe", "api")},
	{explain.NotRegistered, explain.Broken, "history -service 'd b'", nil, func(s *scene) {
		s.run("web", calling("d b"))
		s.question.To = "d b"
	}},
	{explain.NotSynced, explain.Broken, "web is registered with this agent", nil, func(s *scene) { s.readFrom(startScene(s.t)) }},
	{explain.NoSidecar, explain.Broken, "cron has no sidecar", nil, func(s *scene) {
		s.place("n2", store.Service{Name: "cron"})
		s.question.From = "cron"
	}},
	{explain.NoSidecar, explain.Broken, "db has no sidecar", nil, func(s *scene) {
		s.run("web", calling("db"))
		s.place("n2", store.Service{Name: "db"})
		s.question.To = "db"
	}},
	{explain.NotACaller, explain.Broken, "mesh-gateway", nil, func(s *scene) {
		s.place("n2", store.Service{Name: "gw", Kind: store.MeshGatewayKind})
		s.question.From = "gw"
	}},
	{explain.NoUpstream, explain.Broken, "no upstream with a port", nil, asking("api", "web")},
	{explain.NoUpstream, explain.Broken, "no upstream api in dc3", nil, func(s *scene) { s.question.ToDatacenter = "dc3" }},
	{explain.NoUpstream, explain.Warning, "1 of the 2 sidecars", nil, func(s *scene) { s.placeInMesh("web", store.Proxy{}) }},
	{explain.NotOnIngress, explain.Broken, "in leads to api", nil, func(s *scene) {
		s.place("n2", store.Service{Name: "in", Kind: store.IngressGatewayKind})
		s.write(`{"Kind":"ingress-gateway","Name":"in","Listeners":[{"Port":80,"Services":[{"Name":"web"}]}]}`)
		s.question.From = "in"
	}},
	{explain.Peering, explain.Broken, "the peer them", nil, writing(`{"Kind":"service-resolver","Name":"api","Redirect":{"Service":"api","Peer":"them"}}`)},
	{explain.PreparedQuery, explain.Unknown, "127.0.0.1:9191", nil, func(s *scene) {
		p := calling("api")
		p.Upstreams[0].DestinationType = "prepared_query"
		s.run("web", p)
	}},
	{explain.PreparedQuery, explain.Unknown, "at [::1]:9191", nil, func(s *scene) {
		p := calling("api")
		p.Upstreams[0].DestinationType, p.Upstreams[0].LocalBindAddress = "prepared_query", "[::1]"
		s.run("web", p)
	}},

	{explain.NodeDown, explain.Broken, "not live", nil, failingElsewhere("", store.SerfCheckID, store.Critical, "Agent not live")},
	{explain.NodeCheckCritical, explain.Broken, "99% full", nil, failingElsewhere("", "disk", store.Critical, "99%\nfull")},
	{explain.NodeMaintenance, explain.Broken, "new disk", nil, func(s *scene) { s.check(s.SetMaintenance(s.t.Context(), "", "", true, "new disk")) }},
	{explain.ServiceMaintenance, explain.Broken, "api on n1", nil, func(s *scene) { s.check(s.SetMaintenance(s.t.Context(), "", "api", true, "deploy")) }},
	{explain.CheckCritical, explain.Broken, `api on n1: check "api" is critical: out of memory`, nil, func(s *scene) { s.beat("api", store.Critical, "out of memory") }},
	{explain.CheckCritical, explain.Warning, "1 of 2 instances", nil, func(s *scene) {
		s.placeInMesh("api", store.Proxy{})
		s.beat("api", store.Critical, "")
	}},
	{explain.SidecarCritical, explain.Broken, "connection refused", nil, failingElsewhere("db-proxy", "tcp", store.Critical, "connection refused")},
	{explain.OnlyPassing, explain.Broken, "slow", nil, func(s *scene) {
		s.write(`{"Kind":"service-resolver","Name":"api","DefaultSubset":"fit","Subsets":{"fit":{"OnlyPassing":true}}}`)
		s.beat("api", store.Warning, "slow")
	}},
	{explain.ZeroWeight, explain.Broken, "while warning", nil, func(s *scene) {
		failingElsewhere("db-proxy", "load", store.Warning, "")(s)
		sidecar := sidecarOf("db", store.Proxy{})
		sidecar.Weights.Passing = 1
		s.place("n2", sidecar)
	}},

	{explain.IntentionDenies, explain.Broken, "create -replace -allow -- web api", nil, writing(denyWeb)},
	{explain.IntentionDenies, explain.Broken, "web may not call api", nil, func(s *scene) { // the service that is reached decides
		s.run("web", calling("old"))
		s.write(denyWeb, `{"Kind":"service-resolver","Name":"old","Redirect":{"Service":"api"}}`)
		s.question.To = "old"
	}},
	{explain.IntentionDenies, explain.Broken, "web may not call old", nil, func(s *scene) { // but a transparent proxy needs both
		s.run("web", store.Proxy{Mode: "transparent"})
		s.write(strings.Replace(denyWeb, "api", "old", 1), `{"Kind":"service-resolver","Name":"old","Redirect":{"Service":"api"}}`)
		s.question.To = "old"
	}},
	{explain.DefaultDenies, explain.Broken, "web => api", func(c *config.Config) { c.DefaultIntentionPolicy = "" }, writing()},
	{explain.DependsOnRequest, explain.Unknown, "deny path prefix /admin", nil, writing(allHTTP, noAdmin)},
	{explain.DependsOnRequest, explain.Unknown, "header x-role", nil, requesting("/admin", allHTTP,
		strings.Replace(noAdmin, `"/admin"`, `"/admin","Header":[{"Name":"x-role","Present":true}]`, 1))},
	{explain.RequestDenied, explain.Broken, "GET /admin/users?a=b, by permission 1", nil, requesting("/admin/users?a=b", allHTTP, noAdmin)},
	{explain.RequestDenied, explain.Broken, "GET /admin/users", nil, requesting("/x/users", allHTTP, noAdmin,
		`{"Kind":"service-router","Name":"api","Routes":[{"Match":{"HTTP":{"PathPrefix":"/x/"}},"Destination":{"PrefixRewrite":"/admin/"}}]}`)},
	{explain.IntentionNeedsHTTP, explain.Broken, "api-proxy on n1", nil, func(s *scene) {
		s.write(allHTTP, noAdmin)
		s.run("api", store.Proxy{Config: store.Opaque{"protocol": "tcp"}})
	}},

	{explain.ChainBroken, explain.Broken, `"api" is broken`, nil, func(s *scene) {
		s.alter = func(env *explain.Env) {
			env.Datacenters = datacenter.NewDirectory(&datacenter.Datacenter{Name: "dc1", Catalog: brokenChains{s.cluster.catalog}})
		}
	}},
	{explain.TargetMissing, explain.Broken, "next, which is not registered. That is 10% of traffic.", nil, writing(allHTTP,
		`{"Kind":"service-splitter","Name":"api","Splits":[{"Weight":90},{"Weight":10,"Service":"next"}]}`)},
	{explain.TargetMissing, explain.Broken, "with path prefix /v2", nil, writing(allHTTP, routeToNext)},
	{explain.EmptySubset, explain.Broken, "Service.Meta.v == 2", nil, writing(
		`{"Kind":"service-resolver","Name":"api","DefaultSubset":"v2","Subsets":{"v2":{"Filter":"Service.Meta.v == 2"}}}`)},
	{explain.FailedOver, explain.Warning, "fails over to spare", nil, func(s *scene) {
		s.run("spare", store.Proxy{})
		s.write(`{"Kind":"service-resolver","Name":"api","Failover":{"*":{"Service":"spare"}}}`)
		s.beat("api", store.Critical, "")
	}},
	{explain.RoutingIgnored, explain.Warning, "set to tcp", nil, func(s *scene) {
		s.write(allHTTP, routeToNext)
		p := calling("api")
		p.Upstreams[0].Config = store.Opaque{"protocol": "tcp"}
		s.run("web", p)
	}},
	{explain.ProtocolMismatch, explain.Warning, "listens for grpc", nil, func(s *scene) { s.run("api", store.Proxy{Config: store.Opaque{"protocol": "grpc"}}) }},
	{explain.DatacenterUnreachable, explain.Broken, "dc2", nil, func(s *scene) { s.run("web", callingFar("api", "")) }},
	{explain.DatacenterUnreachable, explain.Unknown, "keep the last instances", nil, func(s *scene) {
		s.run("web", callingFar("api", ""))
		s.alter = func(env *explain.Env) {
			env.Datacenters = env.Datacenters.With(otherCatalog{refusingCatalog{err: store.Errorf(store.Unavailable, "no leader")}})
		}
	}},
	{explain.Unreadable, explain.Unknown, "too busy", nil, func(s *scene) {
		s.run("web", callingFar("api", ""))
		s.alter = func(env *explain.Env) {
			env.Datacenters = env.Datacenters.With(otherCatalog{refusingCatalog{err: store.Errorf(store.Overloaded, "too busy")}})
		}
	}},
	{explain.NoMeshGateway, explain.Broken, "gateway in dc2", nil, func(s *scene) { s.federate("remote") }},
	{explain.NoMeshGateway, explain.Broken, "gateway in dc1", nil, func(s *scene) {
		s.federate("local").place("n2", store.Service{Name: "gw", Kind: store.MeshGatewayKind})
	}},
	{explain.MeshGatewayHostname, explain.Broken, "of dc2", nil, func(s *scene) {
		s.federate("remote").place("n2", store.Service{Name: "gw", Kind: store.MeshGatewayKind, Address: "gw.example.com"})
	}},
	{explain.GatewayCritical, explain.Broken, "gw on n2", nil, func(s *scene) {
		far := s.federate("remote")
		far.place("n2", store.Service{Name: "gw", Kind: store.MeshGatewayKind})
		far.setCheck("n2", "gw", "tcp", store.Critical, "")
	}},
	{explain.NoTerminatingGateway, explain.Broken, "gateway out", nil, func(s *scene) {
		s.run("web", calling("db"))
		s.place("n2", store.Service{Name: "db"})
		s.write(terminating)
		s.question.To = "db"
	}},
	{explain.CheckCritical, explain.Broken, "db behind out", nil, func(s *scene) { // the gateway is healthy, so nothing fails over
		s.run("web", calling("db"))
		s.place("n2", store.Service{Name: "db"}, store.Service{Name: "out", Kind: store.TerminatingGatewayKind})
		s.write(terminating, `{"Kind":"service-resolver","Name":"db","Failover":{"*":{"Service":"api"}}}`)
		s.setCheck("n2", "db", "ping", store.Critical, "")
		s.question.To = "db"
	}},

	{explain.MeshOff, explain.Broken, "connect.enabled", meshOff, writing()},
	{explain.NoRoot, explain.Broken, "in dc1", meshOff, func(s *scene) { s.alter = func(env *explain.Env) { env.MeshOff = false } }},
	{explain.CAExpired, explain.Broken, "root certificate", nil, after(3651 * 24 * time.Hour)},
	{explain.CAExpiring, explain.Warning, "root certificate", nil, after(3640 * 24 * time.Hour)},
	{explain.TrustMismatch, explain.Broken, "dc1 and dc2", nil, func(s *scene) { s.federate("") }},
	{explain.LeafOverdue, explain.Warning, "should have been renewed", nil, after(71 * time.Hour)},
	{explain.LeafMissing, explain.Broken, "Permission denied", nil, func(s *scene) {
		p := calling("api")
		p.DestinationServiceName = "new"
		s.register(store.ServiceDefinition{Name: "new-proxy", Kind: store.ConnectProxy, Port: 31000, Proxy: &p})
		s.envoy("new", store.ProxyStatus{Problem: "the certificate: Permission denied"})
		s.question.From = "new"
	}},

	{explain.EnvoyDisconnected, explain.Broken, "disconnected since", nil, func(s *scene) { s.recordProxy(store.ProxyStatus{ServiceID: "web-proxy"}) }},
	{explain.EnvoyDisconnected, explain.Broken, "0 of 1 instance", nil, func(s *scene) {
		s.recordProxy(store.ProxyStatus{ServiceID: "api-proxy"})
		s.beat("api-proxy", store.Critical, "")
	}},
	{explain.EnvoyRefused, explain.Broken, "cannot bind", nil, func(s *scene) {
		s.envoy("web", store.ProxyStatus{Refusing: true, Refusal: "api:127.0.0.1:9191: cannot bind"})
	}},
	{explain.EnvoyRefused, explain.Warning, "another path", nil, func(s *scene) {
		s.envoy("web", store.ProxyStatus{Refusing: true, Refusal: "api-v2:127.0.0.1:9192: cannot bind"})
	}},
	{explain.EnvoyRefused, explain.Broken, "api-proxy on n1: public_listener: cannot bind", nil, func(s *scene) { // as another agent sees it
		s.envoy("api", store.ProxyStatus{Refusing: true, NotListening: "public_listener: cannot bind"})
		s.alter = func(env *explain.Env) { env.Node = "n3" }
	}},
	{explain.EnvoyIncomplete, explain.Broken, "may read none", nil, func(s *scene) {
		s.envoy("web", store.ProxyStatus{Problem: `the instances of "api": the token may read none of them`})
	}},
	{explain.EnvoyIncomplete, explain.Unknown, "make up for that", nil, func(s *scene) {
		s.write(`{"Kind":"service-resolver","Name":"api","Failover":{"*":{"Datacenters":["dc2"]}}}`)
		s.envoy("web", store.ProxyStatus{Problem: `the endpoints of "api": datacenter "dc2" has no mesh gateway`})
	}},
	{explain.EnvoyUnobserved, explain.Unknown, "ask the agent on node n2", nil, (*scene).callElsewhere},

	{explain.Hidden, explain.Unknown, "token: api", nil, func(s *scene) { s.token = s.tokenWith(readsNodes + `service_prefix "web" { policy = "write" }`) }},
	{explain.Hidden, explain.Unknown, "token: web", nil, func(s *scene) { s.token = s.tokenWith(readsNodes + `service_prefix "api" { policy = "write" }`) }},
	{explain.Hidden, explain.Unknown, "whether api has a sidecar", nil, func(s *scene) {
		s.token = s.tokenWith(readsNodes + `service_prefix "web" { policy = "write" } service "api" { policy = "read" }`)
	}},
	{explain.Hidden, explain.Unknown, "whether web has instances", nil, func(s *scene) { s.token = s.tokenWith(`service_prefix "" { policy = "write" }`) }},
}

const routeToNext = `{"Kind":"service-router","Name":"api","Routes":[{"Match":{"HTTP":{"PathPrefix":"/v2"}},"Destination":{"Service":"next"}}]}`

func TestExplainNamesTheCause(t *testing.T) {
	for _, c := range slices.Concat(pathCases, nameCases) {
		t.Run(string(c.cause), func(t *testing.T) {
			t.Parallel()
			var edits []func(*config.Config)
			if c.config != nil {
				edits = append(edits, c.config)
			}
			s := startWorkingScene(t, edits...)
			c.arrange(s)
			report := s.explain()
			found := slices.ContainsFunc(report.Steps, func(step explain.Step) bool {
				return step.Cause == c.cause && step.Status == c.status && strings.Contains(fmt.Sprint(step), c.says) && step.Advice != ""
			})
			if !found || c.status == explain.Broken && report.Cause != c.cause || c.status != explain.Broken && report.Outcome == explain.Broken ||
				c.status == explain.Unknown && report.Outcome != explain.Unknown {
				t.Errorf("want %s with %q, got %+v", c.status, c.says, report)
			}
		})
	}
}

func TestEveryCauseHasACaseAndIsInTheManual(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "internal/explain/causes.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../docs/explain.md")
	if err != nil {
		t.Fatal(err)
	}
	tested := map[explain.Cause]bool{}
	for _, c := range slices.Concat(pathCases, nameCases) {
		tested[c.cause] = true
	}
	for node := range ast.Preorder(file) {
		literal, ok := node.(*ast.BasicLit)
		if !ok {
			continue
		}
		cause := explain.Cause(strings.Trim(literal.Value, `"`))
		if !tested[cause] {
			t.Errorf("%s has no case", cause)
		}
		if !strings.Contains(string(manual), "`"+string(cause)+"`") {
			t.Errorf("%s is not in the manual", cause)
		}
		delete(tested, cause)
	}
	if len(tested) > 0 {
		t.Errorf("these are not in causes.go: %v", tested)
	}
}

func TestExplainFindsNothingOnAPathThatWorks(t *testing.T) {
	for name, arrange := range map[string]func(*scene){
		"declared":              writing(),
		"in another case":       asking("WEB", "API"),
		"an allowed request":    requesting("/users", allHTTP, noAdmin),
		"past a broken route":   requesting("/v1", allHTTP, routeToNext),
		"a split of nothing":    writing(allHTTP, `{"Kind":"service-splitter","Name":"api","Splits":[{"Weight":100},{"Weight":0,"Service":"next"}]}`),
		"a caller that is sick": func(s *scene) { s.beat("web", store.Critical, "") },
		"transparent by default": func(s *scene) {
			s.run("web", store.Proxy{})
			s.write(`{"Kind":"proxy-defaults","Name":"global","Mode":"transparent"}`)
		},
		"native": func(s *scene) {
			s.place("n2", store.Service{Name: "app", Connect: store.Connect{Native: true}})
			s.question.From = "app"
		},
		"from an ingress gateway": func(s *scene) {
			s.register(store.ServiceDefinition{ID: "in-proxy", Name: "in", Kind: store.IngressGatewayKind})
			s.write(`{"Kind":"ingress-gateway","Name":"in","Listeners":[{"Port":80,"Services":[{"Name":"api"}]}]}`)
			s.envoy("in", store.ProxyStatus{})
			_, err := s.Leaf(s.t.Context(), "", "in", 0, 0)
			s.check(err)
			s.question.From = "in"
		},
		"to an external destination": func(s *scene) {
			s.run("web", store.Proxy{Mode: "transparent"})
			s.register(store.ServiceDefinition{ID: "out-proxy", Name: "out", Kind: store.TerminatingGatewayKind, Port: 31000})
			s.write(`{"Kind":"service-defaults","Name":"db","Destination":{"Addresses":["192.0.2.7"],"Port":5432}}`, terminating)
			s.envoy("out", store.ProxyStatus{})
			_, err := s.Leaf(s.t.Context(), "", "db", 0, 0)
			s.check(err)
			s.question.To = "db"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startWorkingScene(t)
			arrange(s)
			report := s.explain()
			if report.Outcome != explain.OK || len(report.Steps) < 8 || slices.ContainsFunc(report.Steps, func(step explain.Step) bool { return step.Status != explain.OK }) {
				t.Errorf("got %+v", report)
			}
		})
	}
}

func TestExplainTellsNothingOfWhatIsHidden(t *testing.T) {
	t.Parallel()
	s := startScene(t)
	s.run("web", calling("api"))
	s.token = s.tokenWith(readsNodes + `service_prefix "web" { policy = "write" }`)
	before := fmt.Sprint(s.explain())
	s.placeInMesh("api", store.Proxy{})
	s.write(denyWeb)
	if after := fmt.Sprint(s.explain()); after != before {
		t.Errorf("the service's coming shows:\n%s\n%s", before, after)
	}

	// Without a token, not even that something was left out.
	s.token, s.name = s.tokenWith(`service_prefix "" { policy = "read" }`), "db"
	s.alter = func(env *explain.Env) { env.Anonymous = true }
	before = fmt.Sprint(s.explain())
	s.place("n2", store.Service{Name: "db"})
	if after := fmt.Sprint(s.explain()); after != before {
		t.Errorf("the instance's coming shows:\n%s\n%s", before, after)
	}
}

func TestExplainRefusesBadQuestions(t *testing.T) {
	t.Parallel()
	s := startScene(t)
	for want, q := range map[string]PathQuestion{
		"Missing from":   {To: "api"},
		"Invalid to:":    {From: "web", To: "*"},
		"Invalid from":   {From: strings.Repeat("w", 2000), To: "api"},
		"Invalid path":   {From: "web", To: "api", Path: "admin"},
		"Invalid method": {From: "web", To: "api", Method: "GET /"},
	} {
		if _, err := s.ExplainPath(t.Context(), "", q, ReadOptions{}); store.CodeOf(err) != store.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := s.ExplainName(t.Context(), "", "n1.node.consul", ReadOptions{}); store.CodeOf(err) != store.Invalid {
		t.Errorf("got %v for a node's name", err)
	}
}
