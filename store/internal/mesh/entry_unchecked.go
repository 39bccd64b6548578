package mesh

import (
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/meshindex"
	"github.com/muster/muster/store/internal/sqlite"
)

// These are for entries that Consul or the primary datacenter has checked against each other, and that arrive here in any order.

// PutUnchecked stores an entry with the indexes that it has.
func PutUnchecked(tx *engine.Tx, e ConfigEntry) error {
	rankSources(&e)
	if err := touchEntry(tx, e.Kind, e.Name); err != nil {
		return err
	}
	if err := meshindex.ChangeEntry(tx, e.Kind, e.Name, func() error { return storeEntry(tx, &e) }); err != nil {
		return err
	}
	return tx.Exec(`UPDATE config_entries SET create_index = ?, modify_index = ? WHERE kind = ? AND name = ?`, e.CreateIndex, e.ModifyIndex, e.Kind, e.Name)
}

// EntryNamed returns nil if there is none.
func EntryNamed(tx *engine.Reader, kind, name string) (*ConfigEntry, error) {
	return getEntry(tx, kind, name)
}

// FreeIntentionIDs takes the IDs of e's intentions from those of other entries.
func FreeIntentionIDs(tx *engine.Tx, e *ConfigEntry) error {
	for _, s := range e.Sources {
		holder, err := sqlite.SelectOne[string](tx.Conn, `SELECT destination FROM intentions WHERE legacy_id = ? AND destination != ?`, s.LegacyID, e.Name)
		if err != nil {
			return err
		}
		if holder == nil {
			continue
		}
		if err := touchEntry(tx, configentry.KindIntentions, *holder); err != nil {
			return err
		}
		if err := tx.Exec(`UPDATE intentions SET legacy_id = NULL WHERE legacy_id = ?`, s.LegacyID); err != nil {
			return err
		}
	}
	return nil
}

// DeleteUnchecked deletes an entry, if it exists.
func DeleteUnchecked(tx *engine.Tx, kind, name string) error {
	return meshindex.ChangeEntry(tx, kind, name, func() error {
		return versioned(tx, kind, name, func() error {
			deleted, err := tx.Change(`DELETE FROM config_entries WHERE kind = ? AND name = ?`, kind, name)
			if err != nil || !deleted {
				return err
			}
			return touchEntry(tx, kind, name)
		})
	})
}
