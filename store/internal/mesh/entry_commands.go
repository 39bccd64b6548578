package mesh

import (
	"github.com/go-json-experiment/json"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// PutConfigEntry writes an entry from [ParseConfigEntry]. The result is false if the CAS failed.
type PutConfigEntry struct {
	Entry ConfigEntry
	// CAS, if set, is the ModifyIndex that the entry must have, or 0 if it must not exist.
	CAS *uint64 `json:",omitzero"`
}

var _ = engine.DefineCommand[PutConfigEntry]("config-put/1", "request").
	Using(TrackedEntries, CheckedEntries, GatewayEntries).
	Needing(func(c PutConfigEntry) engine.Feature { return featureOfKind(c.Entry.Kind) }).
	ValidatedBy(PutConfigEntry.checkLimits, PutConfigEntry.validate)

func (c PutConfigEntry) checkLimits() error {
	return model.CheckNameLength("The entry's Name", c.Entry.Name)
}

// validate returns a domain error unless the entry is well-formed.
func (c PutConfigEntry) validate() error { return checkEntry(c.Entry) }

func (c PutConfigEntry) Authorize(rights *engine.Rights) error {
	var extended struct{ EnvoyExtensions []struct{} }
	if json.Unmarshal(c.Entry.Settings, &extended) == nil && len(extended.EnvoyExtensions) > 0 {
		// An extension runs code in the proxies of other services.
		if err := rights.Require(model.MeshResource.Write("")); err != nil {
			return err
		}
	}
	if err := requireEntryWrite(rights, c.Entry.Kind, c.Entry.Name); err != nil {
		return err
	}
	// A chain shows the entries of the services that it leads to, and holds them to its rules.
	decoded, _ := configentry.Decode(c.Entry.Kind, c.Entry.Name, c.Entry.Settings) // a malformed one is refused as invalid
	for _, service := range configentry.LeadsTo(decoded) {
		if err := rights.Require(model.ServiceResource.Read(service)); err != nil {
			return err
		}
	}
	return nil
}

func (c PutConfigEntry) Apply(tx *engine.Tx) (bool, error) {
	old, err := getEntry(tx.Reader, c.Entry.Kind, c.Entry.Name)
	if err != nil || !old.at(c.CAS) {
		return false, err
	}
	return true, putEntry(tx, c.Entry, old)
}

// at reports whether e, which may be nil, meets the condition of a CAS.
func (e *ConfigEntry) at(index *uint64) bool {
	return index == nil || e == nil && *index == 0 || e != nil && e.ModifyIndex == *index
}

// DeleteConfigEntry removes an entry, if it exists. The result is false if the CAS failed.
type DeleteConfigEntry struct {
	Kind, Name string
	// CAS, if set, is the ModifyIndex that the entry must have.
	CAS *uint64 `json:",omitzero"`
}

var _ = engine.DefineCommand[DeleteConfigEntry]("config-delete/1", "request").
	Using(TrackedEntries, CheckedEntries, GatewayEntries).
	Needing(func(c DeleteConfigEntry) engine.Feature { return featureOfKind(c.Kind) }).
	ValidatedBy(DeleteConfigEntry.validate)

// validate returns a domain error unless the kind is known.
func (c DeleteConfigEntry) validate() error { return checkEntryKind(c.Kind) }

func (c DeleteConfigEntry) Authorize(rights *engine.Rights) error {
	return requireEntryWrite(rights, c.Kind, c.Name)
}

func (c DeleteConfigEntry) Apply(tx *engine.Tx) (bool, error) {
	old, err := getEntry(tx.Reader, c.Kind, c.Name)
	if err != nil {
		return false, err
	}
	if c.CAS != nil && (old == nil || !old.at(c.CAS)) {
		return false, nil
	}
	return true, deleteEntry(tx, c.Kind, c.Name)
}
