// Package backoff spaces out retries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Delay returns the wait after the given failure, counted from 1. It starts at
// first and doubles up to limit, less a random part of up to a quarter, so that
// things that failed together do not come back together.
func Delay(first, limit time.Duration, failure int) time.Duration {
	if first <= 0 || limit <= 0 {
		return 0
	}
	d := limit
	if doublings := max(failure, 1) - 1; first <= limit>>doublings {
		d = first << doublings
	}
	return d - rand.N(d/4+1)
}

// Sleep waits for d, and reports whether ctx is still alive afterwards.
func Sleep(ctx context.Context, d time.Duration) bool {
	// No timer of ours is due when it is set. In a synctest bubble, two of those that fire
	// at once share the race detector's context, and crash the test (Go 1.26).
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
