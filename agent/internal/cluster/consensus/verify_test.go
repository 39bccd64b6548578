package consensus

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

func TestCallersShareTheNextVerificationAndNeverOneThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var v verifications
		answers := make(chan error)
		ask := func() error { return <-answers }
		var callers sync.WaitGroup
		expect := func(ctx context.Context, want error) {
			callers.Go(func() {
				if err := v.await(ctx, ask); !errors.Is(err, want) {
					t.Errorf("a caller got %v, want %v", err, want)
				}
			})
			synctest.Wait()
		}
		leaving, leave := context.WithCancel(t.Context())
		expect(t.Context(), nil)
		expect(leaving, context.Canceled)
		for range 10 {
			expect(t.Context(), errBroken)
		}
		leave()
		synctest.Wait()
		answers <- nil
		answers <- errBroken
		callers.Wait()
	})
}

func TestOnlyAVotersAnswerToALaterMessageConfirmsALeader(t *testing.T) {
	leader, follower := listeningTransport(t, nil), listeningTransport(t, nil)
	servers := []raft.Server{{ID: "self"}, {ID: "voter"}, {ID: "silent"}, {ID: "learner", Suffrage: raft.Nonvoter}}
	heartbeat := func(to raft.ServerID) (answer func(accepted bool)) {
		sent := make(chan error)
		go func() {
			sent <- leader.AppendEntries(to, follower.LocalAddr(), new(raft.AppendEntriesRequest), new(raft.AppendEntriesResponse))
		}()
		rpc := <-follower.NetworkTransport.Consumer()
		return func(accepted bool) {
			rpc.Respond(&raft.AppendEntriesResponse{Success: accepted}, nil)
			check(t, <-sent)
		}
	}
	answerLate := heartbeat("voter")
	since := leader.confirmations.begin()
	expect := func(after string, want bool) {
		t.Helper()
		if got, _ := leader.confirmations.hasQuorum(since, "self", servers); got != want {
			t.Errorf("after %s, confirmed is %v", after, got)
		}
	}
	answerLate(true)
	expect("an answer to an earlier message", false)
	heartbeat("learner")(true)
	expect("an answer from a server without a vote", false)
	heartbeat("voter")(false)
	expect("a refusal", false)
	heartbeat("voter")(true)
	expect("a voter's answer", true)
}

func TestALeaderIsConfirmedWhenTheVoterThatItWaitsForIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var servers atomic.Pointer[[]raft.Server]
		servers.Store(&[]raft.Server{{ID: "self"}, {ID: "leaving"}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		c, confirmed := newConfirmations(), make(chan error)
		go func() { confirmed <- c.await(ctx, c.begin(), "self", func() []raft.Server { return *servers.Load() }) }()
		synctest.Wait()
		servers.Store(&[]raft.Server{{ID: "self"}})
		check(t, <-confirmed)
	})
}
