package acl

import (
	"slices"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Link points to a policy or a role. A request may give either field; the ID wins.
type Link struct{ ID, Name string }

// A linkTable ties tokens or roles to their policies or roles.
type linkTable struct{ name, targets, targetKind string }

var (
	tokenPolicies = linkTable{"acl_token_policies", "acl_policies", "policy"}
	tokenRoles    = linkTable{"acl_token_roles", "acl_roles", "role"}
	rolePolicies  = linkTable{"acl_role_policies", "acl_policies", "policy"}
)

// selectJSON is a subquery for the links of the owner in a column, as a JSON array.
func (t linkTable) selectJSON(owner string) string {
	return `(SELECT json_group_array(json_object('ID', t.id, 'Name', t.name) ORDER BY l.position)
		FROM ` + t.name + ` l JOIN ` + t.targets + ` t ON t.id = l.target WHERE l.owner = ` + owner + `)`
}

// targetIDs returns the IDs that links point to, each once.
func (t linkTable) targetIDs(tx *engine.Reader, links []Link) (ids []string, err error) {
	for _, link := range links {
		column, label, value := "id", "ID", link.ID
		if link.ID == "" {
			column, label, value = "name", "name", link.Name
		}
		id, err := sqlite.SelectOne[string](tx.Conn, `SELECT id FROM `+t.targets+` WHERE `+column+` = ?`, value)
		if err != nil {
			return nil, err
		}
		if id == nil {
			return nil, model.Errorf(model.Rejected, "No such ACL %s with %s %q", t.targetKind, label, value)
		}
		if !slices.Contains(ids, *id) {
			ids = append(ids, *id)
		}
	}
	return ids, nil
}

// set replaces an owner's links, and reports whether that changed them.
func (t linkTable) set(tx *engine.Tx, owner string, links []Link) (changed bool, err error) {
	ids, err := t.targetIDs(tx.Reader, links)
	if err != nil {
		return false, err
	}
	old, err := sqlite.SelectAll[string](tx.Conn, `SELECT target FROM `+t.name+` WHERE owner = ? ORDER BY position`, owner)
	if err != nil || slices.Equal(old, ids) {
		return false, err
	}
	if err := tx.Exec(`DELETE FROM `+t.name+` WHERE owner = ?`, owner); err != nil {
		return false, err
	}
	for position, id := range ids {
		if err := tx.Exec(`INSERT INTO `+t.name+` (owner, target, position) VALUES (?, ?, ?)`, owner, id, position); err != nil {
			return false, err
		}
	}
	return true, nil
}
