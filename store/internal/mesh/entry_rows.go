package mesh

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/meshindex"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

type entryRow struct {
	Kind, Name, Settings     string
	CreateIndex, ModifyIndex uint64
}

func entryOf(tx *engine.Reader, r *entryRow) (e ConfigEntry, err error) {
	e = ConfigEntry{Kind: r.Kind, Name: r.Name, Settings: jsontext.Value(r.Settings), CreateIndex: r.CreateIndex, ModifyIndex: r.ModifyIndex}
	if r.Kind == configentry.KindIntentions {
		e.Sources, err = sqlite.SelectAs(tx.Conn, (*intentionRow).source, `
			SELECT source, action, precedence, legacy_id, details FROM intentions
			WHERE destination = ? ORDER BY precedence DESC, position`, r.Name)
	}
	return e, err
}

// entryIn returns what converts a row, which for intentions takes a read of their own.
func entryIn(tx *engine.Reader) func(*entryRow) (ConfigEntry, error) {
	return func(r *entryRow) (ConfigEntry, error) { return entryOf(tx, r) }
}

func getEntry(tx *engine.Reader, kind, name string) (*ConfigEntry, error) {
	return sqlite.SelectOneAs(tx.Conn, entryIn(tx), `SELECT * FROM config_entries WHERE kind = ? AND name = ?`, kind, name)
}

// putEntry writes e over old, which may be nil, unless they say the same.
func putEntry(tx *engine.Tx, e ConfigEntry, old *ConfigEntry) error {
	rankSources(&e)
	if old != nil {
		e.CreateIndex, e.ModifyIndex = old.CreateIndex, old.ModifyIndex
		if same, err := sameJSON(e, old); err != nil || same {
			return err
		}
	}
	if err := checkChange(tx, entryKey{e.Kind, e.Name}, &e); err != nil {
		return err
	}
	if err := touchEntry(tx, e.Kind, e.Name); err != nil {
		return err
	}
	return meshindex.ChangeEntry(tx, e.Kind, e.Name, func() error { return storeEntry(tx, &e) })
}

func storeEntry(tx *engine.Tx, e *ConfigEntry) error {
	return versioned(tx, e.Kind, e.Name, func() error { return writeEntryRows(tx, e) })
}

func writeEntryRows(tx *engine.Tx, e *ConfigEntry) error {
	err := tx.Exec(`
		INSERT INTO config_entries (kind, name, settings, create_index, modify_index) VALUES (?1, ?2, ?3, ?4, ?4)
		ON CONFLICT DO UPDATE SET settings = ?3, modify_index = ?4`, e.Kind, e.Name, cmp.Or(string(e.Settings), "{}"), tx.NextIndex())
	if err != nil || e.Kind != configentry.KindIntentions {
		return err
	}
	return putSources(tx, e.Name, e.Sources)
}

func sameJSON(a, b any) (bool, error) {
	first, err := model.ToJSON(a)
	if err != nil {
		return false, err
	}
	second, err := model.ToJSON(b)
	return first == second, err
}

func deleteEntry(tx *engine.Tx, kind, name string) error {
	if err := checkChange(tx, entryKey{kind, name}, nil); err != nil {
		return err
	}
	return DeleteUnchecked(tx, kind, name)
}
