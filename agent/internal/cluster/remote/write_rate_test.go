package remote

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/cluster/wire"
	"github.com/muster/muster/store"
)

func TestAClientIsBusyOnlyWhileItWritesOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := writeRate{turnedBusy: make(chan struct{}, 1)}
		write := func(perSecond time.Duration) {
			for range 60 * perSecond {
				w.note()
				time.Sleep(time.Second / perSecond)
			}
		}
		if write(busyWrites / 2); w.busy() || len(w.turnedBusy) > 0 {
			t.Error("a few writes make it busy")
		}
		if write(2 * busyWrites); !w.busy() || len(w.turnedBusy) == 0 {
			t.Error("many writes do not make it busy")
		}
		if time.Sleep(busyFor); w.busy() {
			t.Error("it stays busy")
		}
	})
}

func TestABusyClientMovesToTheLeader(t *testing.T) {
	var leader atomic.Pointer[string]
	server := func(isLeader bool) string {
		return serve(t, wire.Service{Calls: map[wire.Method]callHandler{
			wire.Status: func(context.Context, *wire.Frame) (*wire.Frame, error) {
				return &wire.Frame{Body: fmt.Appendf(nil, `{"KnownLeader": true, "Leader": %q}`, *leader.Load())}, nil
			},
			wire.Apply: func(context.Context, *wire.Frame) (*wire.Frame, error) {
				return &wire.Frame{Body: fmt.Append(nil, isLeader)}, nil
			},
		}})
	}
	servers := []string{server(false), server(true)}
	leader.Store(&servers[1])
	contact := NewContact(time.Minute)
	defer contact.Stop()
	r := New(Options{
		Servers: func() ([]string, <-chan struct{}) { return servers, nil }, Contact: contact, Logger: hclog.NewNullLogger(),
		PingInterval: time.Hour, Rebalance: func() time.Duration { return time.Hour },
	})
	defer r.wg.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	follower, status, err := r.dial(ctx, servers[0])
	if err != nil {
		t.Fatal(err)
	}
	r.setCurrent(follower, status)
	reachesLeader := func() bool {
		result, err := r.Apply(ctx, "", Attempt{}, store.KVOp{Verb: store.VerbSet, Key: "key"})
		if err != nil {
			t.Fatal(err)
		}
		return result == true
	}
	if reachesLeader() || r.writes.count != 1 {
		t.Fatalf("the first write went to the leader, or was counted as %d", r.writes.count)
	}

	for !r.writes.busy() {
		r.writes.note()
	}
	if next := r.monitor(ctx, follower); next == nil || !reachesLeader() || r.Connections() != 1 {
		t.Errorf("it has not moved, or has %d connections", r.Connections())
	}
}
