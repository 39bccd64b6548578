package local

import (
	"cmp"
	"context"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// selectLocalChecks starts a query for localCheckRows.
const selectLocalChecks = `
	SELECT c.id, coalesce(c.service_id, '') AS service_id, c.name, c.type, c.definition, c.follows_lease,
		c.source, c.token, c.status, c.output, c.output_limit,
		coalesce(s.name, '') AS service_name, coalesce(s.tags, '[]') AS service_tags,
		iif(c.type IN ('http', 'grpc'), coalesce((SELECT port FROM exposed_ports WHERE check_id = c.id), 0), 0) AS exposed_port
	FROM local_checks c LEFT JOIN local_services s ON s.id = c.service_id `

// localCheckColumns are what a registration says of a local check.
type localCheckColumns struct {
	ID, ServiceID, Name, Type, Definition, Source, Token string

	FollowsLease bool
	OutputLimit  int
}

type localCheckRow struct {
	localCheckColumns
	Status, Output, ServiceName, ServiceTags string

	ExposedPort int
}

func (r *localCheckRow) definition() (d CheckDefinition, err error) {
	if err := model.FromJSON(r.Definition, &d); err != nil {
		return CheckDefinition{}, err
	}
	d.ID, d.Name, d.ServiceID, d.OutputMaxSize = r.ID, r.Name, r.ServiceID, r.OutputLimit
	return d, nil
}

// check returns the check without its node.
func (r *localCheckRow) check() (model.Check, error) {
	d, err := r.definition()
	if err != nil {
		return model.Check{}, err
	}
	c := model.Check{
		ID: r.ID, Name: r.Name, Status: model.Status(r.Status), Notes: d.Notes, Output: r.Output,
		ServiceID: r.ServiceID, ServiceName: r.ServiceName, Type: r.Type, ExposedPort: r.ExposedPort,
	}
	if d.Interval != 0 {
		c.Interval = d.Interval.String()
	}
	if d.Timeout != 0 {
		c.Timeout = d.Timeout.String()
	}
	c.ServiceTags, err = catalog.DecodeTags(r.ServiceTags)
	return c, err
}

func getLocalCheck(tx *engine.Reader, id string) (*localCheckRow, error) {
	return sqlite.SelectOne[localCheckRow](tx.Conn, selectLocalChecks+`WHERE c.id = ?`, id)
}

// RegisterCheck registers a check of the node, or of a service that is already registered.
func (s *State) RegisterCheck(ctx context.Context, c Caller, d *CheckDefinition) (Receipt, error) {
	check, err := d.resolveAlone()
	if err != nil {
		return Receipt{}, err
	}
	if err := check.validateID(); err != nil {
		return Receipt{}, err
	}
	err = s.refuseEarly(ctx, c.Permit, func(tx *engine.ReadTx) error {
		_, err := ownerOfNewCheck(tx.Reader, tx.Self, c, d)
		return err
	})
	if err != nil {
		return Receipt{}, err
	}
	return s.changeLocal(ctx, "API request", func(tx *changeTx) error {
		tx.awaitsEarlier = true
		return tx.registerCheck(c, &check, fromAPI)
	})
}

func (tx *changeTx) registerCheck(c Caller, check *checkRegistration, source string) error {
	service, err := ownerOfNewCheck(tx.Reader, tx.Self, c, &check.definition)
	if err != nil {
		return err
	}
	return tx.putLocalCheck(c, check, service, source)
}

// An oldCheck is the row that a registration replaces.
type oldCheck struct {
	localCheckColumns
	Status  model.Status
	IsAlias bool
}

// checkColumnsFor returns what the caller's registration stores of a check.
func (tx *changeTx) checkColumnsFor(c Caller, check *checkRegistration, service, source string) (localCheckColumns, error) {
	d := &check.definition
	limit := cmp.Or(tx.opts.OutputLimit, defaultOutputLimit)
	columns := localCheckColumns{
		ID: d.ID, ServiceID: d.ServiceID, Name: d.Name, Type: cmp.Or(d.Type(), check.ownType), Definition: check.stored,
		Source: source, Token: cmp.Or(d.Token, c.Token), FollowsLease: check.followsLease,
		OutputLimit: min(cmp.Or(d.OutputMaxSize, limit), limit),
	}
	if tx.aliasOf(d) == nil {
		return columns, nil
	}
	rights, err := tx.aliasRightsOf(c.Permit, d.AliasService, service)
	if err != nil {
		return columns, err
	}
	columns.Definition, err = withAliasRights(check.stored, rights)
	return columns, err
}

// putLocalCheck stores a check. One that exists keeps its status, its output and its pending sync.
func (tx *changeTx) putLocalCheck(c Caller, check *checkRegistration, service, source string) error {
	d := &check.definition
	columns, err := tx.checkColumnsFor(c, check, service, source)
	if err != nil {
		return err
	}
	old, err := sqlite.SelectOne[oldCheck](tx.Conn, `
		SELECT id, coalesce(service_id, '') AS service_id, name, type, definition, source, token, follows_lease, output_limit,
			status, alias_of IS NOT NULL AS is_alias
		FROM local_checks WHERE id = ?`, d.ID)
	switch {
	case err != nil:
		return err
	case old != nil && old.ServiceID != d.ServiceID:
		return tx.errCheckIDTaken(c.Permit, d.ID, old.ServiceID)
	case old != nil && old.localCheckColumns == columns:
		return tx.renewTTL(d)
	}

	status := cmp.Or(d.Status, model.Critical)
	if err := tx.upsertLocalCheck(d, columns, status); err != nil {
		return err
	}
	tx.changedCheck(d.ID, "")
	if old != nil || columns.Type != model.CheckTTL {
		tx.redefineCheck(d.ID)
	}
	aliases, isAlias := &tx.aliases, tx.aliasOf(d) != nil
	tx.proxies.noteCheck(d.ServiceID, columns.Type, refuseRequest)
	if old != nil {
		tx.proxies.noteCheck(d.ServiceID, old.Type, noteProblem)
		aliases.noteCheck(d.ServiceID, d.ID, old.Status, old.IsAlias && isAlias)
	} else {
		aliases.noteCheck(d.ServiceID, d.ID, "", isAlias)
	}
	if isAlias {
		aliases.defined = append(aliases.defined, d.ID)
	}
	if due := cmp.Or(d.TTL, d.DeregisterCriticalServiceAfter); due > 0 {
		// A countdown that is already running may have been shortened.
		if old != nil {
			due = 0
		}
		tx.SetTimer(Timer, tx.Now+model.CeilMillis(min(due, cmp.Or(d.DeregisterCriticalServiceAfter, due))))
	}
	if old != nil {
		return tx.Record(model.Event{Type: model.EventUpdate, Node: tx.Self.Name, Service: service, ServiceID: d.ServiceID, Subject: d.ID})
	}
	if isCondition(columns.Type) {
		tx.noteStatus(&checkState{ID: d.ID, ServiceID: d.ServiceID, Type: columns.Type}, "", status)
	}
	return tx.Record(model.Event{
		Type: model.EventStatus, Node: tx.Self.Name, Service: service, ServiceID: d.ServiceID, Subject: d.ID, New: string(status),
	})
}

func (tx *changeTx) upsertLocalCheck(d *CheckDefinition, c localCheckColumns, first model.Status) error {
	var reapAfter int64
	if d.ServiceID != "" {
		reapAfter = model.CeilMillis(d.DeregisterCriticalServiceAfter)
	}
	return tx.Exec(`
		INSERT INTO local_checks (id, service_id, name, type, definition, follows_lease, alias_of, ttl_ms, output_limit,
			reap_after_ms, source, token, status, output, checked_at, expires_at, critical_since)
		VALUES (?1, nullif(?2, ''), ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, '',
			iif(?13 = 'critical', 0, ?14), iif(?8 > 0, ?14 + ?8, NULL), iif(?13 = 'critical', ?14, NULL))
		ON CONFLICT DO UPDATE SET name = ?3, type = ?4, definition = ?5, follows_lease = ?6, alias_of = ?7, ttl_ms = ?8,
			output_limit = ?9, reap_after_ms = ?10, source = ?11, token = ?12,
			expires_at = iif(ttl_ms > 0 AND expires_at IS NULL, NULL, excluded.expires_at)`,
		c.ID, c.ServiceID, c.Name, c.Type, c.Definition, c.FollowsLease, tx.aliasOf(d), model.CeilMillis(d.TTL), c.OutputLimit,
		reapAfter, c.Source, c.Token, string(first), tx.Now)
}

// renewTTL leaves a TTL that has run out alone: only a heartbeat revives it.
func (tx *changeTx) renewTTL(d *CheckDefinition) error {
	if d.TTL == 0 {
		return nil
	}
	return tx.Exec(`UPDATE local_checks SET expires_at = ? + ttl_ms WHERE id = ? AND expires_at IS NOT NULL`, tx.Now, d.ID)
}

// DeregisterCheck removes a check.
func (s *State) DeregisterCheck(ctx context.Context, c Caller, id string) (Receipt, error) {
	return s.changeCheck(ctx, c, "API request", id, func(tx *changeTx, _ *checkState) error {
		return tx.removeLocalCheck(c, id)
	})
}

func (tx *changeTx) removeLocalChecks(c Caller, ids []string) error {
	for _, id := range ids {
		if err := tx.removeLocalCheck(c, id); err != nil {
			return err
		}
	}
	return nil
}

func (tx *changeTx) removeLocalCheck(c Caller, id string) error {
	state, err := getCheckState(tx.Reader, id)
	if err != nil || state == nil {
		return err
	}
	if state.Type == model.CheckHTTP || state.Type == model.CheckGRPC {
		if err := tx.dropExposedPorts(`e.check_id = ?`, id); err != nil {
			return err
		}
	}
	token, err := sqlite.SelectValue[string](tx.Conn, `DELETE FROM local_checks WHERE id = ? RETURNING token`, id)
	if err != nil {
		return err
	}
	tx.changedCheck(id, cmp.Or(c.Token, token))
	tx.redefineCheck(id)
	if isCondition(state.Type) {
		tx.noteStatus(state, model.Status(state.Status), "")
	}
	tx.proxies.noteCheck(state.ServiceID, state.Type, noteProblem)
	tx.aliases.noteCheck(state.ServiceID, id, model.Status(state.Status), state.IsAlias)
	return tx.Record(model.Event{
		Type: model.EventStatus, Node: tx.Self.Name, Service: state.ServiceName, ServiceID: state.ServiceID, Subject: id, Old: state.Status,
	})
}
