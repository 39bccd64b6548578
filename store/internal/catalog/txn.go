package catalog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// maxTxnOps bounds the operations of one transaction.
const maxTxnOps = 128

// A TxnOp is one operation of a transaction. Exactly one field is set.
type TxnOp struct {
	KV      *KVOp      `json:",omitzero"`
	Node    *NodeOp    `json:",omitzero"`
	Service *ServiceOp `json:",omitzero"`
	Check   *CheckOp   `json:",omitzero"`
	Session *SessionOp `json:",omitzero"`
}

// A TxnResult is one thing that an operation read or wrote. Exactly one field is set.
type TxnResult struct {
	KV      *KVEntry       `json:",omitzero"`
	Node    *model.Node    `json:",omitzero"`
	Service *model.Service `json:",omitzero"`
	Check   *model.Check   `json:",omitzero"`
}

// A TxnOutcome has the results of a transaction, or else the errors that undid it.
type TxnOutcome struct {
	Results []TxnResult
	Errors  []model.TxnError
}

// An operation is the field of a TxnOp that is set.
type operation interface {
	verb() Verb
	// validate runs again as the transaction is applied, so a change to it needs a new tag.
	// A limit belongs in checkLimits.
	validate() error
	Authorize(*engine.Rights) error
	get(*engine.Reader) ([]TxnResult, error)
	put(*engine.Tx) ([]TxnResult, error)
}

func (op TxnOp) operation() (operation, error) {
	var set []operation
	if op.KV != nil {
		set = append(set, op.KV)
	}
	if op.Node != nil {
		set = append(set, op.Node)
	}
	if op.Service != nil {
		set = append(set, op.Service)
	}
	if op.Check != nil {
		set = append(set, op.Check)
	}
	if op.Session != nil {
		set = append(set, op.Session)
	}
	if len(set) != 1 {
		return nil, model.Errorf(model.Invalid, "an operation needs exactly one of KV, Node, Service, Check and Session")
	}
	return set[0], set[0].validate()
}

func (op TxnOp) run(do func(operation) ([]TxnResult, error)) ([]TxnResult, error) {
	o, err := op.operation()
	if err != nil {
		return nil, err
	}
	return do(o)
}

// runOps does every operation, even after one has failed, so that the outcome names all faults.
func runOps(ops []TxnOp, do func(operation) ([]TxnResult, error)) (outcome TxnOutcome, err error) {
	for i, op := range ops {
		results, err := op.run(do)
		if domain, ok := errors.AsType[*model.Error](err); ok {
			outcome.Errors = append(outcome.Errors, model.TxnError{OpIndex: i, What: domain.Message})
		} else if err != nil {
			return TxnOutcome{}, fmt.Errorf("operation %d: %w", i, err)
		}
		outcome.Results = append(outcome.Results, results...)
	}
	if outcome.Errors != nil {
		outcome.Results = nil
	}
	return outcome, nil
}

// Txn applies all of its operations or none.
type Txn struct{ Ops []TxnOp }

var _ = engine.DefineCommand[Txn]("txn/1", "transaction").
	ValidatedBy(Txn.checkLimits, Txn.validate, Txn.validateNew).
	AdmittedBy(Txn.admit).
	AnsweredUnchangedBy(Txn.runUnchanged).
	RedactedBy(TxnOutcome.visibleTo)

// validate checks the number of operations. A fault in one of them is part of the outcome.
func (c Txn) validate() error {
	if len(c.Ops) > maxTxnOps {
		return model.Errorf(model.TooLarge, "Transaction contains too many operations (%d > %d)", len(c.Ops), maxTxnOps)
	}
	return nil
}

// ReadOnly reports whether the operations can be a [ReadTxn].
func (c Txn) ReadOnly() bool {
	return !slices.ContainsFunc(c.Ops, func(op TxnOp) bool {
		o, _ := op.operation()
		return o == nil || !o.verb().reads()
	})
}

// Authorize refuses a transaction with the errors of its operations. A transaction that writes
// needs the right to all that it may read.
func (c Txn) Authorize(rights *engine.Rights) error {
	outcome, err := runOps(c.Ops, func(o operation) ([]TxnResult, error) {
		if kv, ok := o.(*KVOp); ok && kv.Verb == VerbGetTree {
			return nil, rights.Require(model.KeyResource.Read(kv.Key).Over(model.EveryName))
		}
		return nil, o.Authorize(rights)
	})
	if err != nil {
		return err
	}
	return outcome.refusal(model.Denied)
}

// refusal returns the errors of the operations as one, or nil.
func (o TxnOutcome) refusal(code model.Code) error {
	if o.Errors == nil {
		return nil
	}
	return &model.Error{Code: code, Message: o.Errors[0].What, Ops: o.Errors}
}

func (c Txn) Apply(tx *engine.Tx) (TxnOutcome, error) {
	var reads txnReads
	outcome, err := runOps(c.Ops, func(o operation) ([]TxnResult, error) {
		if o.verb().reads() {
			return reads.get(tx.Reader, o)
		}
		return reads.put(tx, o)
	})
	if err != nil {
		return TxnOutcome{}, err
	}
	if err := outcome.refusal(model.Conflict); err != nil {
		return TxnOutcome{}, err
	}
	if !reads.exceeded() {
		return outcome, nil
	}
	if !tx.Replicated() {
		return TxnOutcome{}, errTxnReadsTooMuch
	}
	// The leader measures a transaction before the log, but the keys may have grown since, and an
	// older leader does not. Older replicas apply such an entry, so this one has to as well.
	tx.DropResult(ErrTxnResultDropped)
	return TxnOutcome{}, nil
}

// runUnchanged gives the outcome of a transaction that may write nothing. Whatever it does besides
// reading is then the removal of something that is not there.
func (c Txn) runUnchanged(tx *engine.Reader) (TxnOutcome, error) {
	outcome, err := runOps(c.Ops, func(o operation) ([]TxnResult, error) {
		if o.verb().reads() {
			return o.get(tx)
		}
		if row, ok := o.(interface{ row() rowOp }); ok && o.verb() == VerbDeleteCAS {
			return nil, row.row().errStale()
		}
		return nil, nil
	})
	if err != nil {
		return TxnOutcome{}, err
	}
	if err := outcome.refusal(model.Conflict); err != nil {
		return TxnOutcome{}, err
	}
	return outcome, nil
}

// visibleTo leaves out the nodes that p may not read. A node is also found by the start of its ID, so
// an earlier operation of the same transaction can change which one a later operation gets.
func (o TxnOutcome) visibleTo(p model.Permit) TxnOutcome {
	o.Results = slices.DeleteFunc(o.Results, func(r TxnResult) bool {
		return r.Node != nil && !p.Allows(model.NodeResource.Read(r.Node.Name))
	})
	return o
}

// ReadTxn runs operations that only read, in one snapshot.
type ReadTxn struct{ Txn *Txn }

var _ = engine.DefineQuery[ReadTxn]("txn")

func (ReadTxn) Topics() []cache.Topic { return nil }

func (q ReadTxn) Read(tx *engine.ReadTx) (TxnOutcome, error) {
	if q.Txn == nil || !q.Txn.ReadOnly() {
		return TxnOutcome{}, model.Errorf(model.Invalid, "a read-only transaction cannot write")
	} else if err := q.Txn.validate(); err != nil {
		return TxnOutcome{}, err
	}
	rights := tx.Rights()
	return runOps(q.Txn.Ops, func(o operation) ([]TxnResult, error) {
		err := o.Authorize(rights)
		if model.CodeOf(err) == model.Denied && (o.verb() == VerbGet || o.verb() == VerbGetOrEmpty) {
			tx.NoteFiltered() // as in Consul, only a check is refused
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return o.get(tx.Reader)
	})
}

func (op *KVOp) verb() Verb { return op.Verb }

func (op *KVOp) get(tx *engine.Reader) (results []TxnResult, err error) {
	entries, err := op.read(tx)
	if err != nil {
		return nil, err
	}
	for i := range entries {
		results = append(results, TxnResult{KV: &entries[i]})
	}
	return results, nil
}

func (op *KVOp) put(tx *engine.Tx) ([]TxnResult, error) {
	e, err := op.write(tx)
	if err != nil || e == nil {
		return nil, err
	}
	e.Value = nil // the caller has it
	return []TxnResult{{KV: e}}, err
}
