package mesh_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

// command reads a line such as `service-router web "Routes":[]`. Without settings, it deletes the entry.
func command(t *testing.T, line string) engine.Command {
	t.Helper()
	parts := strings.SplitN(line, " ", 3)
	if len(parts) == 2 {
		return mesh.DeleteConfigEntry{Kind: parts[0], Name: parts[1]}
	}
	return entry(t, `{"Kind":%q,"Name":%q,%s}`, parts[0], parts[1], parts[2])
}

const (
	allHTTP   = `proxy-defaults global "Config":{"protocol":"http"}`
	routeToA  = `service-router web "Routes":[{"Destination":{"Service":"a"}}]`
	byRequest = `"Sources":[{"Name":"ui","Permissions":[{"Action":"allow","HTTP":{"PathExact":"/"}}]}]`
	edgeToWeb = `ingress-gateway edge "Listeners":[{"Port":80,"Protocol":"http","Services":[{"Name":"web"},{"Name":"*"}]}]`
)

var firstCA = mesh.SetCA{Config: mesh.CAConfig{TrustDomain: "td.consul"}, Root: &mesh.CARoot{ID: "root"}, PrivateKey: "key"}

func faultsIn(s storetest.Store) (faults []mesh.EntryFault) {
	s.Check(s.View(s.T.Context(), model.Unrestricted, func(tx *engine.ReadTx) (err error) {
		faults, err = mesh.FindEntryFaults(tx.Conn)
		return err
	}))
	return faults
}

func TestTheLastOfTheseWritesIsRefused(t *testing.T) {
	// More services lead to s0 than are searched for one by one.
	longWay := []string{allHTTP, `service-resolver s0 "Subsets":{"v1":{}}`}
	for i := range 20 {
		longWay = append(longWay, fmt.Sprintf(`service-splitter s%d "Splits":[{"Weight":100,"Service":"s%d"}]`, i+1, i))
	}
	for _, c := range []struct {
		want  string
		lines []string
	}{
		{"does not permit advanced routing", []string{routeToA}},
		{"does not permit advanced routing", []string{allHTTP, routeToA, "proxy-defaults global"}},
		{"inconsistent protocols", []string{allHTTP, routeToA, `service-defaults a "Protocol":"grpc"`}},
		{"inconsistent protocols", []string{`service-resolver b "Redirect":{"Service":"<é>"}`, `service-defaults <é> "Protocol":"grpc"`}},
		{"inconsistent protocols", append(longWay, `service-router web "Routes":[{"Destination":{"Service":"s20"}}]`, `service-defaults s0 "Protocol":"grpc"`)},
		{"does not have a subset", []string{`service-resolver a "Subsets":{"v1":{}}`, `service-resolver b "Redirect":{"Service":"a","ServiceSubset":"v1"}`, "service-resolver a"}},
		{"circular", []string{`service-resolver a "Redirect":{"Service":"b"}`, `service-resolver b "Redirect":{"Service":"a"}`}},
		{"external SNI", []string{`service-resolver a "Subsets":{"v1":{}}`, `service-defaults a "ExternalSNI":"x"`}},
		{"L7 intentions", []string{"service-intentions web " + byRequest}},
		{"L7 intentions", []string{allHTTP, "service-intentions web " + byRequest, `service-defaults web "Protocol":"tcp"`}},
		{"L7 intentions", []string{allHTTP, "service-intentions web " + byRequest, "proxy-defaults global"}},
		{"listener protocol", []string{edgeToWeb}},
		{"listener protocol", []string{allHTTP, edgeToWeb, `service-defaults web "Protocol":"http2"`}},
		{"AllowEnablingPermissiveMutualTLS", []string{`proxy-defaults global "MutualTLSMode":"permissive"`}},
		{"AllowEnablingPermissiveMutualTLS", []string{
			`mesh mesh "AllowEnablingPermissiveMutualTLS":true`, `service-defaults a "MutualTLSMode":"permissive"`, "mesh mesh",
			`service-defaults a "MutualTLSMode":"permissive","Protocol":"http"`, `service-defaults b "MutualTLSMode":"permissive"`}},
	} {
		s, last := storetest.Open(t), len(c.lines)-1
		for _, line := range c.lines[:last] {
			s.Do(command(t, line))
		}
		_, err := s.Apply(t.Context(), command(t, c.lines[last]))
		if model.CodeOf(err) != model.Rejected || !strings.Contains(err.Error(), c.want) || len(faultsIn(s)) > 0 {
			t.Errorf("%q: got %v, want %q", c.lines, err, c.want)
		}
	}
}

func TestOneIntentionIsCheckedAgainstTheProtocol(t *testing.T) {
	_, err := storetest.Open(t).Apply(t.Context(), mesh.PutIntention{Destination: "web", Source: mesh.IntentionSource{
		Name: "ui", Permissions: []byte(`[{"Action":"allow","HTTP":{"PathExact":"/"}}]`),
	}})
	storetest.WantRefusal(t, err, model.Rejected, "L7 intentions")
}

func TestAnOlderServerHoldsBackGatewaysAndChecks(t *testing.T) {
	log := storetest.NewLog(t)
	submit := func(line string) error {
		_, err := log.Submit(model.Unrestricted, command(t, line), "")
		return err
	}
	log.Older = true
	for _, line := range []string{`ingress-gateway edge "Meta":{}`, `terminating-gateway exit "Meta":{}`, "ingress-gateway edge"} {
		err := submit(line)
		storetest.WantRefusal(t, err, model.Rejected, "upgrade")
		storetest.WantRefusal(t, err, model.Rejected, `Server "follower" does not know`)
	}
	if log.Index != 0 {
		t.Error("a gateway's entry reached the log")
	}
	log.Leader.Check(submit(routeToA)) // the older server would store it, so all do
	log.Older = false
	log.Leader.Check(submit(`terminating-gateway exit "Meta":{}`))
	storetest.WantRefusal(t, submit(`service-router other "Meta":{}`), model.Rejected, "does not permit")
	if routers := storetest.AnswerTo(log.Follower, mesh.ConfigEntries{Kind: "service-router"}); len(routers) != 1 {
		t.Errorf("the follower has %+v", routers)
	}
}

func TestEntriesThatWereStoredUncheckedAreNamedAndMendedOneByOne(t *testing.T) {
	log := storetest.NewLog(t)
	log.AppendUnchecked(firstCA, "")
	for _, line := range []string{
		routeToA, "service-intentions db " + byRequest,
		`service-resolver p "Redirect":{"Service":"q"}`, `service-resolver q "Redirect":{"Service":"p"}`,
	} {
		log.AppendUnchecked(command(t, line), "")
	}
	log.AppendUnchecked(mesh.PutConfigEntry{Entry: throughItsStruct(t, `{"Kind":"service-resolver","Name":"r","Subsets":{"v1":{"Filter":"a == b"}}}`)}, "")
	var named []string
	for _, f := range faultsIn(log.Follower) {
		named = append(named, fmt.Sprint(f.Kind, " ", f.Name, " ", f.Services))
	}
	if want := []string{"service-resolver p [p q]", "service-router web [web]", "service-intentions db [db]", "service-resolver r []"}; !slices.Equal(named, want) {
		t.Errorf("got %q, want %q", named, want)
	}
	_, err := log.Follower.Read(t.Context(), model.Unrestricted, mesh.DiscoveryChain{Service: "web"})
	storetest.WantRefusal(t, err, model.Rejected, `service-router entry "web": discovery chain "web" uses a protocol "tcp"`)
	_, err = log.Submit(model.Unrestricted, command(t, `service-resolver new "Redirect":{"Service":"p"}`), "")
	storetest.WantRefusal(t, err, model.Rejected, "circular")

	for _, line := range []string{
		`service-defaults unrelated "Protocol":"grpc"`, `service-defaults web "Protocol":"http"`, `service-defaults a "Protocol":"http"`,
		allHTTP, "service-resolver q", "service-resolver r",
	} {
		if _, err := log.Submit(model.Unrestricted, command(t, line), ""); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
	if faults := faultsIn(log.Follower); len(faults) > 0 {
		t.Errorf("still broken: %+v", faults)
	}
}

func TestAChainDependsOnTheEntriesThatItLookedUp(t *testing.T) {
	s, q := storetest.Open(t), mesh.DiscoveryChain{Service: "web"}
	_, err := s.Read(t.Context(), model.Unrestricted, q)
	storetest.WantRefusal(t, err, model.Rejected, "trust domain")
	s.Do(firstCA)
	for _, step := range []struct {
		line  string
		wakes bool
	}{
		{allHTTP, true},
		{`service-resolver a "ConnectTimeout":"1s"`, false},
		{routeToA, true},
		{`service-resolver a "Redirect":{"Service":"b"}`, true},
		{`service-defaults b "Protocol":"http"`, true},
		{`service-router a "Meta":{}`, false},
		{`service-splitter b "Splits":[{"Weight":100}]`, false},
		{"service-router web", true},
		{"service-resolver a", false},
	} {
		if woken := wakes(s, q, func() { s.Do(command(t, step.line)) }); woken != step.wakes {
			t.Errorf("%s: woken is %v", step.line, woken)
		}
	}
	if _, err := s.Read(t.Context(), onlyRights{model.ServiceResource.Read("a")}, q); model.CodeOf(err) != model.Denied {
		t.Errorf("without the right: %v", err)
	}
}

var (
	fewServices = []string{"a", "b", "c", "d"}
	allKinds    = []string{"ingress-gateway", "service-intentions", "service-router", "service-splitter", "service-resolver", "service-defaults", "proxy-defaults"}
)

func randomLine(r *rand.Rand) string {
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	name, protocol := pick(fewServices...), pick("tcp", "http", "http", "http", "grpc")
	target := func() string {
		return fmt.Sprintf(`"Service":%q,"ServiceSubset":%q`, pick(fewServices...), pick("", "", "v1"))
	}
	return pick(
		pick(allKinds...)+" "+pick(name, name, "global"),
		pick(allKinds...)+" "+name,
		fmt.Sprintf(`proxy-defaults global "Config":{"protocol":%q}`, protocol),
		fmt.Sprintf(`service-defaults %s "Protocol":%q,"ExternalSNI":%q`, name, protocol, pick("", "", "", "x")),
		fmt.Sprintf(`service-router %s "Routes":[{"Destination":{%s}}]`, name, target()),
		fmt.Sprintf(`service-splitter %s "Splits":[{"Weight":100,%s}]`, name, target()),
		fmt.Sprintf(`service-resolver %s "Subsets":{"v1":{}},"Redirect":{%s,"Datacenter":%q}`, name, target(), pick("", "dc2")),
		fmt.Sprintf(`service-resolver %s "Subsets":{"v1":{}},"DefaultSubset":%q,"Failover":{%q:{%s}}`, name, pick("", "v1"), pick("*", "v1"), target()),
		fmt.Sprintf(`service-intentions %s %s`, name, byRequest),
		fmt.Sprintf(`ingress-gateway %s "Listeners":[{"Port":80,"Protocol":%q,"Services":[{"Name":%q}]}]`, name, protocol, pick(fewServices...)))
}

func entriesIn(s storetest.Store) (entries []mesh.ConfigEntry) {
	for _, kind := range allKinds {
		for _, e := range storetest.AnswerTo(s, mesh.ConfigEntries{Kind: kind}) {
			e.CreateIndex, e.ModifyIndex = 0, 0
			entries = append(entries, e)
		}
	}
	return entries
}

// Whatever is accepted leaves every chain whole, and can be written anew from any order.
func TestNoAcceptedSequenceBreaksAChain(t *testing.T) {
	for seed := range uint64(10) {
		r, s, refused := rand.New(rand.NewPCG(seed, 0)), storetest.Open(t), 0
		s.Do(firstCA)
		const steps = 100
		for range steps {
			line := randomLine(r)
			if _, err := s.Apply(t.Context(), command(t, line)); model.CodeOf(err) == model.Rejected {
				refused++
			} else if faults := faultsIn(s); err != nil || len(faults) > 0 {
				t.Fatalf("seed %d, after %s: %v, %+v", seed, line, err, faults)
			}
			for _, service := range fewServices {
				storetest.AnswerTo(s, mesh.DiscoveryChain{Service: service})
			}
		}
		if refused == 0 || refused == steps {
			t.Errorf("seed %d: %d of %d were refused", seed, refused, steps)
		}

		entries, copied := entriesIn(s), storetest.Open(t)
		r.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
		copied.Check(errors.Join(mesh.WriteEntries(entries, func(step mesh.EntryStep) error {
			_, err := copied.Apply(t.Context(), mesh.PutConfigEntry{Entry: step.Entry})
			return err
		})...))
		m := meshStore{t: t}
		if got, want := m.text(entriesIn(copied)), m.text(entriesIn(s)); got != want {
			t.Errorf("seed %d: copied\n%s\nwant\n%s", seed, got, want)
		}
	}
}

func BenchmarkWritesAmong5000Entries(b *testing.B) {
	s := storetest.Open(b)
	put := func(format string, args ...any) {
		e, err := mesh.ParseConfigEntry(fmt.Appendf(nil, format, args...))
		s.Check(err)
		s.Do(mesh.PutConfigEntry{Entry: e})
	}
	const global = `{"Kind":"proxy-defaults","Config":{"protocol":%q}}`
	put(global, "http")
	for i := range 2500 {
		put(`{"Kind":"service-resolver","Name":"s%d","Subsets":{"v1":{},"v2":{}}}`, i)
		put(`{"Kind":"service-router","Name":"s%d","Routes":[{"Destination":{"Service":"shared"}},{"Destination":{"ServiceSubset":"v1"}}]}`, i)
	}
	for name, document := range map[string]string{
		"proxy-defaults":   global,
		"service-defaults": `{"Kind":"service-defaults","Name":"alone","Protocol":%q}`,
	} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				put(document, []string{"grpc", "http"}[i%2])
			}
		})
	}
}
