package remote

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

// Like the first release, the fake server names no datacenter, and would serve any request itself.
func TestAServerThatCannotRelayGetsNoRequestForAnotherDatacenter(t *testing.T) {
	contact := NewContact(time.Minute)
	defer contact.Stop()
	servers := []string{fakeServer(t, 9, func() { t.Error("the server got a subscription") })}
	connected := make(chan struct{})
	r := New(Options{
		Servers: func() ([]string, <-chan struct{}) { return servers, nil }, Contact: contact, Logger: hclog.NewNullLogger(),
		OnLeader: sync.OnceFunc(func() { close(connected) }), PingInterval: time.Minute,
	})
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { r.Run(ctx) })
	<-connected

	far := r.In("dc2")
	_, errRead := far.Read(ctx, "", someKey.query, catalog.ReadOptions{Cached: true})
	_, errApply := far.Apply(ctx, "", Attempt{ID: "id"}, store.KVOp{Verb: store.VerbSet, Key: "key"})
	_, errRestore := far.Restore(ctx, "", func() io.Reader { return nil })
	for _, err := range []error{errRead, errApply, errRestore} {
		if !errors.Is(err, errCannotRelay) {
			t.Errorf("got %v, want a refusal before the request is sent", err)
		}
	}
	if _, err := r.Read(ctx, "", someKey.query, catalog.ReadOptions{}); err != nil {
		t.Errorf("a local read: %v", err)
	}
}
