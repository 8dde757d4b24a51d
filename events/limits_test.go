package events_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func newJournal(t *testing.T, limits events.Limits) *events.Journal {
	t.Helper()
	j, err := memjournal.New(&memjournal.Options{Limits: limits})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, j.Close()) })
	return j
}

func TestLimitsNameTheFieldThatTheyReject(t *testing.T) {
	for limits, field := range map[events.Limits]string{
		{MaxPayloadBytes: -1}: "MaxPayloadBytes", {MaxDepth: -1}: "MaxDepth", {MaxDepth: 1901}: "MaxDepth",
		{MaxKeyBytes: -1}: "MaxKeyBytes", {MaxErrorBytes: -1}: "MaxErrorBytes",
	} {
		_, err := memjournal.New(&memjournal.Options{Limits: limits})
		require.ErrorIs(t, err, events.ErrInvalid)
		require.ErrorContains(t, err, field)
	}
}

func TestValueLimitsHoldForEveryKindOfValue(t *testing.T) {
	for name, write := range map[string]func(context.Context, *events.Tx, json.RawMessage) error{
		"payload": func(ctx context.Context, tx *events.Tx, value json.RawMessage) error {
			_, _, err := tx.Append(ctx, events.Envelope{Type: "t", Payload: value}, nil)
			return err
		},
		"sidecar": func(ctx context.Context, tx *events.Tx, value json.RawMessage) error {
			return tx.SetSidecar(ctx, "s", value)
		},
		"row": func(ctx context.Context, tx *events.Tx, value json.RawMessage) error {
			_, err := tx.Table("s", "t").Put(ctx, events.Row{ID: string(value), Value: value})
			return err
		},
	} {
		j := newJournal(t, events.Limits{MaxPayloadBytes: 8, MaxDepth: 2})
		for value, field := range map[string]string{`12345678`: "", `123456789`: "MaxPayloadBytes", `[[],{}]`: "", `[[{}]]`: "MaxDepth"} {
			err := j.Update(t.Context(), func(ctx context.Context, tx *events.Tx) error { return write(ctx, tx, json.RawMessage(value)) })
			if field == "" {
				require.NoError(t, err, name)
				continue
			}
			require.ErrorIs(t, err, events.ErrTooLarge, name)
			require.ErrorContains(t, err, field)
		}
	}
}

func TestUnknownKeysAreHeldToTheLimits(t *testing.T) {
	j := newJournal(t, events.Limits{MaxPayloadBytes: 20, MaxDepth: 2})
	for more, want := range map[string]error{`[[]]`: nil, `[[[]]]`: events.ErrTooLarge, strings.Repeat("1", 30): events.ErrTooLarge} {
		_, _, err := j.Append(t.Context(), readEnvelope(t, `{"eventType":"t","more":`+more+`}`), nil)
		require.ErrorIs(t, err, want, more)
	}
}

func TestTheKeyLimitHoldsForEveryName(t *testing.T) {
	j := newJournal(t, events.Limits{MaxKeyBytes: 40})
	for i := range 15 {
		env, lease := events.Envelope{Type: "t"}, events.LeaseOptions{}
		opts, c := events.AppendOptions{Lease: &lease}, &env.Context
		*[]*string{
			&env.ID, &env.Type, &env.CorrelationID, &env.CausationID, &env.IdempotencyKey, &env.PartitionKey, &opts.Channel, &lease.Owner,
			&c.TenantID, &c.EnvironmentID, &c.BotID, &c.ProviderID, &c.ConnectionID, &c.ChatID, &c.ParticipantID,
		}[i] = strings.Repeat("k", 41)
		_, _, err := j.Append(t.Context(), env, &opts)
		require.ErrorIs(t, err, events.ErrTooLarge, "name %d", i)
	}
}

type fragileError struct{ text string }

func (e *fragileError) Error() string { return e.text }

func TestFailCutsAndSurvivesItsCause(t *testing.T) {
	j := newJournal(t, events.Limits{MaxErrorBytes: 5})
	for cause, want := range map[error]string{errors.New("abcd€"): "abcd", errors.New("abcdef"): "abcde", (*fragileError)(nil): "<nil>"} {
		rec, _, err := j.Append(t.Context(), events.Envelope{Type: "t"}, &events.AppendOptions{Lease: &events.LeaseOptions{}})
		require.NoError(t, err)
		require.NoError(t, j.Fail(t.Context(), rec.Lease(), cause, nil))
		rec, err = j.Get(t.Context(), rec.Envelope.ID)
		require.NoError(t, err)
		require.Equal(t, want, rec.LastError)
	}
}
