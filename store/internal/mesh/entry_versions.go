package mesh

import (
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/history"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// Every replica goes by these, so they change only with the engine's tag for attributed commands.
const (
	// keptVersions is how many versions one entry keeps.
	keptVersions = 10
	// versionsBudget bounds the bytes of all versions, each of which counts as versionOverhead more than its JSON.
	versionsBudget, versionOverhead = 32 << 20, 4 << 10
	// An entry's versions past versionsShare bytes are the first to go, but for the sparedVersions newest.
	versionsShare, sparedVersions = 256 << 10, 2
	// The budget is enforced with every so many versions, and with each that is large.
	pruneVersionsEvery, largeVersion = 64, 32 << 10
)

var anyVersion = engine.UnindexedKind("entry versions").Named("")

// versioned runs what writes or deletes an entry, and keeps the outcome as a version if that differs.
func versioned(tx *engine.Tx, kind, name string, change func() error) error {
	if tx.Attribution() == nil {
		return change()
	}
	before, err := currentVersion(tx.Reader, kind, name)
	if err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	after, err := currentVersion(tx.Reader, kind, name)
	if err != nil || after.text == before.text {
		return err
	}
	number, err := keepVersion(tx, entryKey{kind, name}, before, after)
	if err != nil {
		return err
	}
	event := model.WriteEvent(before.text == "")
	if after.text == "" {
		event = model.EventDelete
	}
	detail, err := changedSources(before.sources, after.sources)
	tx.NoteChange(model.Change{Kind: kind, Name: name, Event: event, Version: number, Detail: detail})
	return err
}

// An entryState is an entry as a version has it. It is zero if there is no entry.
type entryState struct {
	text    string
	index   uint64
	sources []IntentionSource
}

func currentVersion(tx *engine.Reader, kind, name string) (entryState, error) {
	e, err := getEntry(tx, kind, name)
	if err != nil || e == nil {
		return entryState{}, err
	}
	text, err := model.ToJSON(struct {
		Kind, Name string
		Sources    []IntentionSource `json:",omitempty"`
		Settings   jsontext.Value    `json:",embed"`
	}{e.Kind, e.Name, e.Sources, e.Settings})
	return entryState{text, e.ModifyIndex, e.Sources}, err
}

// keepVersion stores after, and before too if it was written while nothing was recorded.
func keepVersion(tx *engine.Tx, key entryKey, before, after entryState) (number int64, err error) {
	latest, err := sqlite.SelectValue[versionRow](tx.Conn,
		`SELECT version, entry FROM entry_versions WHERE kind = ? AND name = ? ORDER BY version DESC LIMIT 1`, key.Kind, key.Name)
	if err != nil {
		return 0, err
	}
	number = latest.Version + 1
	if before.text != "" && before.text != latest.Entry {
		if err := insertVersion(tx, key, number, before, &engine.Attribution{}); err != nil {
			return 0, err
		}
		number++
	}
	after.index = tx.NextIndex()
	if err := insertVersion(tx, key, number, after, tx.Attribution()); err != nil {
		return 0, err
	}
	return number, tx.Exec(`DELETE FROM entry_versions WHERE kind = ? AND name = ? AND version <= ?`, key.Kind, key.Name, number-keptVersions)
}

func insertVersion(tx *engine.Tx, key entryKey, number int64, s entryState, by *engine.Attribution) error {
	tx.Wake(anyVersion)
	seq, err := tx.Insert(`INSERT INTO entry_versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		key.Kind, key.Name, number, s.index, by.At, by.Accessor, by.Address, by.Node, by.Datacenter, s.text)
	if err != nil || seq%pruneVersionsEvery != 0 && len(s.text) < largeVersion {
		return err
	}
	// The sums are dear, and most clusters never come near the budget.
	total, err := sqlite.SelectValue[int64](tx.Conn, `SELECT sum(octet_length(entry) + ?) FROM entry_versions`, versionOverhead)
	if err != nil || total <= versionsBudget {
		return err
	}
	return tx.Exec(`
		WITH sized AS MATERIALIZED (SELECT seq, kind, name, octet_length(entry) + ? AS size FROM entry_versions),
		ranked AS (
			SELECT seq, size, sum(size) OVER newer > ? AND row_number() OVER newer > ? AS excess FROM sized
			WINDOW newer AS (PARTITION BY kind, name ORDER BY seq DESC)),
		summed AS (SELECT seq, sum(size) OVER (ORDER BY excess, seq DESC) AS total FROM ranked)
		DELETE FROM entry_versions WHERE seq IN (SELECT seq FROM summed WHERE total > ?)`,
		versionOverhead, versionsShare, sparedVersions, versionsBudget)
}

// changedSources names the intentions that differ, each with what has become of it.
func changedSources(before, after []IntentionSource) (string, error) {
	old := map[string]IntentionSource{}
	for _, s := range before {
		old[s.Name] = s
	}
	var changed []string
	for _, s := range after {
		same, err := sameJSON(s, old[s.Name])
		if err != nil {
			return "", err
		}
		delete(old, s.Name)
		if same {
			continue
		}
		action := string(s.Action)
		if action == "" {
			action = "permissions"
		}
		changed = append(changed, s.Name+": "+action)
	}
	for name := range old {
		changed = append(changed, name+": removed")
	}
	slices.Sort(changed)
	return strings.Join(changed, ", "), nil
}

// An EntryVersion is a config entry as one request left it.
type EntryVersion struct {
	Version int64
	Index   uint64
	// Time is zero for a version that was written while nothing was recorded.
	Time    time.Time `json:",omitzero"`
	Deleted bool      `json:",omitzero"`
	// Entry is what [ParseConfigEntry] takes, unless the entry was deleted.
	Entry jsontext.Value `json:",omitzero"`
	history.Author
}

type versionRow struct {
	Version, At int64
	ChangeIndex uint64

	Accessor, Address, Node, Datacenter, Entry string
}

// EntryVersions asks for the versions that are kept of one config entry, newest first.
type EntryVersions struct{ Kind, Name string }

var _ = engine.DefineQuery[EntryVersions]("entry-versions")

func (EntryVersions) Topics() []cache.Topic { return []cache.Topic{anyVersion} }

func (q EntryVersions) Read(tx *engine.ReadTx) ([]EntryVersion, error) {
	if err := checkEntryKind(q.Kind); err != nil {
		return nil, err
	}
	right, needed := entryRight(q.Kind, q.Name, model.ReadAccess)
	if !needed {
		// Anyone may read the entry as it is, but not what was taken out of it, such as the key of a tracing service.
		right = model.MeshResource.Read("")
	}
	if err := tx.Permit.Require(right); err != nil {
		return nil, err
	}
	index, err := sqlite.SelectValue[uint64](tx.Conn, `
		SELECT max(restored_index, coalesce((SELECT change_index FROM entry_versions ORDER BY seq DESC LIMIT 1), 0))
		FROM catalog_state WHERE only_row = 1`)
	if err != nil {
		return nil, err
	}
	tx.RaiseIndex(index)
	return sqlite.SelectAs(tx.Conn, func(r *versionRow) (EntryVersion, error) {
		author := history.Author{Accessor: r.Accessor, Address: r.Address, Node: r.Node, Datacenter: r.Datacenter}
		v := EntryVersion{
			Version: r.Version, Index: r.ChangeIndex, Time: model.FromMillis(r.At), Deleted: r.Entry == "",
			Author: history.VisibleAuthor(tx.Permit, author),
		}
		if !v.Deleted {
			v.Entry = jsontext.Value(r.Entry)
		}
		return v, nil
	}, `
		SELECT version, at, change_index, accessor, address, node, datacenter, entry FROM entry_versions
		WHERE kind = ? AND name = ? ORDER BY version DESC`, q.Kind, q.Name)
}
