//go:build unix

package throttle_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events/durability/throttle"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
)

func TestAPauseOutlastsARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bot.json")
	now := time.Now()
	run := func(step func(*throttle.Limiter)) {
		j, err := sharedjournal.Open(t.Context(), path, &sharedjournal.Options{Now: func() time.Time { return now }})
		require.NoError(t, err)
		l, err := throttle.New(j, nil)
		require.NoError(t, err)
		step(l)
		require.NoError(t, j.Close())
	}
	run(func(l *throttle.Limiter) { require.NoError(t, l.Pause(t.Context(), "a", 30*time.Second)) })
	for _, want := range []time.Duration{20001 * time.Millisecond, 10001 * time.Millisecond, time.Millisecond, 0} {
		now = now.Add(10 * time.Second)
		run(func(l *throttle.Limiter) {
			wait, err := l.Take(t.Context(), "a")
			require.NoError(t, err)
			require.Equal(t, want, wait)
		})
	}
}
