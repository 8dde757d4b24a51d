package events_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

// The keys here also occur in the time that an envelope is first encoded with.
func TestAppendDatesAnEventByTheStoresClockWhateverItsKeys(t *testing.T) {
	for _, now := range []time.Time{time.UnixMilli(1777777777777), time.UnixMilli(5), time.UnixMilli(-777777777777), time.UnixMilli(1e14)} {
		j, err := memjournal.New(&memjournal.Options{Now: func() time.Time { return now }})
		require.NoError(t, err)
		for _, key := range []string{"000", "1000000000000", `:1000000000000,"`} {
			env := events.Envelope{ID: key, Type: key, IdempotencyKey: key + "0", PartitionKey: key, Payload: json.RawMessage(`{"a":1}`)}
			appended, added, err := j.Append(t.Context(), env, nil)
			require.NoError(t, err)
			assert.True(t, added)
			assert.True(t, appended.Envelope.OccurredAt.Equal(now), "%v", now)

			var stored events.Record
			require.NoError(t, j.View(t.Context(), func(ctx context.Context, tx *events.Tx) (err error) {
				stored, err = tx.GetByKey(ctx, key+"0")
				return err
			}))
			text, err := json.Marshal(stored)
			require.NoError(t, err)
			var read events.Record
			require.NoError(t, json.Unmarshal(text, &read), "%v", now)
			assert.True(t, read.Envelope.OccurredAt.Equal(now), "%v", now)
			assert.Equal(t, key, read.Envelope.ID)

			claimed, err := j.Claim(t.Context(), 1, &events.ClaimOptions{Types: []string{key}, IDPrefix: key})
			require.NoError(t, err)
			assert.Len(t, claimed, 1)
		}
		require.NoError(t, j.Close())
	}
}

// An envelope with the zero time is written without occurredAt, which no reader accepts.
func TestAppendRefusesAClockAtTheZeroTime(t *testing.T) {
	j, err := memjournal.New(&memjournal.Options{Now: func() time.Time { return time.Time{} }})
	require.NoError(t, err)
	var odd events.Envelope
	require.NoError(t, json.Unmarshal([]byte(`{"eventType":"t","unknown":1}`), &odd))
	for _, env := range []events.Envelope{{Type: "t"}, odd} {
		_, _, err = j.Append(t.Context(), env, nil)
		assert.ErrorIs(t, err, events.ErrInvalid)
		assert.ErrorContains(t, err, "Options.Now")
	}
	assert.NoError(t, j.Close())
}
