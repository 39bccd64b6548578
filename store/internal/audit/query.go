package audit

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/history"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

var changeEvents = []string{
	model.EventCreate, model.EventUpdate, model.EventDelete, model.EventDeleteTree,
	model.EventLock, model.EventUnlock, model.EventLogin, model.EventBootstrap,
}

// A Change is what one request did to one key, ACL object or config entry.
type Change struct {
	// Seq orders the changes of a datacenter.
	Seq int64
	// Index is the one that the request took. The changes of a transaction share it.
	Index uint64
	Time  time.Time
	Kind  string
	// Name is the accessor of a token, the ID of a binding rule, and the prefix of a deleted tree.
	Name string
	// Shortened means that Name is only the start of a long key.
	Shortened bool `json:",omitzero"`
	// ID is that of a policy or a role.
	ID    string `json:",omitzero"`
	Event string
	Cause string
	// Session is the start of the ID of a key's holder.
	Session string `json:",omitzero"`
	Detail  string `json:",omitzero"`
	// Version is that of a config entry.
	Version int64 `json:",omitzero"`
	history.Author
}

type changeRow struct {
	Seq, At, Version int64
	ChangeIndex      uint64
	Shortened        bool

	Kind, Name, ID, Event, Cause, Session, Detail string
	Accessor, Address, Node, Datacenter           string
}

// Changes asks for the datacenter's changes, newest first. Each field that is set narrows the answer.
type Changes struct {
	// Kind may also be "acl" or "config", for all kinds of those.
	Kind string `json:",omitzero"`
	// Name also matches an ID, and the deletion of a tree that a key of that name would be in.
	Name     string `json:",omitzero"`
	Prefix   string `json:",omitzero"`
	Event    string `json:",omitzero"`
	Accessor string `json:",omitzero"`
	Node     string `json:",omitzero"`
	// Since is the earliest time, in Unix milliseconds.
	Since int64 `json:",omitzero"`
	// Before is the Seq of the last change of the previous page.
	Before int64 `json:",omitzero"`
	// Limit is from 1 to [history.MaxHistoryLimit].
	Limit int
}

var _ = engine.DefineQuery[Changes]("changes")

func (Changes) Topics() []cache.Topic { return []cache.Topic{anyChange} }

func (q Changes) validate() error {
	if kinds := append([]string{model.KindKey, aclGroup, configGroup}, aclKinds...); q.Kind != "" &&
		!slices.Contains(kinds, q.Kind) && configentry.CheckKind(q.Kind) != nil {
		return model.Errorf(model.Invalid, "Invalid kind: %q is not that of a config entry, nor one of %s", q.Kind, strings.Join(kinds, ", "))
	}
	if q.Event != "" && !slices.Contains(changeEvents, q.Event) {
		return model.Errorf(model.Invalid, "Invalid event: %q is not one of %s", q.Event, strings.Join(changeEvents, ", "))
	}
	if q.Limit < 1 || q.Limit > history.MaxHistoryLimit {
		return model.Errorf(model.Invalid, "Invalid limit: it must be from 1 to %d", history.MaxHistoryLimit)
	}
	return nil
}

// authorize keeps a caller from learning by a filter what it may not see.
func (q Changes) authorize(p model.Permit) error {
	if q.Accessor == "" {
		return nil
	}
	return p.Require(model.ACLResource.Read(""))
}

func (q Changes) Read(tx *engine.ReadTx) (changes []Change, err error) {
	if err := cmp.Or(q.validate(), q.authorize(tx.Permit)); err != nil {
		return nil, err
	}
	index, err := sqlite.SelectValue[uint64](tx.Conn, `
		SELECT max(restored_index, coalesce((SELECT change_index FROM change_log ORDER BY seq DESC LIMIT 1), 0))
		FROM catalog_state WHERE only_row = 1`)
	if err != nil {
		return nil, err
	}
	tx.RaiseIndex(index)
	err = sqlite.ScanRows(tx.Conn, func(r *changeRow, length int) (bool, error) {
		c, visible := q.show(tx.Reader, r)
		if !visible {
			return true, nil
		}
		changes = append(changes, c)
		return len(changes) < q.Limit, tx.KeepRow(length)
	}, `
		SELECT * FROM change_log
		WHERE seq < ?1 AND at >= ?2
			AND (?3 IN ('', kind) OR ?3 IN ('acl', 'config') AND kind != 'key')
			AND (?4 IN ('', name, id) OR (event = 'delete-tree' OR shortened) AND name = substr(?4, 1, length(name)))
			AND (?5 = substr(name, 1, length(?5)) OR event = 'delete-tree' AND name = substr(?5, 1, length(name)))
			AND ?6 IN ('', event) AND (?7 = '' OR accessor = ?7 COLLATE NOCASE) AND (?8 = '' OR node = ?8 COLLATE NOCASE)
		ORDER BY seq DESC`,
		cmp.Or(q.Before, math.MaxInt64), q.Since, q.Kind, q.Name, q.Prefix, q.Event, q.Accessor, q.Node)
	return changes, err
}

// show returns what the caller may see of a row.
func (q Changes) show(tx *engine.Reader, r *changeRow) (c Change, visible bool) {
	if q.Kind != "" && q.Kind != r.Kind && q.Kind != groupOf(r.Kind) {
		return c, false
	}
	c = Change{
		Seq: r.Seq, Index: r.ChangeIndex, Time: time.UnixMilli(r.At).UTC(), Kind: r.Kind, Name: r.Name, Shortened: r.Shortened,
		ID: r.ID, Event: r.Event, Cause: r.Cause, Session: r.Session, Detail: r.Detail, Version: r.Version,
		Author: history.VisibleAuthor(tx.Permit, history.Author{Accessor: r.Accessor, Address: r.Address, Node: r.Node, Datacenter: r.Datacenter}),
	}
	if q.Node != "" && c.Node == "" {
		return c, false
	}
	switch groupOf(r.Kind) {
	case aclGroup:
		return c, tx.May(model.ACLResource.Read(""))
	case configGroup:
		return c, mesh.MayReadEntry(tx, r.Kind, r.Name)
	}
	// A check's ID often names its service. The row does not say whose session it was, so it takes the right to all.
	sessions := model.Right{Resource: model.SessionResource, Access: model.ReadAccess, Scope: model.EveryName}
	if strings.HasPrefix(c.Cause, model.LostCheckCause) && !tx.Permit.Allows(sessions) {
		c.Cause = model.LostCheckCause
	}
	return c, q.mayReadKey(tx, &c)
}

// mayReadKey asks for the right to read the key, and to list it unless the caller has named it.
// A row that stands for any key under a prefix takes the rights to all of them.
func (q Changes) mayReadKey(tx *engine.Reader, c *Change) bool {
	read := model.KeyResource.Read(c.Name)
	if c.Shortened || c.Event == model.EventDeleteTree {
		read.Scope = model.EveryName
	}
	if !c.Shortened && c.Event == model.EventDeleteTree && q.Name != "" && !tx.Permit.Allows(read) {
		c.Detail = "" // which counts keys that the caller may not read
		return tx.May(model.KeyResource.Read(q.Name))
	}
	return tx.May(read) && (q.Name != "" || tx.May(model.Right{Resource: model.KeyResource, Name: c.Name, Access: model.ListAccess}))
}
