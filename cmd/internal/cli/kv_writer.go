package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/consul/api"
)

// An import is sent in transactions that stay within the agent's default limits.
const (
	maxBatchKeys  = 128
	maxBatchBytes = 512 << 10
	txnOpOverhead = 128 // the JSON around one operation's key and value
)

// A keyWriter writes pairs, and remembers which got through.
type keyWriter struct {
	agent   *httpFlags
	written map[string]bool
}

// writeAll sends the largest values first, so that one over the agent's limit is refused before
// anything is written.
func (w *keyWriter) writeAll(ctx context.Context, pairs []storedPair) error {
	rest := slices.Clone(pairs)
	slices.SortStableFunc(rest, func(a, b storedPair) int { return cmp.Compare(len(b.Value), len(a.Value)) })
	for limit := maxBatchKeys; len(rest) > 0; {
		batch := rest[:batchLength(rest, limit)]
		err := w.write(ctx, batch)
		if statusOf(err) == http.StatusRequestEntityTooLarge && len(batch) > 1 {
			limit = len(batch) / 2 // this agent's limits are lower
			continue
		}
		if err != nil {
			return err
		}
		for _, p := range batch {
			w.written[p.Key] = true
		}
		rest = rest[len(batch):]
	}
	return nil
}

// batchLength says how many of the pairs fit in one transaction, and at least one. A key that
// expires goes alone, as a transaction cannot give it a TTL.
func batchLength(pairs []storedPair, limit int) int {
	size := 0
	for i, p := range pairs {
		size += txnOpOverhead + len(p.Key) + base64.StdEncoding.EncodedLen(len(p.Value))
		if i == limit || i > 0 && (size > maxBatchBytes || p.TTL != 0 || pairs[0].TTL != 0) {
			return i
		}
	}
	return len(pairs)
}

func (w *keyWriter) write(ctx context.Context, batch []storedPair) error {
	if len(batch) == 1 { // base64 could push a value that is allowed over a transaction's limit
		p := batch[0]
		params := url.Values{"flags": {strconv.FormatUint(p.Flags, 10)}}
		if p.TTL != 0 {
			params.Set("ttl", time.Duration(p.TTL).String())
		}
		if err := w.agent.call(ctx, request{method: http.MethodPut, path: "/v1/kv/" + p.Key, params: params, body: p.Value}, nil); err != nil {
			return fmt.Errorf("key %q: %w", p.Key, err)
		}
		return nil
	}
	ops := make(api.TxnOps, len(batch))
	for i, p := range batch {
		ops[i] = &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVSet, Key: p.Key, Flags: p.Flags, Value: p.Value}}
	}
	body, err := json.Marshal(ops, json.OmitZeroStructFields(true))
	if err != nil {
		return err
	}
	return explainRollback(w.agent.call(ctx, request{method: http.MethodPut, path: "/v1/txn", body: body}, nil), batch)
}

// explainRollback names the key that a transaction failed on.
func explainRollback(err error, batch []storedPair) error {
	status, ok := errors.AsType[api.StatusError](err)
	var answer struct{ Errors []api.TxnError }
	if !ok || json.Unmarshal([]byte(status.Body), &answer) != nil || len(answer.Errors) == 0 {
		return err
	}
	if first := answer.Errors[0]; first.OpIndex >= 0 && first.OpIndex < len(batch) {
		return fmt.Errorf("key %q: %s", batch[first.OpIndex].Key, first.What)
	}
	return err
}
