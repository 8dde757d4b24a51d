//go:build unix

package filejournal_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/filejournal"
	"github.com/eventjournal/eventjournal/events/journaltest"
)

func TestConformance(t *testing.T) {
	journaltest.Run(t, func(t *testing.T, now func() time.Time) *events.Journal {
		j, err := filejournal.Open(t.Context(), filepath.Join(t.TempDir(), "events.json"), &filejournal.Options{Now: now})
		require.NoError(t, err)
		return j
	})
}
