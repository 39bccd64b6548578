package bridge

import (
	"cmp"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/importing"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Version tells whether an object has changed. Its index is Consul's.
type Version struct {
	ModifyIndex uint64
	// Sources counts an entry's intentions. Before Consul 1.9, no index moved when one was deleted.
	Sources int
}

// Versions asks a server's own database for the version of each object of a kind, by its ID or name.
type Versions struct{ Kind importing.Kind }

var _ = engine.DefineQuery[Versions]("")

func (Versions) Topics() []cache.Topic { return nil }

func (q Versions) Read(tx *engine.ReadTx) (map[string]Version, error) {
	query, args := `
		SELECT name AS id, modify_index, (SELECT count(*) FROM intentions i WHERE i.kind = e.kind AND destination = e.name) AS sources
		FROM config_entries e WHERE kind = ?`, []any{string(q.Kind)}
	if table, key := importing.TableName(q.Kind); table != "" {
		query, args = `SELECT `+key+` AS id, modify_index, 0 AS sources FROM `+table, nil
	}
	type row struct {
		ID string
		Version
	}
	versions := map[string]Version{}
	err := sqlite.SelectEach(tx.Conn, func(r *row) bool {
		versions[r.ID] = r.Version
		return true
	}, query, args...)
	return versions, err
}

// Follow stores one of Consul's objects with the indexes that it has there, so that a client can read
// one here and send it back with a check-and-set. With neither Object nor Entry, it deletes the object.
type Follow struct {
	serverOnly
	Kind   importing.Kind
	ID     string
	Object *importing.Import `json:",omitzero"`
	Entry  *mesh.ConfigEntry `json:",omitzero"`

	CreateIndex, ModifyIndex uint64 `json:",omitzero"`
}

var _ = engine.DefineCommand[Follow]("bridge-follow/1", "bridge").
	Using(mesh.TrackedEntries)

func (c Follow) Apply(tx *engine.Tx) (engine.Done, error) {
	if err := cmp.Or(requireState(tx, Running), tx.RaiseIndex(c.ModifyIndex)); err != nil {
		return engine.Done{}, err
	}
	return engine.Done{}, c.Store(tx)
}

// Store is Apply without regard to the state of the bridge. The catalog's index must be past the object's.
func (c Follow) Store(tx *engine.Tx) error {
	return importing.Copy{Kind: c.Kind, ID: c.ID, Object: c.Object, Entry: c.Entry, CreateIndex: c.CreateIndex, ModifyIndex: c.ModifyIndex}.Store(tx)
}
