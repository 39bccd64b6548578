package mesh

import (
	"cmp"
	"slices"

	"github.com/muster/muster/store/internal/chain"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// An EntryFault is a stored config entry that would be refused today.
type EntryFault struct {
	Kind, Name, Cause string
	// Services are those whose chains, intentions or listeners it breaks. There are none if the
	// entry is at fault on its own.
	Services []string
}

// FindEntryFaults checks every entry against the others, and then on its own.
func FindEntryFaults(db *sqlite.Conn) ([]EntryFault, error) {
	between, err := faultsBetweenEntries(db)
	if err != nil {
		return nil, err
	}
	within, err := faultsWithinEntries(db)
	return append(between, within...), err
}

// faultsBetweenEntries gives the first cause for each entry, however many chains lead to it.
func faultsBetweenEntries(db *sqlite.Conn) (faults []EntryFault, err error) {
	s, err := wholeScope(db)
	if err != nil {
		return nil, err
	}
	entries, places := newEntrySet(db), map[entryKey]int{}
	checker := chain.NewChecker(entries.get)
	for r := range s.rules(entries.get) {
		f := r(checker)
		if f == nil {
			continue
		}
		i, listed := places[entryKey{f.Kind, f.Name}]
		if !listed {
			i, faults = len(faults), append(faults, EntryFault{Kind: f.Kind, Name: f.Name, Cause: f.Error()})
			places[entryKey{f.Kind, f.Name}] = i
		}
		faults[i].Services = append(faults[i].Services, f.Service)
	}
	for i := range faults {
		faults[i].Services = slices.Compact(slices.Sorted(slices.Values(faults[i].Services)))
	}
	return faults, entries.err
}

func faultsWithinEntries(db *sqlite.Conn) (faults []EntryFault, err error) {
	keys, err := sqlite.SelectAll[entryKey](db, `SELECT kind, name FROM config_entries ORDER BY kind, name`)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		e, err := getEntry(&engine.Reader{Conn: db}, key.Kind, key.Name)
		if err != nil {
			return nil, err
		}
		if e == nil { // deleted meanwhile
			continue
		}
		if refused := e.recheck(); refused != nil {
			faults = append(faults, EntryFault{Kind: key.Kind, Name: key.Name, Cause: refused.Error()})
		}
	}
	return faults, nil
}

// recheck returns why a stored entry could not be written today.
func (e *ConfigEntry) recheck() error {
	if e.Kind == configentry.KindIntentions {
		// They can be written one by one, and so be more than an entry has room for.
		for _, s := range e.Sources {
			if err := (PutIntention{Destination: e.Name, Source: s}).validate(); err != nil {
				return err
			}
		}
		return nil
	}
	document, err := model.ToJSON(e)
	_, refused := parseEntry([]byte(document))
	return cmp.Or(err, refused)
}
