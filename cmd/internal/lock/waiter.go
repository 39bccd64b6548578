package lock

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/cmd/internal/pause"
)

// A waiter is a Lock that is not held yet.
type waiter struct {
	Lock
	client *api.Client
	giveUp time.Time // zero for never
	delays backoff.BackOff
	// failing is set from a failure until the lock has been read, and any claim answered.
	failing bool
}

func (w *waiter) wait(ctx context.Context) error {
	for {
		err := w.contend(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !transient(err):
			return err
		}
		if !w.failing && w.opts.Retrying != nil {
			w.opts.Retrying(err)
		}
		w.failing = true
		pause.For(ctx, w.within(w.delays.NextBackOff()))
		if w.timedOut() {
			return fmt.Errorf("%w; last error: %w", ErrTimeout, err)
		}
	}
}

// contend runs until the lock is held or something fails.
func (w *waiter) contend(ctx context.Context) error {
	if err := w.ensureSession(ctx); err != nil {
		return err
	}
	ctx, cancel := w.session.bind(ctx)
	defer cancel()
	err := w.claimWhenFree(ctx)
	if err == nil {
		// After an outage, the last renewal may be too old to start a command on.
		err = w.session.freshen(ctx)
	}
	if w.session.lost() {
		return errSessionLost
	}
	return err
}

func (w *waiter) ensureSession(ctx context.Context) (err error) {
	if w.session != nil {
		if !w.session.lost() {
			return nil
		}
		w.session.stopRenewing()
	}
	w.session, err = newSession(ctx, w.client, w.opts.SessionName, w.recipe.behavior())
	return err
}

// claimWhenFree learns that it has won only by reading, never from the answer
// to a claim, so a claim whose answer was lost needs no handling of its own.
func (w *waiter) claimWhenFree(ctx context.Context) (err error) {
	var wait time.Duration
	for {
		w.view, err = w.look(ctx, w.view.index, wait)
		if err != nil || w.view.held {
			return err
		}
		wait = longPoll
		if w.view.claim != nil {
			accepted, err := w.claim(ctx)
			if err != nil {
				return err
			}
			if accepted {
				wait = 0
				continue
			}
			wait = refusedPoll
		}
		w.failing = false
		w.delays.Reset()
		if w.timedOut() {
			return ErrTimeout
		}
		wait = w.within(wait)
		if w.view.index == 0 {
			pause.For(ctx, wait)
		}
	}
}

func (w *waiter) claim(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return w.view.claim(ctx)
}

func (w *waiter) timedOut() bool { return !w.giveUp.IsZero() && !time.Now().Before(w.giveUp) }

// within shortens d so that it ends no later than the timeout.
func (w *waiter) within(d time.Duration) time.Duration {
	if w.giveUp.IsZero() {
		return d
	}
	return min(d, time.Until(w.giveUp))
}
