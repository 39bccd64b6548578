// Package pause has a sleep that a context can end, and the backoff of the commands that retry.
package pause

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// For waits, and reports whether d passed before ctx ended.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// NewBackOff returns the delays for failures in a row. Their limit doubles from first up to longest,
// and each is in the upper half of its limit, so that clients do not return in step.
func NewBackOff(first, longest time.Duration) *backoff.ExponentialBackOff {
	// The library spreads a delay around its interval: three quarters, give or take a third of that.
	return &backoff.ExponentialBackOff{
		InitialInterval: first * 3 / 4, MaxInterval: longest * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3,
	}
}
