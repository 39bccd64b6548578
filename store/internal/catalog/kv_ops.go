package catalog

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Verb says what an operation does. The names are those of Consul's transactions.
type Verb string

// The verbs. Nodes, services and checks take only Get, Set, CAS, Delete and DeleteCAS.
const (
	VerbSet            Verb = "set"
	VerbCAS            Verb = "cas"
	VerbDelete         Verb = "delete"
	VerbDeleteCAS      Verb = "delete-cas"
	VerbDeleteTree     Verb = "delete-tree"
	VerbLock           Verb = "lock"
	VerbUnlock         Verb = "unlock"
	VerbGet            Verb = "get"
	VerbGetOrEmpty     Verb = "get-or-empty"
	VerbGetTree        Verb = "get-tree"
	VerbCheckIndex     Verb = "check-index"
	VerbCheckSession   Verb = "check-session"
	VerbCheckNotExists Verb = "check-not-exists"
)

func (v Verb) reads() bool {
	return strings.HasPrefix(string(v), "get") || strings.HasPrefix(string(v), "check-")
}

// maxKeyLength bounds a key, in bytes.
const maxKeyLength = 16 << 10

// A KVOp is one operation on the key-value store. As a command, its result is false if its
// condition does not hold.
type KVOp struct {
	Verb    Verb
	Key     string
	Value   []byte         `json:",omitempty"`
	Flags   uint64         `json:",omitzero"`
	Index   uint64         `json:",omitzero"`
	Session string         `json:",omitzero"`
	TTL     model.Duration `json:",omitzero"`
}

var _ = engine.DefineCommand[KVOp]("kv/1", "API request").
	ValidatedBy(KVOp.validate).
	ContendedBy(KVOp.lockKey, KVOp.isLockedOut)

// An unmetError is a condition that does not hold. It fails a transaction, but a lone
// operation just answers false.
type unmetError struct{ error }

func (e unmetError) Unwrap() error { return e.error }

func unmet(format string, args ...any) error {
	return unmetError{model.Errorf(model.Conflict, format, args...)}
}

// validate checks what can be told without the database.
func (op KVOp) validate() error {
	switch {
	case op.Key == "" && op.Verb != VerbDeleteTree && op.Verb != VerbGetTree:
		return model.Errorf(model.Invalid, "Missing key name")
	case len(op.Key) > maxKeyLength:
		return model.Errorf(model.TooLarge, "Key is too large (%d > %d bytes)", len(op.Key), maxKeyLength)
	case !utf8.ValidString(op.Key):
		return model.Errorf(model.Invalid, "Key %q is not valid UTF-8", op.Key)
	case op.TTL < 0:
		return model.Errorf(model.Invalid, "TTL %s is negative", op.TTL)
	}
	return nil
}

func (op KVOp) Authorize(rights *engine.Rights) error {
	switch {
	case op.Verb == VerbDeleteTree:
		return rights.Require(model.KeyResource.Write(op.Key).Over(model.EveryName))
	case op.Verb == VerbGetTree:
		return nil // its results are filtered
	case op.Verb.reads():
		return rights.Require(model.KeyResource.Read(op.Key))
	}
	return rights.Require(model.KeyResource.Write(op.Key))
}

func (op KVOp) Apply(tx *engine.Tx) (bool, error) {
	_, err := op.write(tx)
	if _, ok := errors.AsType[unmetError](err); ok {
		return false, nil
	}
	return err == nil, err
}

// write performs an operation that changes something, and returns the entry that it stored.
func (op *KVOp) write(tx *engine.Tx) (*KVEntry, error) {
	switch op.Verb {
	case VerbDelete:
		return nil, deleteKey(tx, op.Key)
	case VerbDeleteTree:
		return nil, deleteKeys(tx, op.Key, model.PrefixEnd(op.Key))
	}
	old, err := getKey(tx.Reader, op.Key)
	if err != nil {
		return nil, err
	}
	var e KVEntry
	if old != nil {
		e = *old
	}
	e.Key, e.Value, e.Flags, e.TTL = op.Key, op.Value, op.Flags, op.TTL

	switch op.Verb {
	case VerbSet:
	case VerbCAS:
		if e.ModifyIndex != op.Index {
			return nil, unmet("failed to set key %q, index is stale", op.Key)
		}
	case VerbDeleteCAS:
		if old != nil && old.ModifyIndex != op.Index {
			return nil, unmet("failed to delete key %q, index is stale", op.Key)
		}
		return nil, deleteKey(tx, op.Key)
	case VerbLock:
		if err := acquireLock(tx, &e, op.Session); err != nil {
			return nil, err
		}
	case VerbUnlock:
		if err := releaseLock(tx, &e, op.Session); err != nil {
			return nil, err
		}
	default:
		return nil, model.Errorf(model.Invalid, "unknown KV verb %q", op.Verb)
	}
	return &e, putKey(tx, &e, old)
}

var errMissingSession = model.Errorf(model.Rejected, "missing session")

func (op KVOp) lockKey() string {
	if op.Verb != VerbLock {
		return ""
	}
	return op.Key
}

// isLockedOut reports whether another session holds the key, and the caller's is valid. That is asked
// second: a session never comes back, so one that is valid then was so when the key was read.
func (op KVOp) isLockedOut(a engine.Admission) (bool, error) {
	e, err := engine.Ask(a, GetKey{Key: op.Key})
	if err != nil || e == nil || e.Session == "" || op.Session == "" || strings.EqualFold(e.Session, op.Session) {
		return false, err
	}
	sessions, err := engine.Ask(a, Sessions{ID: op.Session})
	return len(sessions) > 0, err
}

func acquireLock(tx *engine.Tx, e *KVEntry, session string) error {
	if session == "" {
		return errMissingSession
	}
	state, err := sqlite.SelectOne[struct {
		ID      string
		Delayed bool
	}](tx.Conn, `SELECT id, EXISTS (SELECT 1 FROM lock_delays WHERE key = ?) AS delayed FROM sessions WHERE id = ?`, e.Key, session)
	switch {
	case err != nil:
		return err
	case state == nil:
		return model.Errorf(model.Rejected, "invalid session %q", session)
	case e.Session == state.ID:
		return nil
	case e.Session != "":
		return unmet("failed to lock key %q, lock is already held", e.Key)
	case state.Delayed:
		return unmet("failed to lock key %q due to lock delay", e.Key)
	}
	e.Session, e.FencingToken = state.ID, tx.NextIndex()
	e.LockIndex++
	return changedHolder(tx, model.EventLock, e.Key, e.Session)
}

func releaseLock(tx *engine.Tx, e *KVEntry, session string) error {
	if session == "" {
		return errMissingSession
	}
	if !strings.EqualFold(e.Session, session) {
		return unmet("failed to unlock key %q, lock isn't held, or is held by another session", e.Key)
	}
	e.Session, e.FencingToken = "", 0
	return changedHolder(tx, model.EventUnlock, e.Key, session)
}

// read performs an operation that only reads or checks.
func (op *KVOp) read(tx *engine.Reader) ([]KVEntry, error) {
	if op.Verb == VerbGetTree {
		entries, _, err := entriesUnder(tx, op.Key)
		return entries, err
	}
	e, err := getKey(tx, op.Key)
	if err != nil {
		return nil, err
	}
	switch op.Verb {
	case VerbCheckNotExists:
		if e != nil {
			return nil, unmet("key %q exists", op.Key)
		}
		return nil, nil
	case VerbGetOrEmpty:
		if e == nil {
			e = &KVEntry{Key: op.Key}
		}
	case VerbGet:
		if e == nil {
			return nil, unmet("key %q doesn't exist", op.Key)
		}
	case VerbCheckIndex, VerbCheckSession:
		if err := op.check(e); err != nil {
			return nil, err
		}
		e.Value = nil
	default:
		return nil, model.Errorf(model.Invalid, "unknown KV verb %q", op.Verb)
	}
	return []KVEntry{*e}, nil
}

func (op *KVOp) check(e *KVEntry) error {
	switch {
	case e == nil:
		return unmet("failed to check %s, key %q doesn't exist", strings.TrimPrefix(string(op.Verb), "check-"), op.Key)
	case op.Verb == VerbCheckIndex && e.ModifyIndex != op.Index:
		return unmet("failed index check for key %q, current modify index %d != %d", op.Key, e.ModifyIndex, op.Index)
	case op.Verb == VerbCheckSession && !strings.EqualFold(e.Session, op.Session):
		return unmet("failed session check for key %q, current session %q != %q", op.Key, e.Session, op.Session)
	}
	return nil
}
