package importing

import (
	"strings"

	"github.com/muster/muster/store/internal/acl"
	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
)

// A Kind is one of the kinds of object that are copied from another cluster: those below, or a kind of config entry.
type Kind string

// The kinds that are not config entries.
const (
	Policies     Kind = "policies"
	Roles        Kind = "roles"
	Tokens       Kind = "tokens"
	AuthMethods  Kind = "auth methods"
	BindingRules Kind = "binding rules"
	Queries      Kind = "prepared queries"
)

// A table is where the objects of a kind are.
type table struct {
	name, key string
	topics    []cache.Topic
	remove    func(tx *engine.Tx, id string) (engine.Done, error)
}

func tableOf(kind Kind) (t table, isTable bool) {
	switch kind {
	case Policies:
		return table{"acl_policies", "id", acl.Policies{}.Topics(),
			func(tx *engine.Tx, id string) (engine.Done, error) { return acl.DeletePolicy{ID: id}.Apply(tx) }}, true
	case Roles:
		return table{"acl_roles", "id", acl.Roles{}.Topics(),
			func(tx *engine.Tx, id string) (engine.Done, error) { return acl.DeleteRole{ID: id}.Apply(tx) }}, true
	case Tokens:
		return table{"acl_tokens", "accessor_id", acl.Tokens{}.Topics(),
			func(tx *engine.Tx, id string) (engine.Done, error) { return acl.DeleteToken{AccessorID: id}.Apply(tx) }}, true
	case AuthMethods:
		return table{"acl_auth_methods", "name", acl.AuthMethods{}.Topics(),
			func(tx *engine.Tx, id string) (engine.Done, error) { return acl.DeleteAuthMethod{Name: id}.Apply(tx) }}, true
	case BindingRules:
		return table{"acl_binding_rules", "id", acl.BindingRules{}.Topics(),
			func(tx *engine.Tx, id string) (engine.Done, error) { return acl.DeleteBindingRule{ID: id}.Apply(tx) }}, true
	case Queries:
		return table{"prepared_queries", "id", catalog.PreparedQueries{}.Topics(),
			func(tx *engine.Tx, id string) (engine.Done, error) {
				return catalog.DeletePreparedQuery{ID: id}.Apply(tx)
			}}, true
	}
	return table{}, false
}

// TableName names the table of a kind and its key. Both are empty for a kind of config entry.
func TableName(k Kind) (name, key string) {
	t, _ := tableOf(k)
	return t.name, t.key
}

// A Copy is another cluster's object with the indexes that it has there, so that a client can read it
// here and send it back with a check-and-set. With neither Object nor Entry, it stands for a deletion.
type Copy struct {
	Kind   Kind
	ID     string
	Object *Import
	Entry  *mesh.ConfigEntry

	CreateIndex, ModifyIndex uint64
}

// Store does not check an entry against the others. The catalog's index must be past the object's.
func (c Copy) Store(tx *engine.Tx) (err error) {
	t, isTable := tableOf(c.Kind)
	switch {
	case !isTable && c.Entry == nil:
		return mesh.DeleteUnchecked(tx, string(c.Kind), c.ID)
	case !isTable:
		entry := *c.Entry
		entry.CreateIndex, entry.ModifyIndex = c.CreateIndex, c.ModifyIndex
		return mesh.PutUnchecked(tx, entry)
	case c.Object == nil:
		_, err = t.remove(tx, c.ID)
		return err
	case c.Object.Policy != nil && strings.HasPrefix(c.ID, acl.ReservedIDPrefix):
		err = renameBuiltin(tx, c.Object.Policy)
	case c.Object.Intention != nil:
		err = model.Errorf(model.Invalid, "Intentions are followed as config entries")
	default:
		_, err = c.Object.Apply(tx)
	}
	if err != nil {
		return err
	}
	tx.Touch(t.topics...)
	return tx.Exec(`UPDATE `+t.name+` SET create_index = ?, modify_index = ? WHERE `+t.key+` = ?`, c.CreateIndex, c.ModifyIndex, c.ID)
}

// renameBuiltin keeps Muster's own rules for a built-in policy.
func renameBuiltin(tx *engine.Tx, p *acl.Policy) error {
	renamed, err := tx.Change(`UPDATE OR IGNORE acl_policies SET name = ?1 WHERE id = ?2 AND name COLLATE BINARY != ?1`, p.Name, p.ID)
	if renamed {
		tx.NoteChange(model.Change{Kind: model.KindPolicy, Name: p.Name, ID: p.ID, Event: model.EventUpdate})
	}
	return err
}
