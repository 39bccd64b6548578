package faults

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// sameReplica compares what two servers answer from their own files. The files' indexes come first,
// as a server that has yet to catch up passes even a stale read on to the leader.
func sameReplica(ctx context.Context, a, b *node) error {
	ofA, err := a.storedIndex(ctx)
	if err != nil {
		return err
	}
	ofB, err := b.storedIndex(ctx)
	if err != nil {
		return err
	}
	if ofA != ofB {
		return fmt.Errorf("the database of %s is at index %d, and that of %s at %d", a.name, ofA, b.name, ofB)
	}
	return sameAnswers(ctx, a, b, "/v1/kv/?recurse&stale", "/v1/session/list?stale", "/v1/health/state/any?stale", "/v1/catalog/nodes?stale")
}

func (n *node) storedIndex(ctx context.Context) (index uint64, err error) {
	db, err := sql.Open("sqlite", "file:"+n.database()+"?mode=ro")
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.QueryRowContext(ctx, `SELECT last_index FROM catalog_state`).Scan(&index)
	return index, err
}

func sameAnswers(ctx context.Context, a, b *node, paths ...string) error {
	for _, path := range paths {
		var fromA, fromB jsontext.Value
		if err := errors.Join(a.get(ctx, path, &fromA), b.get(ctx, path, &fromB)); err != nil {
			return err
		}
		if err := errors.Join(fromA.Format(jsontext.ReorderRawObjects(true)), fromB.Format(jsontext.ReorderRawObjects(true))); err != nil {
			return err
		}
		if !bytes.Equal(fromA, fromB) {
			return fmt.Errorf("their answers to %s differ", path)
		}
	}
	return nil
}
