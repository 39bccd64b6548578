package local_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/local"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

func proxyAt(id, address string, port int) local.ServiceDefinition {
	return local.ServiceDefinition{
		Kind: model.ConnectProxy, Name: id, Address: address, Port: port, Proxy: &model.Proxy{DestinationServiceName: "web"},
		Check: &local.CheckDefinition{CheckID: id, TTL: model.Duration(time.Hour)},
	}
}

func TestParallelSidecarsGetDistinctPorts(t *testing.T) {
	f := storetest.Open(t)
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			if err := f.TryRegister(storetest.WithSidecar(fmt.Sprint("app", i))); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	ports := storetest.Column[int](f, `SELECT DISTINCT port FROM services WHERE kind = 'connect-proxy' ORDER BY port`)
	if len(ports) != 100 || ports[0] != 21000 || ports[99] != 21099 {
		t.Errorf("the catalog has the ports %v, want 21000 to 21099", ports)
	}
}

func TestAutomaticPortIsTheLowestThatNothingHas(t *testing.T) {
	f := storetest.Open(t, func(o *assembly.Options) {
		o.SidecarPorts, o.PortInUse = local.PortRange{21000, 21003}, func(port int) bool { return port == 21000 }
	})
	f.Register(local.ServiceDefinition{Name: "plain", Port: 21001})
	f.Register(proxyAt("pod", "127.0.0.9", 21002))
	f.Register(storetest.WithSidecar("web"))
	if got := f.PortOf("web-sidecar-proxy"); got != 21003 {
		t.Errorf("port = %d, want 21003", got)
	}

	storetest.WantRefusal(t, f.TryRegister(storetest.WithSidecar("late")), model.Conflict, "none left in the configured range [21000, 21003]")
	if storetest.AnswerTo(f, local.LocalService{ID: "late"}) != nil || len(storetest.AnswerTo(f, catalog.Instances{Service: "late"})) > 0 {
		t.Error("the refused registration left its service behind")
	}

	changed := storetest.WithSidecar("web")
	changed.Tags = []string{"v2"}
	_, err := f.DeregisterService(t.Context(), storetest.Anyone, "plain")
	f.Check(err)
	f.Register(changed)
	if got := f.PortOf("web-sidecar-proxy"); got != 21003 {
		t.Errorf("a changed registration moved the sidecar to %d", got)
	}
}

func TestExplicitPorts(t *testing.T) {
	f := storetest.Open(t)
	f.Register(proxyAt("host", "", 9000))
	f.Register(proxyAt("pod1", "127.0.0.2", 9000))
	f.Register(proxyAt("pod2", "::1", 9000))
	for address, holder := range map[string]string{"": "host", storetest.ThisNode.Address: "host", "127.0.0.2": "pod1", "0:0::1": "pod2"} {
		storetest.WantRefusal(t, f.TryRegister(proxyAt("other", address, 9000)), model.Conflict, holder)
	}
}

func TestALeftoverGivesUpItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := storetest.Open(t)
		f.Register(proxyAt("dead", "127.0.0.2", 9000))
		f.Register(proxyAt("alive", "127.0.0.3", 9000))
		f.Beat("alive", model.Passing, "")
		_, err := f.LoadFiles(t.Context(), "", []local.ServiceDefinition{proxyAt("file", "127.0.0.4", 9000)}, nil)
		f.Check(err)

		time.Sleep(local.LeftoverAfter - time.Millisecond)
		storetest.WantRefusal(t, f.TryRegister(proxyAt("new", "127.0.0.2", 9000)), model.Conflict, "dead")
		time.Sleep(time.Millisecond)
		storetest.WantRefusal(t, f.TryRegister(proxyAt("new", "127.0.0.3", 9000)), model.Conflict, "alive")
		storetest.WantRefusal(t, f.TryRegister(proxyAt("new", "127.0.0.4", 9000)), model.Conflict, "file")

		d := proxyAt("new", "127.0.0.2", 9000)
		receipt, err := f.RegisterService(t.Context(), storetest.Anyone, &d, false)
		if err != nil || len(receipt.Evicted) != 1 || len(storetest.AnswerTo(f, catalog.Instances{Service: "dead"})) > 0 {
			t.Errorf("got %+v, %v; want the leftover gone", receipt, err)
		}
	})
}

func TestMovingALeaseMovesItsChecks(t *testing.T) {
	f := storetest.Open(t)
	f.Register(storetest.WithSidecar("web"))
	_, err := f.RegisterCheck(t.Context(), storetest.Anyone, &local.CheckDefinition{
		Name: "ready", ServiceID: "web-sidecar-proxy", HTTP: "http://127.0.0.1:21000/ready", Interval: model.Duration(time.Second),
	})
	f.Check(err)
	before, err := f.Probes(t.Context(), nil)
	f.Check(err)

	moved, _, err := f.MoveLease(t.Context(), storetest.Anyone, "web-sidecar-proxy")
	f.Check(err)
	f.Register(storetest.WithSidecar("web"))
	if got := storetest.AnswerTo(f, catalog.Instances{Service: "web", Mesh: true})[0].Service.Port; moved.Port != 21001 || got != 21001 {
		t.Errorf("the lease is at %d and the catalog says %d, want 21001", moved.Port, got)
	}
	after, err := f.Probes(t.Context(), nil)
	f.Check(err)
	for _, p := range after {
		if target := p.Definition.TCP + p.Definition.HTTP; len(after) != 2 || !strings.Contains(target, ":21001") {
			t.Errorf("one of %d probes aims at %s", len(after), target)
		}
	}

	// A probe of the old port that was under way must not count.
	for _, p := range before {
		f.Check(f.RecordProbe(t.Context(), p.Definition.ID, p.Version, model.Passing, "the old port answered"))
	}
	if stale := storetest.Column[string](f, `SELECT id FROM local_checks WHERE output = 'the old port answered'`); len(stale) > 0 {
		t.Errorf("%v took a result from the old port", stale)
	}

	f.Register(proxyAt("explicit", "", 9000))
	_, _, err = f.MoveLease(t.Context(), storetest.Anyone, "explicit")
	storetest.WantRefusal(t, err, model.Conflict, "asked for port 9000")
}

func TestASidecarIsProbedAtAnIPv6Address(t *testing.T) {
	for _, address := range []string{"2001:db8::1", "[2001:db8::1]"} {
		f := storetest.Open(t)
		d := storetest.WithSidecar("web")
		d.Address = address
		f.Register(d)
		if got, want := probeOf(f, "service:web-sidecar-proxy:1").Definition.TCP, "[2001:db8::1]:21000"; got != want {
			t.Errorf("the sidecar of a service at %s is probed at %s, want %s", address, got, want)
		}
	}
}
