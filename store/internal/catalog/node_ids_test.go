package catalog_test

import (
	"context"
	"testing"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

func TestALiveNodeKeepsItsID(t *testing.T) {
	original := model.Node{ID: "aaaaaaaa-0000-4000-8000-000000000001", Name: "original", Address: "127.0.0.2"}
	clone := model.Node{ID: "AAAAAAAA-0000-4000-8000-000000000001", Name: "clone", Address: "127.0.0.3"}
	op := func(verb catalog.Verb, n model.Node) catalog.TxnOp {
		return catalog.TxnOp{Node: &catalog.NodeOp{Verb: verb, Node: n}}
	}
	for name, test := range map[string]struct {
		command engine.Command
		claims  bool
	}{
		"registration":       {catalog.Register{Node: clone}, true},
		"sync":               {catalog.Register{Node: clone, SkipNodeUpdate: true}, true},
		"set":                {catalog.Txn{Ops: []catalog.TxnOp{op(catalog.VerbSet, clone)}}, true},
		"cas":                {catalog.Txn{Ops: []catalog.TxnOp{op(catalog.VerbCAS, clone)}}, true},
		"get":                {catalog.Txn{Ops: []catalog.TxnOp{op(catalog.VerbGet, clone)}}, false},
		"delete and set":     {catalog.Txn{Ops: []catalog.TxnOp{op(catalog.VerbDelete, original), op(catalog.VerbSet, clone)}}, false},
		"the original's own": {catalog.Register{Node: model.Node{ID: original.ID, Name: "ORIGINAL", Address: "127.0.0.9"}}, false},
	} {
		f := storetest.Open(t)
		expect := func(state string, refused bool) {
			logged := false
			log := &engine.Log{ServerWithout: func(string) string { return "" }, Commit: func(context.Context, engine.Message, func() error) (any, error) {
				logged = true
				return nil, nil
			}}
			_, err := f.Submit(t.Context(), model.Unrestricted, test.command, log)
			if logged == refused || (model.CodeOf(err) == model.Conflict) != refused {
				t.Errorf("%s while the holder is %s: logged = %t (%v)", name, state, logged, err)
			}
		}
		f.Do(catalog.Register{Node: original})
		expect("external", false)
		f.Do(catalog.UpdateMember{Member: catalog.MemberNode{Node: original, Alive: true}})
		expect("alive", test.claims)
		f.Do(catalog.UpdateMember{Member: catalog.MemberNode{Node: original}})
		expect("failed", false)
	}
}

func TestATransactionCannotDeleteANodeByItsIDAlone(t *testing.T) {
	for _, verb := range []catalog.Verb{catalog.VerbDelete, catalog.VerbDeleteCAS} {
		op := catalog.NodeOp{Verb: verb, Node: model.Node{ID: "11111111-1111-1111-1111-111111111111"}}
		storetest.WantRefusal(t, engine.Validate(catalog.Txn{Ops: []catalog.TxnOp{{Node: &op}}}), model.Conflict, "Must provide node")
	}
}
