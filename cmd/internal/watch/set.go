package watch

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
)

// A Set runs the watches of an agent's configuration. One goroutine uses it at a time.
type Set struct {
	settings api.Config
	log      hclog.Logger
	running  []*runningWatch
}

type runningWatch struct {
	watch  config.Watch
	cancel context.CancelFunc
	done   chan struct{}
}

// NewSet returns an empty set, whose owner calls [Set.Stop].
func NewSet(settings api.Config, log hclog.Logger) *Set { return &Set{settings: settings, log: log} }

// Reconcile makes the watches that run be those wanted, wherever each now stands in the list. One
// that is unchanged is left alone: its handler is neither stopped nor given the same answer again.
// A new one runs until ctx ends, and its handler's failures are logged. After an error nothing has changed.
func (s *Set) Reconcile(ctx context.Context, want []config.Watch) error {
	if len(want) == 0 {
		s.Stop()
		return nil
	}
	for i, w := range want {
		if err := w.Validate(); err != nil {
			return fmt.Errorf("watches[%d]: %w", i, err)
		}
	}
	client, err := api.NewClient(new(s.settings))
	if err != nil {
		return fmt.Errorf("make the watches' client: %w", err)
	}
	next, unwanted := make([]*runningWatch, len(want)), s.running
	for i, w := range want {
		if j := slices.IndexFunc(unwanted, func(r *runningWatch) bool { return reflect.DeepEqual(r.watch, w) }); j >= 0 {
			next[i] = unwanted[j]
			unwanted = slices.Delete(unwanted, j, j+1) // so that a watch that is listed twice runs twice
		}
	}
	stopAll(unwanted) // first, or an edited watch's old handler could overlap its new one
	for i, w := range want {
		if next[i] == nil {
			next[i] = start(ctx, client, w, s.log.With("watch", i, "type", w.Type))
		}
	}
	s.running = next
	return nil
}

// Stop ends every watch and its handler, and waits for them.
func (s *Set) Stop() {
	stopAll(s.running)
	s.running = nil
}

func start(ctx context.Context, client *api.Client, w config.Watch, log hclog.Logger) *runningWatch {
	ctx, cancel := context.WithCancel(ctx)
	r := &runningWatch{watch: w, cancel: cancel, done: make(chan struct{})}
	handle := handlerFor(w, log)
	go func() {
		defer close(r.done)
		// Follow fails only on an invalid query or a handler's error, and neither can reach it.
		_ = Follow(ctx, client, w, log, func(u Update) error {
			if err := handle(ctx, u); err != nil && ctx.Err() == nil {
				log.Error("watch handler failed", "error", err)
			}
			return nil
		})
	}()
	return r
}

// stopAll cancels all before it waits for any, so that the handlers' grace periods overlap.
func stopAll(watches []*runningWatch) {
	for _, r := range watches {
		r.cancel()
	}
	for _, r := range watches {
		<-r.done
	}
}
