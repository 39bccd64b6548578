package mesh

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// PutIntention writes the intention between two services, whether or not there is one. If the
// source has a LegacyID, it updates the intention with that ID instead, or creates it.
type PutIntention struct {
	Destination string
	Source      IntentionSource
	// Create says that the LegacyID is new, and that the two services must have no intention yet.
	Create bool `json:",omitzero"`
}

var _ = engine.DefineCommand[PutIntention]("intention-put/1", "request").
	Using(TrackedEntries, CheckedEntries).
	ValidatedBy(PutIntention.checkLimits, PutIntention.validate).
	AdmittedBy(PutIntention.admit)

// validate returns a domain error unless the intention is well-formed.
func (c PutIntention) validate() error {
	s := c.Source
	switch {
	case s.Name == "":
		return model.Errorf(model.Invalid, "SourceName must be set")
	case c.Destination == "":
		return model.Errorf(model.Invalid, "DestinationName must be set")
	case s.LegacyID != "" && uuid.Validate(s.LegacyID) != nil:
		return errIntentionID(s.LegacyID)
	case s.LegacyID != "" && len(s.Permissions) > 0:
		return model.Errorf(model.Invalid, "Permissions must not be set when using the legacy APIs")
	}
	if err := configentry.CheckMeta(s.LegacyMeta); err != nil {
		return model.Errorf(model.Invalid, "Invalid intention: %v", err)
	}
	s.LegacyMeta = nil
	document, err := model.ToJSON(ConfigEntry{Kind: configentry.KindIntentions, Name: c.Destination, Sources: []IntentionSource{s}})
	if err != nil {
		return err
	}
	if _, err := configentry.Parse([]byte(document)); err != nil {
		return refuseEntry("intention", err)
	}
	return nil
}

func (c PutIntention) checkLimits() error {
	return cmp.Or(model.CheckNameLength("SourceName", c.Source.Name), model.CheckNameLength("DestinationName", c.Destination))
}

// maxIntentionsLength bounds the intentions of one destination, which are read and written together.
const maxIntentionsLength = 4 << 20

func (c PutIntention) admit(a engine.Admission) error { return a.View(c.measure) }

// measure leaves out the intention that c replaces, so that one can always be made smaller.
func (c PutIntention) measure(tx *engine.Reader) error {
	length, err := sqlite.SelectValue[int](tx.Conn, `
		SELECT coalesce(sum(octet_length(source) + octet_length(details) + ?), 0)
		FROM intentions WHERE destination = ? AND source != ?`, sqlite.RowSize, c.Destination, c.Source.Name)
	if err != nil {
		return err
	}
	if length > maxIntentionsLength {
		return model.Errorf(model.TooLarge, "The intentions of %q take more than the limit of %d bytes", c.Destination, maxIntentionsLength)
	}
	return nil
}

func errIntentionID(id string) error {
	return model.Errorf(model.Invalid, "Intention ID %.50q is not a UUID", id)
}

func (c PutIntention) Authorize(rights *engine.Rights) error {
	return rights.Require(intentionRight(c.Destination, model.WriteAccess))
}

func (c PutIntention) Apply(tx *engine.Tx) (engine.Done, error) {
	return engine.Done{}, editSources(tx, c.Destination, func(e *ConfigEntry) error {
		switch {
		case c.Source.LegacyID == "":
			return c.upsert(e)
		case c.Create:
			e.Sources = append(e.Sources, c.Source)
			return nil
		}
		return c.update(e)
	})
}

func (c PutIntention) upsert(e *ConfigEntry) error {
	s := c.Source
	if len(s.LegacyMeta) > 0 {
		// What was read may be written back, and it showed the entry's meta.
		meta, err := entryMeta(string(e.Settings))
		if err != nil {
			return err
		}
		if !maps.Equal(meta, s.LegacyMeta) {
			return model.Errorf(model.Invalid, "Meta must not be specified: it belongs to the service-intentions entry")
		}
		s.LegacyMeta = nil
	}
	e.setSource(s)
	return nil
}

// setSource replaces the source of the same name, or adds it.
func (e *ConfigEntry) setSource(s IntentionSource) {
	if i := slices.IndexFunc(e.Sources, func(old IntentionSource) bool { return old.Name == s.Name }); i >= 0 {
		e.Sources[i] = s
	} else {
		e.Sources = append(e.Sources, s)
	}
}

// update looks only among the destination's sources, since that is what the caller may write.
func (c PutIntention) update(e *ConfigEntry) error {
	s := c.Source
	i := slices.IndexFunc(e.Sources, func(old IntentionSource) bool { return strings.EqualFold(old.LegacyID, s.LegacyID) })
	if i < 0 {
		return model.Errorf(model.Rejected, "Cannot modify non-existent intention: '%s' with destination %q", s.LegacyID, c.Destination)
	}
	s.LegacyID, s.LegacyCreateTime = e.Sources[i].LegacyID, e.Sources[i].LegacyCreateTime
	e.Sources[i] = s
	return nil
}

// DeleteIntention removes the intention with an ID, or else any between two services.
type DeleteIntention struct {
	ID          string `json:",omitzero"`
	Source      string `json:",omitzero"`
	Destination string `json:",omitzero"`
}

var _ = engine.DefineCommand[DeleteIntention]("intention-delete/1", "request").
	Using(TrackedEntries, CheckedEntries)

var destinationOfIntention = engine.DefineLookup("intention-destination", func(c *sqlite.Conn, l engine.Lookup) (*string, error) {
	return sqlite.SelectOne[string](c, `SELECT destination FROM intentions WHERE legacy_id = ?`, l.ID)
})

// byName turns an ID into the two names.
func (c DeleteIntention) byName(tx *engine.Reader) (DeleteIntention, error) {
	if c.ID == "" {
		return c, nil
	}
	found, err := sqlite.SelectOne[DeleteIntention](tx.Conn, `SELECT source, destination FROM intentions WHERE legacy_id = ?`, c.ID)
	if err != nil {
		return c, err
	}
	if found == nil {
		return c, c.errNotFound()
	}
	return *found, nil
}

func (c DeleteIntention) errNotFound() error {
	return model.Errorf(model.Rejected, "Cannot delete non-existent intention: '%.50s'", c.ID)
}

func (c DeleteIntention) Authorize(rights *engine.Rights) error {
	if c.ID == "" {
		return rights.Require(intentionRight(c.Destination, model.WriteAccess))
	}
	destination, err := rights.LookUp(engine.Lookup{Kind: destinationOfIntention, ID: c.ID})
	if err != nil {
		return err
	}
	if destination == nil {
		return c.errNotFound()
	}
	return rights.RequireUnnamed(intentionRight(*destination, model.WriteAccess), "the destination of this intention")
}

func (c DeleteIntention) Apply(tx *engine.Tx) (engine.Done, error) {
	c, err := c.byName(tx.Reader)
	if err != nil {
		return engine.Done{}, err
	}
	return engine.Done{}, editSources(tx, c.Destination, func(e *ConfigEntry) error {
		e.Sources = slices.DeleteFunc(e.Sources, func(s IntentionSource) bool { return s.Name == c.Source })
		return nil
	})
}

// ImportIntention replaces whichever intention has the same ID or the same two ends.
func ImportIntention(tx *engine.Tx, destination string, source IntentionSource) error {
	moved, err := sqlite.SelectOne[DeleteIntention](tx.Conn, `
		SELECT source, destination FROM intentions WHERE legacy_id = ? AND (source, destination) != (?, ?)`,
		source.LegacyID, source.Name, destination)
	if err != nil {
		return err
	}
	if moved != nil {
		if _, err := moved.Apply(tx); err != nil {
			return err
		}
	}
	return editSources(tx, destination, func(e *ConfigEntry) error {
		e.setSource(source)
		return nil
	})
}
