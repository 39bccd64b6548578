package mesh

import (
	"database/sql"
	"slices"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// selectIntentions starts a query for intentionRows.
const selectIntentions = `
	SELECT destination, source, action, precedence, legacy_id, details, settings, create_index, modify_index
	FROM intentions i JOIN config_entries e ON e.kind = i.kind AND e.name = i.destination `

type intentionRow struct {
	Destination, Source, Action, Details, Settings string

	Precedence               int
	LegacyID                 sql.Null[string]
	CreateIndex, ModifyIndex uint64
}

func (r *intentionRow) source() (s IntentionSource, err error) {
	if err := model.FromJSON(r.Details, &s); err != nil {
		return IntentionSource{}, err
	}
	s.Name, s.Action, s.Precedence, s.LegacyID = r.Source, IntentionAction(r.Action), r.Precedence, r.LegacyID.V
	return s, nil
}

func entryMeta(settings string) (map[string]string, error) {
	var e struct{ Meta map[string]string }
	err := model.FromJSON(settings, &e)
	return e.Meta, err
}

func putSources(tx *engine.Tx, destination string, sources []IntentionSource) error {
	if err := tx.Exec(`DELETE FROM intentions WHERE destination = ?`, destination); err != nil {
		return err
	}
	for i, s := range sources {
		rest := s
		rest.Name, rest.Action, rest.Precedence, rest.LegacyID = "", "", 0, ""
		details, err := model.ToJSON(rest)
		if err != nil {
			return err
		}
		added, err := tx.Change(`
			INSERT INTO intentions (destination, source, action, precedence, legacy_id, details, position)
			VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
			destination, s.Name, string(s.Action), s.Precedence, sqlite.OrNull(s.LegacyID), details, i+1)
		if err != nil {
			return err
		}
		if !added {
			return model.Errorf(model.Rejected, "duplicate intention found: %s => %s", s.Name, destination)
		}
	}
	return nil
}

// editSources changes the list of a destination's entry. The entry comes and goes with its sources.
func editSources(tx *engine.Tx, destination string, edit func(*ConfigEntry) error) error {
	old, err := getEntry(tx.Reader, configentry.KindIntentions, destination)
	if err != nil {
		return err
	}
	e := ConfigEntry{Kind: configentry.KindIntentions, Name: destination}
	if old != nil {
		e.Settings, e.Sources = old.Settings, slices.Clone(old.Sources)
	}
	if err := edit(&e); err != nil {
		return err
	}
	if len(e.Sources) == 0 {
		return deleteEntry(tx, configentry.KindIntentions, destination)
	}
	return putEntry(tx, e, old)
}
