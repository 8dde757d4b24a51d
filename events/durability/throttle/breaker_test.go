package throttle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
)

var errDown = errors.New("down")

func try(t *testing.T, b *Breaker, result error) error {
	return b.Do(t.Context(), func(context.Context) error { return result }, nil)
}

func openBreaker(t *testing.T) *Breaker {
	b, err := NewBreaker(nil)
	require.NoError(t, err)
	for range 5 {
		require.False(t, b.Open())
		require.Equal(t, errDown, try(t, b, errDown))
	}
	require.True(t, b.Open())
	return b
}

func TestABreakerRefusesUntilATrialSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBreaker(t)
		for _, trial := range []error{errDown, nil} {
			time.Sleep(10 * time.Second)
			refused := Classify(try(t, b, nil))
			require.ErrorIs(t, refused, ErrOpen)
			require.Equal(t, Retryable, refused.Class)
			require.Equal(t, 20001*time.Millisecond, refused.RetryAfter)
			time.Sleep(refused.RetryAfter)
			require.Equal(t, trial, try(t, b, trial))
		}
		assert.False(t, b.Open())
	})
}

func TestOnlyOneTrialRunsAndItsPanicEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBreaker(t)
		time.Sleep(time.Minute)
		assert.PanicsWithValue(t, "bug", func() {
			_ = b.Do(t.Context(), func(context.Context) error {
				assert.ErrorIs(t, try(t, b, nil), ErrOpen)
				panic("bug")
			}, nil)
		})
		time.Sleep(time.Minute)
		assert.NoError(t, try(t, b, nil))
	})
}

func TestOnlyADependencysFailuresOpenABreaker(t *testing.T) {
	for result, opens := range map[error]bool{
		errDown:                    true,
		context.DeadlineExceeded:   true,
		context.Canceled:           false,
		&Error{Class: Permanent}:   false,
		&Error{Class: RateLimited}: false,
	} {
		b, err := NewBreaker(&BreakerOptions{Failures: 1, Cooldown: time.Hour})
		require.NoError(t, err)
		require.Equal(t, result, try(t, b, result))
		assert.Equal(t, opens, b.Open(), result)
	}
}

func TestBadBreakerOptionsAreNamed(t *testing.T) {
	for field, opts := range map[string]BreakerOptions{"Failures": {Failures: -1}, "Cooldown": {Cooldown: -1}} {
		_, err := NewBreaker(&opts)
		require.ErrorIs(t, err, events.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
}
