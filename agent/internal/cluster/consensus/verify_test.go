package consensus

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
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
