package catalog

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/meshindex"
	"github.com/muster/muster/store/internal/model"
)

// A NodeOp is an operation on a node. A CAS compares the node's ModifyIndex.
type NodeOp struct {
	Verb Verb
	Node model.Node
}

// A ServiceOp is an operation on a service of a node.
type ServiceOp struct {
	Verb    Verb
	Node    string
	Service model.Service
}

// A CheckOp is an operation on a check.
type CheckOp struct {
	Verb  Verb
	Check model.Check
}

// A SessionOp ends a session. Its only verb is [VerbDelete].
type SessionOp struct {
	Verb    Verb
	Session Session
}

// A rowOp is what the operations on nodes, services and checks have in common.
type rowOp struct {
	verb Verb
	// what names the row in an error.
	what  string
	index uint64
	find  func(*engine.Reader) (result *TxnResult, modifyIndex uint64, err error)
}

func (op rowOp) get(tx *engine.Reader) ([]TxnResult, error) {
	result, _, err := op.find(tx)
	if err != nil {
		return nil, err
	}
	if result == nil {
		return nil, unmet("%s doesn't exist", op.what)
	}
	return []TxnResult{*result}, nil
}

func (op rowOp) errStale() error { return unmet("failed to change %s, index is stale", op.what) }

func (op rowOp) put(tx *engine.Tx, set, remove func() error) ([]TxnResult, error) {
	if op.verb == VerbCAS || op.verb == VerbDeleteCAS {
		_, index, err := op.find(tx.Reader)
		if err != nil {
			return nil, err
		}
		if index != op.index || index == 0 && op.verb == VerbDeleteCAS {
			return nil, op.errStale()
		}
	}
	if op.verb == VerbDelete || op.verb == VerbDeleteCAS {
		return nil, remove()
	}
	if err := set(); err != nil {
		return nil, err
	}
	return op.get(tx.Reader)
}

// validateRowOp checks the verb, and the row if the verb stores it.
func validateRowOp(kind string, v Verb, validate func() error) error {
	switch v {
	case VerbSet, VerbCAS:
		return validate()
	case VerbGet, VerbDelete, VerbDeleteCAS:
		return nil
	}
	return model.Errorf(model.Invalid, "unknown %s verb %q", kind, v)
}

func (op *NodeOp) verb() Verb { return op.Verb }

// validate checks what can be told without the database.
func (op *NodeOp) validate() error {
	return validateRowOp("Node", op.Verb, func() error { return validateNode(&op.Node) })
}

func (op *NodeOp) row() rowOp {
	name := cmp.Or(op.Node.Name, op.Node.ID)
	return rowOp{op.Verb, "node " + strconv.Quote(name), op.Node.ModifyIndex, func(tx *engine.Reader) (*TxnResult, uint64, error) {
		n, err := findNode(tx.Conn, name)
		if err != nil || n == nil {
			return nil, 0, err
		}
		return &TxnResult{Node: n}, n.ModifyIndex, err
	}}
}

func (op *NodeOp) Authorize(rights *engine.Rights) error {
	if op.Verb != VerbGet {
		return requireNodeWrite(rights, &op.Node)
	}
	sent := cmp.Or(op.Node.Name, op.Node.ID)
	name, err := rights.LookUp(engine.Lookup{Kind: nameOfFoundNode, Node: sent})
	if err != nil {
		return err
	}
	if name == nil {
		return rights.Require(model.NodeResource.Read(op.Node.Name))
	}
	if *name == sent {
		return rights.Require(model.NodeResource.Read(sent))
	}
	return rights.RequireUnnamed(model.NodeResource.Read(*name), fmt.Sprintf("the node %q", sent))
}

func (op *NodeOp) get(tx *engine.Reader) ([]TxnResult, error) { return op.row().get(tx) }

func (op *NodeOp) put(tx *engine.Tx) ([]TxnResult, error) {
	return op.row().put(tx, func() error { return putNode(tx, &op.Node) }, func() error { return deleteNode(tx, op.Node.Name) })
}

func (op *ServiceOp) verb() Verb { return op.Verb }

// validate checks what can be told without the database.
func (op *ServiceOp) validate() error {
	return validateRowOp("Service", op.Verb, func() error { return validateStoredService(&op.Service) })
}

// validateNew is apart from the operations' own checks, which an entry in the log has to pass again.
func (c Txn) validateNew() error {
	var outcome TxnOutcome
	for i, op := range c.Ops {
		var err error
		switch {
		case op.Node != nil && op.Node.Verb != VerbGet && op.Node.Node.Name == "":
			err = validateNodeIdentity(&op.Node.Node)
		case op.Service != nil && op.Service.Verb.stores() && op.Service.Service.Kind != "":
			err = validateListeners(&op.Service.Service.Proxy)
		}
		if err != nil {
			outcome.Errors = append(outcome.Errors, model.TxnError{OpIndex: i, What: err.Error()})
		}
	}
	return outcome.refusal(model.Conflict)
}

func (op *ServiceOp) row() rowOp {
	what := "service " + strconv.Quote(op.Service.ID) + " on node " + strconv.Quote(op.Node)
	return rowOp{op.Verb, what, op.Service.ModifyIndex, func(tx *engine.Reader) (*TxnResult, uint64, error) {
		row, err := getServiceRow(tx, op.Node, op.Service.ID)
		if err != nil || row == nil {
			return nil, 0, err
		}
		s, err := row.Service()
		return &TxnResult{Service: &s}, s.ModifyIndex, err
	}}
}

func (op *ServiceOp) Authorize(rights *engine.Rights) error {
	switch op.Verb {
	case VerbSet, VerbCAS:
		return requireServicePut(rights, op.Node, &op.Service)
	case VerbGet:
		return requireOfService(rights, op.Node, op.Service.ID, model.ReadAccess)
	}
	return requireServiceRemoval(rights, op.Node, op.Service.ID)
}

func (op *ServiceOp) get(tx *engine.Reader) ([]TxnResult, error) { return op.row().get(tx) }

func (op *ServiceOp) put(tx *engine.Tx) ([]TxnResult, error) {
	return op.row().put(tx,
		func() error { return op.set(tx) },
		func() error { return deleteService(tx, op.Node, op.Service.ID) })
}

// set refuses a gateway wherever the first release may apply the same entry, as that refuses it too.
// The mesh's index is started only once no such server is left.
func (op *ServiceOp) set(tx *engine.Tx) error {
	if kind := op.Service.Kind; kind != "" && kind != model.ConnectProxy {
		upgraded, err := meshindex.Started(tx.Reader)
		if err != nil {
			return err
		}
		if !upgraded {
			return model.Errorf(model.Rejected, "A transaction cannot register a %s until every server knows gateways: upgrade or remove the older ones first", kind)
		}
	}
	return putService(tx, op.Node, &op.Service)
}

func (op *CheckOp) verb() Verb { return op.Verb }

// validate checks what can be told without the database.
func (op *CheckOp) validate() error {
	return validateRowOp("Check", op.Verb, func() error { return validateCheck(&op.Check) })
}

func (op *CheckOp) row() rowOp {
	what := "check " + strconv.Quote(op.Check.ID) + " on node " + strconv.Quote(op.Check.Node)
	return rowOp{op.Verb, what, op.Check.ModifyIndex, func(tx *engine.Reader) (*TxnResult, uint64, error) {
		row, err := getCheckRow(tx, op.Check.Node, op.Check.ID)
		if err != nil || row == nil {
			return nil, 0, err
		}
		c, err := row.check()
		return &TxnResult{Check: &c}, c.ModifyIndex, err
	}}
}

func (op *CheckOp) Authorize(rights *engine.Rights) error {
	switch op.Verb {
	case VerbSet, VerbCAS:
		return requireCheckWrite(rights, op.Check.Node, &op.Check, "")
	case VerbGet:
		return requireOfCheck(rights, op.Check.Node, op.Check.ID, model.ReadAccess)
	}
	return requireCheckRemoval(rights, op.Check.Node, op.Check.ID)
}

func (op *CheckOp) get(tx *engine.Reader) ([]TxnResult, error) { return op.row().get(tx) }

func (op *CheckOp) put(tx *engine.Tx) ([]TxnResult, error) {
	return op.row().put(tx,
		func() error { return putCheck(tx, op.Check.Node, &op.Check) },
		func() error { return deleteCheck(tx, op.Check.Node, op.Check.ID) })
}

func (op *SessionOp) verb() Verb { return op.Verb }

// validate checks what can be told without the database.
func (op *SessionOp) validate() error {
	if op.Verb != VerbDelete {
		return model.Errorf(model.Invalid, "unknown Session verb %q", op.Verb)
	}
	return nil
}

func (op *SessionOp) Authorize(rights *engine.Rights) error {
	return DestroySession{op.Session.ID}.Authorize(rights)
}

func (op *SessionOp) get(*engine.Reader) ([]TxnResult, error) { return nil, op.validate() }

func (op *SessionOp) put(tx *engine.Tx) ([]TxnResult, error) {
	return nil, endSession(tx, op.Session.ID)
}
