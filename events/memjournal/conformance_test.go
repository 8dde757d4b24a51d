package memjournal_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/journaltest"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func TestConformance(t *testing.T) {
	journaltest.Run(t, func(t *testing.T, now func() time.Time) *events.Journal {
		j, err := memjournal.New(&memjournal.Options{Now: now})
		require.NoError(t, err)
		return j
	})
}
