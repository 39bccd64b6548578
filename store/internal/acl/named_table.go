package acl

import (
	"strings"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A namedTable holds policies or roles.
type namedTable struct {
	name, kind string
	topic      cache.Topic
	changes    *cache.Kind
}

var (
	policyTable = namedTable{"acl_policies", "Policy", anyPolicy, PolicyChanges}
	roleTable   = namedTable{"acl_roles", "Role", anyRole, RoleChanges}
)

// claim checks that a row can be created or else updated, and that no other has its name.
func (t namedTable) claim(tx *engine.Reader, id, name string, create bool) error {
	found, err := sqlite.SelectValue[struct{ Present, Taken bool }](tx.Conn, `
		SELECT EXISTS (SELECT 1 FROM `+t.name+` WHERE id = ?1) AS present,
			EXISTS (SELECT 1 FROM `+t.name+` WHERE name = ?2 AND id != ?1) AS taken`, id, name)
	switch {
	case err != nil:
		return err
	case found.Taken:
		return model.Errorf(model.Rejected, "Invalid %[1]s: A %[1]s with Name %[2]q already exists", t.kind, name)
	case found.Present && create:
		return model.Errorf(model.Rejected, "Invalid %s: ID is already in use", t.kind)
	case !found.Present && !create:
		return model.Errorf(model.Rejected, "cannot find %s %s", strings.ToLower(t.kind), id)
	}
	return nil
}

// changed notes a change to a row. No token can depend on one that is new.
func (t namedTable) changed(tx *engine.Tx, id, name, event string) {
	tx.Touch(t.topic, t.changes.Of(id))
	tx.NoteChange(model.Change{Kind: strings.ToLower(t.kind), Name: name, ID: strings.ToLower(id), Event: event})
	if event != model.EventCreate {
		tx.Wake(AllGrants)
	}
}

// delete removes a row, and with it every link to it.
func (t namedTable) delete(tx *engine.Tx, id string) error {
	name, err := sqlite.SelectOne[string](tx.Conn, `DELETE FROM `+t.name+` WHERE id = ? RETURNING name`, id)
	if err != nil {
		return err
	}
	if name == nil {
		return errAbsent(strings.ToLower(t.kind), id)
	}
	t.changed(tx, id, *name, model.EventDelete)
	return nil
}
