package gossip

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func newJoinRetry(maxFailures int) *joinRetry {
	return &joinRetry{
		interval: time.Second, maxFailures: maxFailures, logger: hclog.NewNullLogger(),
		enough: func() bool { return true }, needless: func() bool { return false },
	}
}

func TestASilentCloudDelaysNoOtherWayIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var joinedAfter time.Duration
		var completed int
		silent := func(ctx context.Context) error {
			if time.Sleep(time.Minute); ctx.Err() == nil {
				completed++
			}
			return errors.New("no answer")
		}
		late := func(context.Context) error {
			if joinedAfter = time.Since(began); joinedAfter < 5*time.Second {
				return errors.New("refused")
			}
			return nil
		}
		err := newJoinRetry(0).run(t.Context(), []joinMethod{silent, late})
		if err != nil || joinedAfter > 6*time.Second || completed != 1 {
			t.Errorf("got %v after %v, with %d look-ups completed", err, joinedAfter, completed)
		}
	})
}

func TestRetryMaxIsUsedUpOnlyByEveryWayIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := func(context.Context) error { return errors.New(strings.Repeat("refused\n", 100_000)) }
		attempts, answersAt := 0, 3
		slow := func(context.Context) error {
			time.Sleep(time.Minute)
			if attempts++; attempts == answersAt {
				return nil
			}
			return errors.New("no answer")
		}
		if err := newJoinRetry(2).run(t.Context(), []joinMethod{broken, slow}); err != nil {
			t.Errorf("the last attempt succeeded, but: %v", err)
		}

		attempts, answersAt = 0, 4
		err := newJoinRetry(2).run(t.Context(), []joinMethod{broken, slow})
		if err == nil || attempts != 3 {
			t.Fatalf("got %v after %d attempts", err, attempts)
		}
		if text := err.Error(); !strings.Contains(text, "refused") || !strings.Contains(text, "no answer") || len(text) > 2*maxJoinError {
			t.Errorf("the error has %d bytes: %.200q", len(text), text)
		}
	})
}
