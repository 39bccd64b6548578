package local

import (
	"cmp"
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// Bounds on what a proxy says, in bytes: a name or a version, and a reason.
const (
	maxProxyLabel  = 256
	maxProxyReason = 2048
)

// A ProxyStatus is what the xDS server knows of a proxy or a gateway.
type ProxyStatus struct {
	ServiceID string
	Connected bool
	// Address is the peer's, and Version is Envoy's.
	Address, Version string
	// ConnectedAt also tells one stream from the next.
	ConnectedAt time.Time `json:",omitzero"`
	// Accepted is what it last accepted, starting with the type: "Listener public_listener:0.0.0.0:21000".
	Accepted   string
	AcceptedAt time.Time `json:",omitzero"`
	// Refusal is why it last refused, in its own words. It stays when mended, and Refusing does not.
	Refusal   string
	RefusedAt time.Time `json:",omitzero"`
	Refusing  bool
	// Problem is what the agent cannot configure for it.
	Problem string
	// NotListening is its words while it lacks a listener that it has refused.
	NotListening string
	// ExposeChecks is its Expose.Checks, with the config entries merged in.
	ExposeChecks bool
}

// answered reports whether the stream has come so far that the proxy has judged anything.
func (s *ProxyStatus) answered() bool { return s.Accepted != "" || s.Refusal != "" }

func (s *ProxyStatus) acceptedListener() bool { return strings.HasPrefix(s.Accepted, "Listener") }

// A proxyRow is a row of proxy_statuses. That of a proxy that has never connected is zero.
type proxyRow struct {
	Connected, Refusing, ExposeChecks bool

	Address, Version, Accepted, Refusal, Problem, NotListening string

	ConnectedAt, DisconnectedAt, AcceptedAt, RefusedAt, NotListeningUntil int64
}

// proxyRowColumns fill a proxyRow from an outer join with proxy_statuses p.
const proxyRowColumns = `
	coalesce(p.connected, 0) AS connected, coalesce(p.refusing, 0) AS refusing, coalesce(p.expose_checks, 0) AS expose_checks,
	coalesce(p.address, '') AS address, coalesce(p.version, '') AS version, coalesce(p.accepted, '') AS accepted,
	coalesce(p.refusal, '') AS refusal, coalesce(p.problem, '') AS problem, coalesce(p.not_listening, '') AS not_listening,
	coalesce(p.connected_at, 0) AS connected_at, coalesce(p.disconnected_at, 0) AS disconnected_at,
	coalesce(p.accepted_at, 0) AS accepted_at, coalesce(p.refused_at, 0) AS refused_at,
	coalesce(p.not_listening_until, 0) AS not_listening_until `

// RecordProxies stores what has become of these proxies, and brings their checks in line. The status
// of one that is no longer registered is ignored. What a new stream has yet to find out stays as it was.
func (s *State) RecordProxies(ctx context.Context, statuses []ProxyStatus) error {
	_, err := s.changeLocal(ctx, "proxy connected", func(tx *changeTx) error {
		for i := range statuses {
			if err := tx.recordProxy(&statuses[i]); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

func (tx *changeTx) recordProxy(s *ProxyStatus) error {
	id := s.ServiceID
	old, err := sqlite.SelectOne[proxyRow](tx.Conn, `SELECT `+proxyRowColumns+`
		FROM local_services s LEFT JOIN proxy_statuses p ON p.service_id = s.id WHERE s.id = ? AND s.kind != ''`, id)
	if err != nil || old == nil {
		return err
	}
	row := old.after(s, tx.Now)
	if row == *old {
		return nil
	}
	if err := tx.putProxyRow(id, &row); err != nil {
		return err
	}
	if row.NotListening != old.NotListening {
		if err := tx.followListening(id, row.NotListening); err != nil {
			return err
		}
	}
	// A new stream is also the occasion to try again for ports that were not to be had.
	if row.ExposeChecks != old.ExposeChecks || row.ExposeChecks && row.ConnectedAt != old.ConnectedAt {
		if err := tx.reviewExposing(id); err != nil {
			return err
		}
	}
	firstAccepted := !old.Connected || row.ConnectedAt != old.ConnectedAt || old.Accepted == "" || old.AcceptedAt < row.ConnectedAt
	acceptedMore := row.Accepted != old.Accepted || row.AcceptedAt != old.AcceptedAt
	if row.Connected && s.Accepted != "" && (firstAccepted || acceptedMore && s.acceptedListener()) {
		return tx.hurryProbes(id)
	}
	return nil
}

// after returns the row with a status applied.
func (r proxyRow) after(s *ProxyStatus, now int64) proxyRow {
	next := r
	next.Connected, next.ConnectedAt = s.Connected, cmp.Or(model.ToMillis(s.ConnectedAt), r.ConnectedAt)
	next.Address = cmp.Or(cleanText(s.Address, maxProxyLabel), r.Address)
	next.Version = cmp.Or(cleanText(s.Version, maxProxyLabel), r.Version)
	if s.Connected {
		next.DisconnectedAt = 0
	} else if r.DisconnectedAt == 0 || next.ConnectedAt != r.ConnectedAt {
		next.DisconnectedAt = now
	}
	if s.Accepted != "" {
		next.Accepted, next.AcceptedAt = cleanText(s.Accepted, maxProxyLabel), model.ToMillis(s.AcceptedAt)
	}
	if s.Refusal != "" {
		next.Refusal, next.RefusedAt = cleanText(s.Refusal, maxProxyReason), model.ToMillis(s.RefusedAt)
	}
	next.Problem = cleanText(s.Problem, maxProxyReason)
	next.NotListening, next.NotListeningUntil = r.listeningAfter(s, next.ConnectedAt == r.ConnectedAt, now)
	next.Refusing = s.Refusing || next.NotListening != ""
	next.ExposeChecks = s.ExposeChecks || r.ExposeChecks && !s.answered()
	return next
}

func (tx *changeTx) putProxyRow(id string, r *proxyRow) error {
	tx.Wake(proxyStatuses)
	if r.NotListeningUntil != 0 {
		tx.SetTimer(Timer, r.NotListeningUntil)
	}
	return tx.Exec(`
		REPLACE INTO proxy_statuses (service_id, connected, address, version, connected_at, disconnected_at, accepted, accepted_at,
			refusal, refused_at, refusing, problem, not_listening, not_listening_until, expose_checks)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		id, r.Connected, r.Address, r.Version, r.ConnectedAt, r.DisconnectedAt, r.Accepted, r.AcceptedAt,
		r.Refusal, r.RefusedAt, r.Refusing, r.Problem, r.NotListening, r.NotListeningUntil, r.ExposeChecks)
}

// disconnectProxies follows a restart, which has ended every stream.
func (tx *changeTx) disconnectProxies() error {
	until := tx.Now + refusalOutlastsStream.Milliseconds()
	tx.Wake(proxyStatuses)
	tx.SetTimer(Timer, until)
	return tx.Exec(`
		UPDATE proxy_statuses SET connected = 0, disconnected_at = iif(connected, ?, disconnected_at),
			not_listening_until = iif(not_listening = '', 0, ?)
		WHERE connected OR not_listening != ''`, tx.Now, until)
}

// forgetProxy is for a service that has been registered again as another kind.
func (tx *changeTx) forgetProxy(id string) error {
	words, err := sqlite.SelectValue[string](tx.Conn, `DELETE FROM proxy_statuses WHERE service_id = ? RETURNING not_listening`, id)
	if err != nil || words == "" {
		return err
	}
	return tx.releaseChecks(id)
}

// cleanText makes one short line of what a proxy has sent, as it ends up in terminals and logs.
func cleanText(text string, limit int) string {
	printable := strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, model.Truncate(text, limit))
	return model.Truncate(strings.TrimSpace(printable), limit) // the mark for an invalid byte is longer than the byte
}
