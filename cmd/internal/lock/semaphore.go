package lock

import (
	"context"
	"fmt"
	"maps"
	"path"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/consul/api"
)

// admitted is written to a contender's key in the transaction that admits it.
// That key's ModifyIndex is then the fencing token, and can be read back even
// if the answer is lost and other holders have rewritten the roster since.
const admitted = "admitted"

// A semaphore is a roster of holders at key and, beside it, one key for each
// contender, named after its session and held by it. A holder whose key is
// gone is dead, and anyone may take its slot.
type semaphore struct {
	client *api.Client
	key    string
	limit  int
}

type roster struct {
	Limit   int
	Holders map[string]bool
}

// A semaphoreState is the semaphore's keys at one index.
type semaphoreState struct {
	roster                        // live holders only
	rosterIndex uint64            // zero if there is no roster yet
	contenders  map[string]uint64 // ModifyIndex by session
	index       uint64
}

func (semaphore) behavior() string { return api.SessionBehaviorDelete }

func (s semaphore) look(q *api.QueryOptions, session string) (view, error) {
	state, err := s.read(q)
	if err != nil {
		return view{}, err
	}
	v := view{index: state.index}
	written, entered := state.contenders[session]
	switch {
	case state.Holders[session]:
		v.held, v.token = true, written
	case state.Limit != s.limit:
		return view{}, conflictError{fmt.Errorf("semaphore limit conflict (lock: %d, local: %d)", state.Limit, s.limit)}
	case !entered:
		v.claim = func(ctx context.Context) (bool, error) { return s.enter(ctx, session) }
	case len(state.Holders) < state.Limit:
		v.claim = func(ctx context.Context) (bool, error) { return s.admit(ctx, session, state) }
	}
	return v, nil
}

func (s semaphore) read(q *api.QueryOptions) (semaphoreState, error) {
	folder, _ := path.Split(s.key)
	pairs, meta, err := s.client.KV().List(folder, q)
	if err != nil {
		return semaphoreState{}, fmt.Errorf("failed to read prefix: %w", err)
	}
	state := semaphoreState{roster: roster{Limit: s.limit}, contenders: map[string]uint64{}, index: meta.LastIndex}
	for _, pair := range pairs {
		if pair.Key == s.key {
			if err := state.setRoster(pair); err != nil {
				return semaphoreState{}, conflictError{err}
			}
		} else if pair.Session != "" {
			state.contenders[pair.Session] = pair.ModifyIndex
		}
	}
	live := map[string]bool{}
	for holder := range state.Holders {
		if _, ok := state.contenders[holder]; ok {
			live[holder] = true
		}
	}
	state.Holders = live
	return state, nil
}

func (state *semaphoreState) setRoster(pair *api.KVPair) error {
	if pair.Flags != api.SemaphoreFlagValue {
		return api.ErrSemaphoreConflict
	}
	state.rosterIndex = pair.ModifyIndex
	if len(pair.Value) == 0 {
		return nil
	}
	if err := json.Unmarshal(pair.Value, &state.roster, json.MatchCaseInsensitiveNames(true)); err != nil {
		return fmt.Errorf("lock decoding failed: %w", err)
	}
	return nil
}

func (s semaphore) enter(ctx context.Context, session string) (bool, error) {
	pair := &api.KVPair{Key: s.contenderKey(session), Flags: api.SemaphoreFlagValue, Session: session}
	entered, _, err := s.client.KV().Acquire(pair, writing(ctx))
	if err != nil {
		return false, fmt.Errorf("failed to make contender entry: %w", err)
	}
	return entered, nil
}

func (s semaphore) admit(ctx context.Context, session string, state semaphoreState) (bool, error) {
	next := roster{state.Limit, maps.Clone(state.Holders)}
	next.Holders[session] = true
	value, err := json.Marshal(next)
	if err != nil {
		return false, err
	}
	ok, _, _, err := s.client.KV().Txn(api.KVTxnOps{
		{Verb: api.KVCAS, Key: s.key, Flags: api.SemaphoreFlagValue, Value: value, Index: state.rosterIndex},
		{Verb: api.KVLock, Key: s.contenderKey(session), Flags: api.SemaphoreFlagValue, Value: []byte(admitted), Session: session},
	}, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return false, fmt.Errorf("failed to update lock: %w", err)
	}
	return ok, nil
}

func (s semaphore) release(ctx context.Context, session string) error {
	if _, err := s.client.KV().Delete(s.contenderKey(session), writing(ctx)); err != nil {
		return err
	}
	// The slot is free now. If tidying fails, the next writer drops the dead holder.
	_ = s.tidy(ctx)
	return nil
}

// tidy drops dead holders from the roster, and the roster itself if none is left.
func (s semaphore) tidy(ctx context.Context) error {
	state, err := s.read(reading(ctx))
	if err != nil || state.rosterIndex == 0 {
		return err
	}
	pair := &api.KVPair{Key: s.key, Flags: api.SemaphoreFlagValue, ModifyIndex: state.rosterIndex}
	if len(state.Holders) == 0 {
		_, _, err = s.client.KV().DeleteCAS(pair, writing(ctx))
		return err
	}
	if pair.Value, err = json.Marshal(state.roster); err != nil {
		return err
	}
	_, _, err = s.client.KV().CAS(pair, writing(ctx))
	return err
}

func (s semaphore) contenderKey(session string) string { return path.Join(path.Dir(s.key), session) }
