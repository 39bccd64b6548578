package bridge

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/store"
)

// A scriptedConsul answers reads from a table, and notes writes. Its server "hung" never answers.
type scriptedConsul struct {
	answers map[string]any
	writes  []string
}

func (s *scriptedConsul) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host == "hung" {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	w := httptest.NewRecorder()
	if r.Method == http.MethodGet {
		err := json.MarshalWrite(w, s.answers[r.URL.Path])
		return w.Result(), err
	}
	body, err := io.ReadAll(r.Body)
	s.writes = append(s.writes, string(body))
	return w.Result(), err
}

func (s *scriptedConsul) at(hosts ...string) *consul {
	c := &consul{client: &http.Client{Transport: s}}
	for _, host := range hosts {
		c.addresses = append(c.addresses, &url.URL{Scheme: "http", Host: host})
	}
	return c
}

// guarded returns a Consul with a server and the nodes, and a function that lets its guard look for a while and returns the writes.
func guarded(t *testing.T, nodes ...store.WholeNode) (*scriptedConsul, func(time.Duration) []string) {
	dump := []dumpedNode{{Services: []store.Service{{ID: store.ServerService}}, Checks: []store.Check{{ID: store.SerfCheckID, Status: store.Passing}}}}
	for _, n := range nodes {
		dump = append(dump, dumpedNode{Node: n.Node, Services: n.Services, Checks: n.Checks})
	}
	s := &scriptedConsul{answers: map[string]any{"/v1/internal/ui/nodes": dump}}
	c := s.at("consul")
	g := &guard{consul: c, sweeper: newSweeper(c), logger: hclog.NewNullLogger()}
	return s, func(d time.Duration) []string {
		s.writes = nil
		for range d / guardInterval {
			time.Sleep(guardInterval)
			if err := g.look(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		return s.writes
	}
}

func copyInConsul() store.WholeNode {
	return marked(copyOf(&store.WholeNode{
		Node:     store.Node{Name: "moved"},
		Services: []store.Service{{ID: "gone"}, {ID: "kept"}},
		Checks:   []store.Check{{ID: "disk"}, {ID: "gone-up", ServiceID: "gone"}, {ID: "kept-up", ServiceID: "kept"}},
	}, "muster"))
}

func TestTheGuardFailsCopiesOnlyAfterALongSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		consul, look := guarded(t, copyInConsul())
		for range 3 { // as when the server that made the session is lost
			consul.answers["/v1/session/list"] = []store.Session{{Name: store.HeartbeatSession}}
			writes := look(guardInterval)
			consul.answers["/v1/session/list"] = nil
			if writes = append(writes, look(guardGrace)...); len(writes) > 0 {
				t.Fatalf("the guard wrote %q", writes)
			}
		}
		if writes := look(guardInterval); len(writes) != 1 || !strings.Contains(writes[0], `"critical"`) {
			t.Errorf("the guard wrote %q", writes)
		}
	})
}

func TestWhatAReturnedAgentDoesNotHaveIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := copyInConsul()
		n.Checks = append(n.Checks, store.Check{ID: store.SerfCheckID, Status: store.Passing})
		if removals := leftoversOf(&n); len(removals) > 0 {
			t.Errorf("before its agent has synced, the node would lose %v", removals)
		}
		n.Node.Meta, n.Services[1].Meta = map[string]string{syncedMeta: ""}, nil
		n.Checks[slices.IndexFunc(n.Checks, func(c store.Check) bool { return c.ID == "kept-up" })].Notes = ""
		_, look := guarded(t, n)
		if writes := look(guardGrace + syncTime); len(writes) > 0 {
			t.Fatalf("while the agent may be syncing, the guard wrote %q", writes)
		}
		want := []string{`{"Node":"moved","ServiceID":"gone"}`, `{"Node":"moved","CheckID":"bridgeHealth"}`, `{"Node":"moved","CheckID":"disk"}`}
		if writes := look(2 * guardInterval); !slices.Equal(writes, want) {
			t.Errorf("the guard wrote %q, want %q", writes, want)
		}
	})
}

func TestAForwardedReadOutlastsAHungServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{consul: (&scriptedConsul{answers: map[string]any{"/v1/kv/k": "v"}}).at("hung", "consul")}
		if answer, err := l.relayRead(t.Context(), Request{Method: http.MethodGet, Path: "/v1/kv/k", ReadOnly: true}); string(answer.Body) != `"v"` {
			t.Errorf("got %+v, %v", answer, err)
		}
	})
}
