// Package probe runs health checks. Told which checks should run, it starts and stops probes to
// match. It stores nothing, and a probe reports nothing once it has been stopped.
//
// One timer schedules every probe, and a probe has a goroutine only while it is in flight, so a
// hung target delays no other check. A probe first runs after a random part of its interval, and
// then one interval after each run has been reported. An urgent one does not wait so long.
package probe

import (
	"container/heap"
	"context"
	"crypto/tls"
	"math/rand/v2"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

// tick is the grain of the schedule. Probes that fall due in one tick start together, because waking
// the process for each one costs about as much as the probe does.
const tick = 50 * time.Millisecond

// firstRetry is the pause after an urgent probe has failed. It doubles until it reaches the interval.
// Envoy accepts a listener a moment before it listens.
const firstRetry = 250 * time.Millisecond

// A Spec says what to probe. The Set keeps its slices and maps, so they must not change afterwards.
type Spec struct {
	// Definition is normalised: Args holds any script, and Interval and OutputMaxSize are set.
	Definition store.CheckDefinition
	// Status is the check's status when the probe starts. Changing it restarts nothing.
	Status store.Status
	// MeshService makes a TCP check critical if the listener has another service's mesh certificate.
	MeshService string
	// Urgent is for a critical check whose target is about to come up. The probe starts over, and runs at once.
	Urgent bool
}

func (s *Spec) equal(other *Spec) bool {
	return s.MeshService == other.MeshService && reflect.DeepEqual(canonical(s.Definition), canonical(other.Definition))
}

// canonical removes the difference between empty and nil, which storage does not keep.
func canonical(d store.CheckDefinition) store.CheckDefinition {
	if len(d.Header) == 0 {
		d.Header = nil
	}
	if len(d.Args) == 0 {
		d.Args = nil
	}
	if len(d.ScriptArgs) == 0 {
		d.ScriptArgs = nil
	}
	return d
}

// A Result is what one run of a probe found.
type Result struct {
	CheckID    string
	Definition store.CheckDefinition
	Status     store.Status
	Output     string // valid UTF-8
	// Held is set while a threshold keeps the check as it was. Status is then the unchanged status,
	// and Output describes a run that does not count yet, so it should not replace the stored output.
	Held bool
}

// Options configure a [Set].
type Options struct {
	Logger hclog.Logger
	// TLS, if set, returns the configuration that TLS probes start from, or nil for the default.
	TLS func() *tls.Config
	// Report is called after every run: concurrently for different checks, in order for one.
	// Its context ends when the probe is stopped, and Reconcile then waits for it to return,
	// so it must neither call Reconcile nor wait for Reconcile's caller beyond that context.
	Report func(context.Context, Result)
}

// A Set is the running probes of one agent. Its methods may be called concurrently.
type Set struct {
	logger hclog.Logger
	report func(context.Context, Result)
	check  func(context.Context, *Spec) outcome
	origin time.Time   // where ticks are counted from
	sooner loop.Signal // tells Run that the head of the queue changed

	mu      sync.Mutex
	probes  map[string]*probe
	waiting queue
}

// A probe is either waiting in the queue or in flight, never both.
type probe struct {
	id         string
	spec       Spec
	thresholds thresholds
	reporting  sync.Mutex // held around Report, so that stopping can wait for it

	// Guarded by Set.mu.
	due    time.Time
	retry  time.Duration      // the next pause while it is urgent, and otherwise 0
	index  int                // in the queue, while waiting
	cancel context.CancelFunc // set while in flight
}

// NewSet returns an empty Set. It probes nothing until Run is called.
func NewSet(opts Options) *Set {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	return &Set{
		logger: opts.Logger,
		report: opts.Report,
		check:  newChecker(opts.TLS).check,
		origin: time.Now(),
		sooner: loop.NewSignal(),
		probes: make(map[string]*probe),
	}
}

// Reconcile starts, replaces or, for a nil Spec, stops the probes of the given check IDs, and leaves
// all others alone. An equal Spec restarts nothing, unless it is urgent. Once it returns, what it
// stopped reports no more.
func (s *Set) Reconcile(changed map[string]*Spec) {
	// Without the wait:
	//  1. The old probe finds that it has not been stopped, and begins its report.
	//  2. It is stopped here, and its replacement runs and reports.
	//  3. The old report lands last, and overwrites the new.
	for _, p := range s.stopOutdated(changed) {
		p.awaitReport()
	}
	s.startMissing(changed)
}

// stopOutdated stops the probes that differ from their Spec and returns those that were in flight.
func (s *Set) stopOutdated(changed map[string]*Spec) (inFlight []*probe) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, spec := range changed {
		p := s.probes[id]
		if p == nil || spec != nil && !spec.Urgent && spec.equal(&p.spec) {
			continue
		}
		delete(s.probes, id)
		if p.cancel == nil {
			heap.Remove(&s.waiting, p.index)
			continue
		}
		p.cancel()
		inFlight = append(inFlight, p)
	}
	return inFlight
}

func (p *probe) awaitReport() {
	p.reporting.Lock()
	defer p.reporting.Unlock()
}

func (s *Set) startMissing(changed map[string]*Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, spec := range changed {
		if spec == nil || s.probes[id] != nil {
			continue
		}
		p := &probe{id: id, spec: *spec, thresholds: newThresholds(spec)}
		s.probes[id] = p
		if spec.Urgent {
			p.retry = firstRetry
			s.enqueue(p, 0)
		} else {
			s.enqueue(p, rand.N(p.interval()))
		}
	}
}

func (p *probe) interval() time.Duration {
	return max(time.Duration(p.spec.Definition.Interval), time.Second)
}

// nextPause is called after each run.
func (p *probe) nextPause() time.Duration {
	if p.retry == 0 || p.retry >= p.interval() || p.thresholds.status != store.Critical {
		p.retry = 0
		return p.interval()
	}
	pause := p.retry
	p.retry *= 2
	return pause
}

// enqueue makes p due in the tick in which delay ends. The caller holds s.mu.
func (s *Set) enqueue(p *probe, delay time.Duration) {
	p.due = s.origin.Add((time.Since(s.origin) + delay).Truncate(tick))
	heap.Push(&s.waiting, p)
	if p.index == 0 {
		s.sooner.Raise()
	}
}

// Run runs probes as they fall due until ctx ends, then stops those in flight and waits for them.
func (s *Set) Run(ctx context.Context) {
	var inFlight sync.WaitGroup
	defer inFlight.Wait()
	for wait := time.Duration(0); s.sooner.Wait(ctx, wait); {
		wait = s.launchDue(ctx, &inFlight)
	}
}

// launchDue starts every probe that is due and returns the time until the next one.
func (s *Set) launchDue(ctx context.Context, inFlight *sync.WaitGroup) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for len(s.waiting) > 0 {
		if wait := s.waiting[0].due.Sub(now); wait > 0 {
			return wait
		}
		p := heap.Pop(&s.waiting).(*probe)
		runCtx, cancel := context.WithCancel(ctx)
		p.cancel = cancel
		inFlight.Go(func() {
			defer cancel()
			s.deliver(runCtx, p, s.check(runCtx, &p.spec))
			s.requeue(p)
		})
	}
	return loop.Forever
}

func (s *Set) deliver(ctx context.Context, p *probe, found outcome) {
	p.reporting.Lock()
	defer p.reporting.Unlock()
	if ctx.Err() != nil {
		return
	}
	status, held := p.thresholds.apply(found.status)
	if s.logger.IsDebug() {
		s.logger.Debug("Check ran", "check", p.id, "result", string(found.status), "status", string(status))
	}
	s.report(ctx, Result{CheckID: p.id, Definition: p.spec.Definition, Status: status, Output: found.output, Held: held})
}

func (s *Set) requeue(p *probe) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.cancel = nil
	if s.probes[p.id] == p {
		s.enqueue(p, p.nextPause())
	}
}
