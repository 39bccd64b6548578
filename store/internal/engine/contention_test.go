package engine_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

// logWithSessions has the sessions s0, s1 and so on, and takes every request for a first attempt.
func logWithSessions(t *testing.T, count int) *storetest.Log {
	l := storetest.NewLog(t)
	l.FirstAttempts = true
	l.AppendUnchecked(storetest.External("host", "web", model.Passing), "")
	for i := range count {
		session := catalog.Session{ID: fmt.Sprint("s", i), Node: "host", Behavior: catalog.ReleaseKeys}
		if outcome := l.AppendUnchecked(catalog.CreateSession{Session: session}, ""); outcome.Err != nil {
			t.Fatal(outcome.Err)
		}
	}
	return l
}

func acquire(session string) catalog.KVOp {
	return catalog.KVOp{Verb: catalog.VerbLock, Key: "lock", Session: session, Value: []byte(session)}
}

func TestOnlyAnAcquireThatMayWinReachesTheLog(t *testing.T) {
	l := logWithSessions(t, 2)
	expect := func(what, session string, want any, code model.Code, entries uint64) {
		t.Helper()
		before := l.Index
		got, err := l.Submit(model.Unrestricted, acquire(session), "")
		if got != want || model.CodeOf(err) != code || l.Index-before != entries {
			t.Errorf("%s: got %v, %v and %d entries, want %v, %q and %d", what, got, err, l.Index-before, want, code, entries)
		}
	}
	expect("a free lock", "s0", true, "", 1)
	expect("its holder again", "S0", true, "", 1)
	expect("a held lock", "s1", false, "", 0)
	expect("an unknown session", "absent", nil, model.Rejected, 1)
	expect("no session", "", nil, model.Rejected, 1)

	if _, err := l.Submit(storetest.NoRights, acquire("s1"), ""); model.CodeOf(err) != model.Denied {
		t.Errorf("a caller without rights got %v", err)
	}
}

func TestADeposedLeaderTellsNobodyThatALockIsHeld(t *testing.T) {
	l := logWithSessions(t, 2)
	l.AppendUnchecked(acquire("s0"), "")
	l.Deposed = errors.New("deposed")
	if got, err := l.Submit(model.Unrestricted, acquire("s1"), ""); !errors.Is(err, l.Deposed) {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestALateFirstAttemptTakesNoLockThatItsRetryHasLost(t *testing.T) {
	l := logWithSessions(t, 2)
	l.AppendUnchecked(acquire("s0"), "")
	for _, l.FirstAttempts = range []bool{false, true} {
		if got, err := l.Submit(model.Unrestricted, acquire("s1"), "request"); got != false || err != nil {
			t.Errorf("with first being %v, got %v and %v", l.FirstAttempts, got, err)
		}
		l.AppendUnchecked(catalog.KVOp{Verb: catalog.VerbUnlock, Key: "lock", Session: "s0"}, "")
	}
}

func TestACrowdOfContendersCostsOneEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const contenders = 20
		l := logWithSessions(t, contenders)
		before, replicated := l.Index, make(chan struct{})
		l.Overtake = func() { <-replicated }
		var winners atomic.Int64
		var all sync.WaitGroup
		for i := range contenders {
			all.Go(func() {
				won, err := l.Submit(model.Unrestricted, acquire(fmt.Sprint("s", i)), "")
				if err != nil {
					t.Error(err)
				}
				if won == true {
					winners.Add(1)
				}
			})
		}
		synctest.Wait()
		close(replicated)
		all.Wait()
		if winners.Load() != 1 || l.Index != before+1 {
			t.Errorf("there were %d winners and %d entries", winners.Load(), l.Index-before)
		}
	})
}
