package backoff_test

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/eventjournal/eventjournal/internal/backoff"
)

// Under the race detector, this crashes if Sleep sets timers that are already due.
func TestSleepingForNoTimeIsSafeInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var sleepers sync.WaitGroup
		for range 8 {
			sleepers.Go(func() {
				for range 20_000 {
					backoff.Sleep(t.Context(), 0)
				}
			})
		}
		sleepers.Wait()
		assert.Zero(t, time.Since(start))
	})
}

func TestDelayDoublesUpToItsLimitWithJitter(t *testing.T) {
	for failure, full := range map[int]time.Duration{-1: time.Second, 1: time.Second, 3: 4 * time.Second, 7: time.Minute, 64: time.Minute, math.MaxInt: time.Minute} {
		seen := map[time.Duration]bool{}
		for range 100 {
			d := backoff.Delay(time.Second, time.Minute, failure)
			assert.LessOrEqual(t, d, full)
			assert.GreaterOrEqual(t, d, full*3/4)
			seen[d] = true
		}
		assert.Greater(t, len(seen), 50)
	}
	assert.Zero(t, backoff.Delay(-1, time.Minute, 1))
}
