package gossip

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/internal/loop"
)

const (
	// firstJoinPause doubles up to retry_interval, so agents that start together meet soon.
	firstJoinPause = 250 * time.Millisecond
	// maxJoinError bounds the text of a failure, which has a line for each address.
	maxJoinError = 2000
)

// A joinMethod makes one attempt to join, and fails unless some agent has answered.
type joinMethod func(context.Context) error

// A joinRetry repeats each method at its own pace, so that a silent cloud delays no other. It is run once.
type joinRetry struct {
	interval time.Duration
	// maxFailures is 0 for no limit.
	maxFailures int
	// enough is asked after an answer, and needless after a pause. Either ends the retries.
	enough, needless func() bool
	logger           hclog.Logger
	wan              bool

	// remaining counts the methods that have not used up maxFailures.
	remaining atomic.Int64
	joined    atomic.Bool
}

// run fails once every method has failed too often. Attempts that are under way when one succeeds are
// completed: two clouds may each have a part of the cluster that knows nothing of the other.
func (r *joinRetry) run(ctx context.Context, methods []joinMethod) error {
	retrying, stop := context.WithCancel(ctx)
	defer stop()
	r.remaining.Store(int64(len(methods)))
	errs := make([]error, len(methods))
	var wg sync.WaitGroup
	for i, method := range methods {
		wg.Go(func() {
			defer stop()
			errs[i] = r.repeat(ctx, retrying, method)
		})
	}
	wg.Wait()
	if ctx.Err() != nil || r.joined.Load() || r.remaining.Load() > 0 {
		return nil
	}
	limit := "retry_max"
	if r.wan {
		limit = "retry_max_wan"
	}
	return fmt.Errorf("cannot join %s, and %s is reached: %w", r.goal(), limit, errors.Join(errs...))
}

func (r *joinRetry) goal() string {
	if r.wan {
		return "the WAN pool"
	}
	return "the cluster"
}

// repeat makes its attempts under ctx, and its pauses under retrying. It returns how the last attempt ended.
func (r *joinRetry) repeat(ctx, retrying context.Context, method joinMethod) error {
	pauses := backoff.ExponentialBackOff{InitialInterval: min(firstJoinPause, r.interval), MaxInterval: r.interval, Multiplier: 2}
	if r.maxFailures > 0 {
		pauses.InitialInterval = r.interval // or the attempts would be used up sooner than was meant
	}
	for failures := 0; ; {
		err := method(ctx)
		pause := pauses.NextBackOff()
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil && r.enough():
			if !r.joined.Swap(true) {
				r.logger.Info("joined " + r.goal())
			}
			return nil
		case err == nil:
			r.logger.Debug("the addresses to join have led to no server yet", "retry_in", pause)
		case r.joined.Load():
			r.logger.Warn("an entry of the join list has failed, but another has not", "error", shortened(err))
			return nil
		default:
			failures++
			if r.maxFailures > 0 && failures == r.maxFailures+1 && r.remaining.Add(-1) == 0 {
				return shortened(err)
			}
			r.logger.Warn("cannot join "+r.goal()+" yet", "retry_in", pause, "error", shortened(err))
		}
		if !loop.Sleep(retrying, pause) || r.needless() {
			return shortened(err)
		}
	}
}

func shortened(err error) error {
	if err == nil || len(err.Error()) <= maxJoinError {
		return err
	}
	return fmt.Errorf("%.*s…", maxJoinError, err.Error())
}
