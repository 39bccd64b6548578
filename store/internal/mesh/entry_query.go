package mesh

import (
	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// ConfigEntries asks for the entries of a kind, by name. With a Name, it asks for that one alone.
type ConfigEntries struct {
	Kind string
	Name string `json:",omitzero"`
}

var _ = engine.DefineQuery[ConfigEntries]("config-entries")

func (q ConfigEntries) Topics() []cache.Topic {
	if q.Name != "" {
		return []cache.Topic{entryTopic(q.Kind, q.Name)}
	}
	return []cache.Topic{writesOfKind.Named(q.Kind)}
}

func (q ConfigEntries) Read(tx *engine.ReadTx) ([]ConfigEntry, error) {
	if err := checkEntryKind(q.Kind); err != nil {
		return nil, err
	}
	if q.Name != "" {
		if right, needed := entryRight(q.Kind, q.Name, model.ReadAccess); needed && !tx.Permit.Allows(right) {
			return nil, tx.Permit.Require(right)
		}
		if err := dependOnEntry(tx.Reader, q.Kind, q.Name); err != nil {
			return nil, err
		}
		return sqlite.SelectAs(tx.Conn, entryIn(tx.Reader), `SELECT * FROM config_entries WHERE kind = ? AND name = ?`, q.Kind, q.Name)
	}
	visible := func(r *entryRow) bool { return MayReadEntry(tx.Reader, r.Kind, r.Name) }
	return sqlite.SelectVisibleAs(tx.Conn, visible, entryIn(tx.Reader), `SELECT * FROM config_entries WHERE kind = ? ORDER BY name`, q.Kind)
}
