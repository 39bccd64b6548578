package bridge

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/store"
)

func TestCopiesFailWhenConsulIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written []string
		m := newMirror(&link{manager: new(manager), leader: func(_ context.Context, c store.Command) (any, error) {
			n := c.(store.CopyNode).Copy
			written = append(written, fmt.Sprint(n.Node.Name, " ", n.Checks[0].Status, " ", len(n.Services)))
			return nil, nil
		}})
		alive := []store.Check{{ID: store.SerfCheckID, Status: store.Passing}}
		theirs := store.WholeNode{Node: store.Node{Name: "theirs"}, Services: []store.Service{{ID: "web"}}, Checks: alive}
		m.inMuster.Store(viewOf([]store.WholeNode{copyOf(&theirs, "consul"), {Node: store.Node{Name: "ours"}, Checks: alive}}, 0))

		time.Sleep(CutAfter - time.Second)
		m.compare(t.Context())
		if len(written) > 0 {
			t.Fatalf("before its time the bridge wrote %q", written)
		}
		time.Sleep(time.Second)
		if _, settled := m.compare(t.Context()); settled || fmt.Sprint(written) != "[theirs critical 1]" {
			t.Errorf("the bridge wrote %q, and has settled: %t", written, settled)
		}
	})
}

func TestOnlyWhatConsulOwnsIsForwarded(t *testing.T) {
	for path, want := range map[string]bool{
		"/v1/kv": true, "/v1/kv/a..b": true, "/v1/session/renew/a": true, "/v1/acl/login": true,
		"/v1/kv/../agent/leave": false, "/v1/agent/leave": false, "/v1/snapshot": false, "/v1/operator/keyring": false, "": false,
	} {
		if _, got := kindsOf(path); got != want {
			t.Errorf("%q: %t, want %t", path, got, want)
		}
	}
}
