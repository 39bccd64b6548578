package probe

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/muster/muster/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const interval = 10 * time.Second

func tcpSpec(target string) *Spec {
	return &Spec{Definition: store.CheckDefinition{TCP: target, Interval: store.Duration(interval)}}
}

// A recorder counts reports by output.
type recorder struct {
	mu     sync.Mutex
	counts map[string]int
}

func (r *recorder) report(_ context.Context, result Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = make(map[string]int)
	}
	r.counts[result.Output]++
}

func (r *recorder) expect(t *testing.T, output string, want int) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.counts[output]; got != want {
		t.Errorf("%s was reported %d times, want %d", output, got, want)
	}
}

// startSet runs a Set whose checks pass with their target as output. The target "hung" never answers,
// and "down" fails.
func startSet(t *testing.T, report func(context.Context, Result)) *Set {
	s := NewSet(Options{Report: report})
	s.check = func(ctx context.Context, spec *Spec) outcome {
		if spec.Definition.TCP == "hung" {
			<-ctx.Done()
		}
		if spec.Definition.TCP == "down" {
			return outcome{store.Critical, spec.Definition.TCP}
		}
		return outcome{store.Passing, spec.Definition.TCP}
	}
	var running sync.WaitGroup
	running.Go(func() { s.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return s
}

func TestAnUrgentProbeRunsAtOnceAndSoonAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recorder
		s, up, down := startSet(t, r.report), tcpSpec("up"), tcpSpec("down")
		up.Urgent, down.Urgent = true, true
		s.Reconcile(map[string]*Spec{"up": up, "down": down})
		r.expect(t, "up", 1)
		time.Sleep(time.Second)
		r.expect(t, "up", 1)
		r.expect(t, "down", 3)
		s.Reconcile(map[string]*Spec{"up": up})
		r.expect(t, "up", 2)
		time.Sleep(time.Minute)
		r.expect(t, "down", 11) // 7 within 16 s, and then one for each interval
	})
}

func TestHungTargetDelaysNoOtherCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recorder
		startSet(t, r.report).Reconcile(map[string]*Spec{"a": tcpSpec("a"), "b": tcpSpec("hung"), "c": tcpSpec("c")})
		time.Sleep(5*interval - 1)
		r.expect(t, "a", 5)
		r.expect(t, "c", 5)
		r.expect(t, "hung", 0)
	})
}

func TestEqualSpecKeepsItsSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ran := make(chan time.Time, 1)
		s := startSet(t, func(context.Context, Result) { ran <- time.Now() })
		s.Reconcile(map[string]*Spec{"a": tcpSpec("a")})
		first := <-ran
		same := tcpSpec("a")
		same.Status, same.Definition.Header = store.Passing, map[string][]string{}
		s.Reconcile(map[string]*Spec{"a": same})
		if gap := (<-ran).Sub(first); gap != interval {
			t.Errorf("second run came after %v, want %v", gap, interval)
		}
	})
}

func TestStoppedProbesReportNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recorder
		s := startSet(t, r.report)
		s.Reconcile(map[string]*Spec{"waiting": tcpSpec("gone"), "in flight": tcpSpec("hung"), "moved": tcpSpec("old"), "kept": tcpSpec("kept")})
		time.Sleep(interval - 1)
		synctest.Wait()
		s.Reconcile(map[string]*Spec{"waiting": nil, "in flight": nil, "moved": tcpSpec("new"), "unknown": nil})
		time.Sleep(3*interval - 1)
		for output, want := range map[string]int{"gone": 1, "hung": 0, "old": 1, "new": 3, "kept": 4} {
			r.expect(t, output, want)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.probes) != 2 {
			t.Errorf("%d probes are left, want 2", len(s.probes))
		}
	})
}

func TestReconcileWaitsForAReportUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, finished := make(chan struct{}), false
		s := startSet(t, func(ctx context.Context, _ Result) {
			close(started)
			<-ctx.Done()
			finished = true
		})
		s.Reconcile(map[string]*Spec{"a": tcpSpec("a")})
		<-started
		s.Reconcile(map[string]*Spec{"a": nil})
		if !finished {
			t.Error("Reconcile returned while the stopped probe was reporting")
		}
	})
}

func TestThresholds(t *testing.T) {
	// One letter for each run: passing, warning or critical. A capital is a held status.
	statuses := []store.Status{store.Passing, store.Warning, store.Critical}
	for name, tt := range map[string]struct {
		start                      store.Status
		passing, warning, critical int
		results, want              string
	}{
		"none":                      {store.Critical, 0, 0, 0, "pcwp", "pcwp"},
		"alternating never changes": {store.Passing, 0, 0, 3, "cpcpcp", "PpPpPp"},
		"third failure":             {store.Passing, 0, 0, 3, "cccp", "PPcp"},
		"warning on the way":        {store.Passing, 0, 2, 4, "ccccc", "Pwwcc"},
		"first run passes at once":  {store.Critical, 3, 0, 0, "pcpwp", "pcCCp"},
		"failure improves nothing":  {store.Critical, 2, 1, 3, "cpc", "cCc"},
	} {
		th := newThresholds(&Spec{Status: tt.start, Definition: store.CheckDefinition{
			SuccessBeforePassing: tt.passing, FailuresBeforeWarning: tt.warning, FailuresBeforeCritical: tt.critical,
		}})
		var got string
		for _, letter := range []byte(tt.results) {
			status, held := th.apply(statuses[slices.IndexFunc(statuses, func(s store.Status) bool { return s[0] == letter })])
			if held {
				got += strings.ToUpper(string(status[:1]))
			} else {
				got += string(status[:1])
			}
		}
		if got != tt.want {
			t.Errorf("%s: %s gave %s, want %s", name, tt.results, got, tt.want)
		}
	}
}
