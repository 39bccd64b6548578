package xds

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/store"
)

const (
	// firstReportDelay is how long a new stream has to show whether its proxy listens. Until then the
	// row stays as the last stream left it, so that a reconnect does not turn a check green.
	firstReportDelay = 3 * time.Second
	// A listener that could not bind is sent again after a pause, which doubles from the first to the last.
	// Envoy never tries again by itself.
	firstBindRetry, lastBindRetry = 5 * time.Second, 30 * time.Second
)

// A report keeps the row of one session's proxy up to date.
type report struct {
	recorder *recorder
	logger   hclog.Logger
	// status is what is known, and recorded what the recorder was last given, for which registration.
	status, recorded store.ProxyStatus
	registration     int
	// quietUntil is zero from the first report on.
	quietUntil time.Time

	bindRetry time.Duration
	bindAt    time.Time
}

func newReport(ctx context.Context, r *recorder, node *corev3.Node, logger hclog.Logger) *report {
	now := time.Now()
	status := store.ProxyStatus{ServiceID: node.Id, Connected: true, ConnectedAt: now, Version: node.GetUserAgentVersion()}
	if v := node.GetUserAgentBuildVersion().GetVersion(); v != nil {
		status.Version = fmt.Sprintf("%d.%d.%d", v.MajorNumber, v.MinorNumber, v.Patch)
	}
	if p, ok := peer.FromContext(ctx); ok {
		status.Address = p.Addr.String()
	}
	logger.Debug("a proxy has connected", "address", status.Address, "version", status.Version)
	return &report{recorder: r, logger: logger, status: status, quietUntil: now.Add(firstReportDelay)}
}

func (r *report) close() { r.recorder.leave(r.status.ServiceID, r) }

// ended notes why the agent has ended the stream, if the proxy has had the right to its row.
func (r *report) ended(why error) {
	if r.recorded.Connected {
		r.recorded.Problem = "the agent has ended its stream: " + status.Convert(why).Message()
		r.recorder.record(r, r.recorded, true)
	}
}

func (r *report) deadline() time.Time { return earliest(r.quietUntil, r.bindAt) }

// answered notes what the proxy has said to a response.
func (r *report) answered(l *ledger, accepted []string, refuses bool) {
	if len(accepted) > 0 {
		r.status.Accepted, r.status.AcceptedAt = l.typeName()+" "+accepted[0], time.Now()
	}
	if len(accepted) > 1 {
		r.status.Accepted += fmt.Sprintf(" and %d more", len(accepted)-1)
	}
	if refuses {
		r.status.RefusedAt = time.Now()
	}
}

// findRefusal takes the first that still stands. A cluster comes before the listeners that were refused for want of it.
func (r *report) findRefusal(d *delta) {
	for _, l := range d.ledgers() {
		names := l.refused()
		if len(names) == 0 {
			continue
		}
		refusal := l.items[names[0]].refusal
		if refusal != r.status.Refusal || !r.status.Refusing {
			r.logger.Warn("a proxy has refused its configuration", "type", l.typeName(), "reason", refusal)
		}
		r.status.Refusal, r.status.Refusing = refusal, true
		return
	}
	r.status.Refusing = false
}

func cannotBind(refusal string) bool { return strings.Contains(refusal, "cannot bind") }

// update is called after each step of the session that is not routine.
func (r *report) update(p *plan, d *delta) {
	if d.listeners.ready() && d.listeners.answered || isDue(r.quietUntil, time.Now()) {
		r.quietUntil = time.Time{}
	}
	if problem := p.problem(); problem != r.status.Problem {
		r.status.Problem = problem
		if problem != "" {
			r.logger.Warn("cannot configure all of a proxy", "problem", problem)
		}
	}
	r.status.ExposeChecks = p.exposeChecks
	r.findRefusal(d)
	// While listeners are on their way, the last word on them stands.
	if p.config != nil && d.listeners.ready() {
		r.checkListeners(p.config.Inbound, d.listeners)
	}
	// The session has been authorised only if there is a registration.
	if p.registered.Service == nil || !r.quietUntil.IsZero() {
		return
	}
	// The row goes with the service, which may have been removed and registered again since.
	if r.status != r.recorded || r.registration != p.registered.Revision {
		r.registration = p.registered.Revision
		r.record(false)
	}
}

// record passes the status on. A routine one, which differs only in the endpoints last accepted, is written later.
func (r *report) record(routine bool) {
	r.recorder.record(r, r.status, !routine)
	r.recorded = r.status
}

// isSettled reports whether the row has been written, and shows no refusal that an acceptance might end.
func (r *report) isSettled() bool { return r.quietUntil.IsZero() && !r.status.Refusing }

// checkListeners finds a listener that the proxy is without. One that it has in an earlier version does not
// count, or one bad entry would make every instance of a service critical while they all still serve.
func (r *report) checkListeners(inbound []string, listeners *ledger) {
	r.status.NotListening = ""
	blocked := false
	for _, name := range listeners.refused() {
		i := listeners.items[name]
		blocked = blocked || cannotBind(i.refusal)
		if cannotBind(i.refusal) || !i.held && slices.Contains(inbound, name) {
			r.status.NotListening = i.refusal
		}
	}
	if !blocked {
		r.bindRetry, r.bindAt = 0, time.Time{}
	} else if r.bindAt.IsZero() {
		r.bindRetry = min(max(2*r.bindRetry, firstBindRetry), lastBindRetry)
		r.bindAt = time.Now().Add(r.bindRetry)
	}
}

// retryListeners has those that could not bind sent again, once it is time.
func (r *report) retryListeners(d *delta, now time.Time) {
	if !isDue(r.bindAt, now) {
		return
	}
	r.bindAt = time.Time{}
	d.listeners.resend(slices.DeleteFunc(d.listeners.refused(), func(name string) bool { return !cannotBind(d.listeners.items[name].refusal) }))
}
