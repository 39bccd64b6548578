package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/explain"
	"github.com/muster/muster/store"
)

// A scene is an agent with ACLs, a mesh and DNS. It can explain with another view of the world than its own.
type scene struct {
	testAgent
	token    string
	question PathQuestion
	// name, if it is set, is asked about in place of the question.
	name  string
	alter func(*explain.Env)
	// serial keeps ports and the names of policies apart.
	serial int
}

func startScene(t testing.TB, edits ...func(*config.Config)) *scene {
	t.Helper()
	base := func(c *config.Config) {
		c.Connect.Enabled, c.DefaultIntentionPolicy, c.Node.Address = true, "allow", "127.0.0.1"
		c.ACL.Enabled, c.ACL.DefaultPolicy = true, "deny"
		c.ACL.Tokens = config.Tokens{InitialManagement: rootSecret, Default: rootSecret}
		c.DNS.Addrs = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}
	}
	s := &scene{
		testAgent: startAgent(t, append([]func(*config.Config){base}, edits...)...),
		token:     rootSecret, question: PathQuestion{From: "web", To: "api"}, alter: func(*explain.Env) {},
	}
	if s.Config().Connect.Enabled {
		_, err := s.replica.Await(t.Context(), rootSecret, store.GetCARoots{}, aclTimeout, func(a *store.Answer) bool {
			return a.Value.(store.CARoots).ActiveRootID != ""
		})
		s.check(err)
	}
	return s
}

// startWorkingScene has a web that reaches api, both on the agent itself.
func startWorkingScene(t testing.TB, edits ...func(*config.Config)) *scene {
	s := startScene(t, edits...)
	s.run("web", calling("api"))
	s.run("api", store.Proxy{})
	return s
}

func calling(names ...string) (p store.Proxy) {
	for i, name := range names {
		p.Upstreams = append(p.Upstreams, store.Upstream{DestinationName: name, LocalBindPort: 9191 + i})
	}
	return p
}

func callingFar(name, mode string) store.Proxy {
	p := calling(name)
	p.Upstreams[0].Datacenter, p.MeshGateway.Mode = "dc2", mode
	return p
}

// run registers a service and its sidecar with the agent, as they are once Envoy has started.
func (s *scene) run(name string, p store.Proxy) {
	s.t.Helper()
	s.register(ttlService(name, time.Hour))
	sidecar := ttlService(name+"-proxy", time.Hour)
	s.serial++
	p.DestinationServiceName, p.DestinationServiceID = name, name
	sidecar.Kind, sidecar.Port, sidecar.Proxy = store.ConnectProxy, 30000+s.serial, &p
	sidecar.Checks = append(sidecar.Checks, store.CheckDefinition{CheckID: name + "-alias", AliasService: name})
	s.register(sidecar)
	s.envoy(name, store.ProxyStatus{})
	if s.Config().Connect.Enabled {
		_, err := s.Leaf(s.t.Context(), "", name, 0, 0)
		s.check(err)
	}
}

// envoy says what the connected Envoy of a service has reported besides an accepted listener.
func (s *scene) envoy(service string, status store.ProxyStatus) {
	status.ServiceID, status.Connected, status.ConnectedAt, status.Accepted = service+"-proxy", true, time.Now(), "Listener public_listener"
	s.recordProxy(status)
}

// place puts services on a node that has no agent.
func (s *scene) place(node string, services ...store.Service) {
	s.t.Helper()
	for i := range services {
		service := &services[i]
		service.ID, service.Port = cmp.Or(service.ID, service.Name), cmp.Or(service.Port, 80)
		service.Weights = cmp.Or(service.Weights, store.Weights{Passing: 1, Warning: 1})
	}
	do(s.testAgent, store.Register{Node: store.Node{Name: node, Address: "192.0.2.1"}, Services: services})
}

func sidecarOf(name string, p store.Proxy) store.Service {
	p.DestinationServiceName, p.DestinationServiceID = name, name
	return store.Service{Name: name + "-proxy", Kind: store.ConnectProxy, Proxy: p}
}

// placeInMesh puts a service and its sidecar on the node n2.
func (s *scene) placeInMesh(name string, p store.Proxy) {
	s.place("n2", store.Service{Name: name}, sidecarOf(name, p))
}

func (s *scene) setCheck(node, serviceID, id string, status store.Status, output string) {
	s.t.Helper()
	do(s.testAgent, store.Register{
		Node: store.Node{Name: node}, SkipNodeUpdate: true,
		Checks: []store.Check{{Node: node, ID: id, Name: id, ServiceID: serviceID, Status: status, Output: output}},
	})
}

// callElsewhere makes the question one about db, which is on n2.
func (s *scene) callElsewhere() {
	s.run("web", calling("db"))
	s.placeInMesh("db", store.Proxy{})
	s.question.To = "db"
}

func (s *scene) write(documents ...string) {
	s.t.Helper()
	for _, document := range documents {
		entry, err := store.ParseConfigEntry([]byte(document))
		s.check(err)
		do(s.testAgent, store.PutConfigEntry{Entry: entry})
	}
}

func (s *scene) tokenWith(rules string) string {
	s.t.Helper()
	s.serial++
	policy := do(s.testAgent, store.PutPolicy{Create: true, Policy: store.Policy{Name: fmt.Sprint("p", s.serial), Rules: rules}})
	return do(s.testAgent, store.CreateToken{Token: NewToken(store.Token{Policies: []store.Link{{ID: policy.ID}}})}).SecretID
}

// otherCatalog is the datacenter dc2.
type otherCatalog struct{ catalog.Catalog }

func (otherCatalog) Names() ([]string, <-chan struct{}) { return []string{"dc2"}, nil }

func (o otherCatalog) Find(name string) *datacenter.Datacenter {
	if name != "dc2" {
		return nil
	}
	return &datacenter.Datacenter{Name: name, Catalog: o.Catalog}
}

// federate returns a dc2 that has api, which web calls by a mode of MeshGateway. Each has a CA of its own.
func (s *scene) federate(mode string) *scene {
	far := startScene(s.t, func(c *config.Config) { c.Datacenter, c.PrimaryDatacenter = "dc2", "dc2" })
	far.placeInMesh("api", store.Proxy{})
	s.alter = func(env *explain.Env) { env.Datacenters = env.Datacenters.With(otherCatalog{far.cluster.catalog}) }
	s.run("web", callingFar("api", mode))
	return far
}

// refusingCatalog fails every read.
type refusingCatalog struct {
	catalog.Catalog
	err error
}

func (c refusingCatalog) Read(context.Context, string, store.Query, ReadOptions) (Reply, error) {
	return Reply{}, c.err
}

// brokenChains is a catalog into which entries that contradict each other have been copied.
type brokenChains struct{ catalog.Catalog }

func (c brokenChains) Read(ctx context.Context, token string, q store.Query, opts ReadOptions) (Reply, error) {
	if chain, ok := q.(store.DiscoveryChain); ok {
		return Reply{}, store.Errorf(store.Rejected, "The discovery chain of %q is broken", chain.Service)
	}
	return c.Catalog.Read(ctx, token, q, opts)
}

// readFrom has explanations read another agent's catalog, while the agent's own tables and its DNS stay as they are.
func (s *scene) readFrom(other *scene) {
	s.alter = func(env *explain.Env) { env.Datacenters = other.datacenters }
}

func (s *scene) env() *explain.Env {
	s.t.Helper()
	env, err := s.explainEnv(s.t.Context(), s.token, ReadOptions{})
	s.check(err)
	s.alter(env)
	return env
}

func (s *scene) explain() (report Explanation) {
	s.t.Helper()
	var err error
	if s.name != "" {
		report, err = explain.Name(s.t.Context(), s.env(), explain.DNS{Server: s.dns, Rights: s.dnsPermit}, s.name)
	} else {
		report, err = explain.Path(s.t.Context(), s.env(), s.question)
	}
	s.check(err)
	return report
}

func (s *scene) topology(service string) explain.Topology {
	s.t.Helper()
	topology, err := explain.Map(s.t.Context(), s.env(), service)
	s.check(err)
	return topology
}
