package httpapi

import (
	"math"
	"net/http"
	"time"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/store"
)

const defaultHistoryLimit = 100

func (s *api) history(w http.ResponseWriter, r *request) error {
	page, err := r.historyPage()
	if err != nil {
		return err
	}
	perSubject, err := r.uintParam("per-subject")
	if err != nil {
		return err
	}
	return serveLocal(s, w, r, store.History{
		Service: r.param("service"), ServiceID: r.param("service-id"), CheckID: r.param("check"),
		Key: r.param("key"), Node: r.param("node"), Event: r.param("event"),
		Since: page.since, Before: page.before, Limit: page.limit, PerSubject: int(min(perSubject, math.MaxInt32)),
	}, asIs)
}

func (s *api) historyCoverage(w http.ResponseWriter, r *request) error {
	return serveLocal(s, w, r, store.HistoryCoverage{}, asIs)
}

func (s *api) changes(w http.ResponseWriter, r *request) error {
	page, err := r.historyPage()
	if err != nil {
		return err
	}
	return serve(s, w, r, store.Changes{
		Kind: r.param("kind"), Name: r.param("name"), Prefix: r.param("prefix"), Event: r.param("event"),
		Accessor: r.param("accessor"), Node: r.param("node"), Since: page.since, Before: page.before, Limit: page.limit,
	}, asIs)
}

type historyPage struct {
	since, before int64
	limit         int
}

func (r *request) historyPage() (page historyPage, err error) {
	if page.since, err = parseSince(r.param("since"), time.Now()); err != nil {
		return page, err
	}
	before, err := r.uintParam("before")
	if err != nil {
		return page, err
	}
	limit := uint64(defaultHistoryLimit)
	if r.has("limit") {
		limit, err = r.uintParam("limit")
	}
	page.before, page.limit = int64(min(before, math.MaxInt64)), int(min(limit, math.MaxInt32))
	return page, err
}

// parseSince returns the Unix milliseconds of a time, or of a duration before now.
func parseSince(text string, now time.Time) (int64, error) {
	if text == "" {
		return 0, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago).UnixMilli(), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return 0, invalid("Invalid since: %q is neither a duration such as 2h nor a time such as 2006-01-02T15:04:05Z", text)
	}
	return at.UnixMilli(), nil
}

func (s *api) proxies(w http.ResponseWriter, r *request) error {
	return serveLocal(s, w, r, store.Proxies{}, asIs)
}

func (s *api) syncs(w http.ResponseWriter, r *request) error {
	return serveLocal(s, w, r, store.Syncs{}, asIs)
}

func (s *api) hurrySyncs(_ http.ResponseWriter, r *request) error {
	return s.agent.HurrySyncs(r.Context(), r.token)
}

func (s *api) doctor(w http.ResponseWriter, r *request) error {
	notice, err := r.durationParam("expiry", "expiry")
	if err != nil {
		return err
	}
	diagnosis, err := s.agent.Diagnose(r.Context(), r.token, agent.DiagnoseOptions{CertificateNotice: notice})
	if err != nil {
		return err
	}
	return writeJSON(w, r, diagnosis)
}

func (s *api) topology(w http.ResponseWriter, r *request) error {
	opts, err := s.readOptions(r)
	if err != nil {
		return err
	}
	topology, err := s.agent.Topology(r.Context(), r.token, r.rest, opts)
	if err != nil {
		return err
	}
	return writeJSON(w, r, topology)
}

func (s *api) explain(w http.ResponseWriter, r *request) error {
	opts, err := s.readOptions(r)
	if err != nil {
		return err
	}
	var explanation agent.Explanation
	q := agent.PathQuestion{From: r.param("from"), To: r.param("to"), ToDatacenter: r.param("to-dc"), Path: r.param("path"), Method: r.param("method")}
	switch {
	case !r.has("name"):
		explanation, err = s.agent.ExplainPath(r.Context(), r.token, q, opts)
	case q != agent.PathQuestion{}:
		return invalid("Invalid name: it asks about DNS, and does not go with from, to, to-dc, path or method")
	default:
		explanation, err = s.agent.ExplainName(r.Context(), r.token, r.param("name"), opts)
	}
	if err != nil {
		return err
	}
	return writeJSON(w, r, explanation)
}

func (s *api) importObject(w http.ResponseWriter, r *request) error {
	var c store.Import
	if err := r.decode(&c); err != nil {
		return err
	}
	if c.Policy != nil || c.Role != nil || c.Token != nil || c.AuthMethod != nil || c.BindingRule != nil {
		if err := s.agent.RequireACLs(); err != nil {
			return err
		}
	}
	return s.applyAndConfirm(w, r, c)
}

func (s *api) replication(w http.ResponseWriter, r *request) error {
	report, err := s.agent.Replication(r.Context(), r.token)
	if err != nil {
		return err
	}
	return writeJSON(w, r, &report)
}

func (s *api) acceptDeletions(w http.ResponseWriter, r *request) error {
	deleted, err := s.agent.AcceptDeletions(r.Context(), r.token)
	if err != nil {
		return err
	}
	return writeJSON(w, r, struct{ Deleted int }{deleted})
}
