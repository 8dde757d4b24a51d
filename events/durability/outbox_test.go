package durability_test

import (
	"context"
	"encoding/json"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/outboxtest"
	"github.com/eventjournal/eventjournal/events/filejournal"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
)

// backendOver returns a function that takes an Open's results.
func backendOver(t *testing.T, opts *durability.Options) func(*events.Journal, error) *durability.Backend {
	return func(j *events.Journal, err error) *durability.Backend {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, j.Close()) })
		b, err := durability.New(j, opts)
		require.NoError(t, err)
		return b
	}
}

func needFiles(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the file journals do not run on Windows")
	}
}

func TestOutboxInMemory(t *testing.T) {
	outboxtest.Run(t, func(t *testing.T, now func() time.Time) *durability.Backend {
		return backendOver(t, nil)(memjournal.New(&memjournal.Options{Now: now}))
	})
}

func TestOutboxInAFileJournal(t *testing.T) {
	needFiles(t)
	outboxtest.Run(t, func(t *testing.T, now func() time.Time) *durability.Backend {
		path := filepath.Join(t.TempDir(), "events.json")
		return backendOver(t, nil)(filejournal.Open(t.Context(), path, &filejournal.Options{Now: now, NoSync: true}))
	})
}

func TestOutboxInASharedJournal(t *testing.T) {
	needFiles(t)
	outboxtest.Run(t, func(t *testing.T, now func() time.Time) *durability.Backend {
		path := filepath.Join(t.TempDir(), "events.json")
		return backendOver(t, nil)(sharedjournal.Open(t.Context(), path, &sharedjournal.Options{Now: now, NoSync: true, CompactEvery: 50}))
	})
}

func TestOutboxInAnotherStore(t *testing.T) {
	outboxtest.Run(t, func(t *testing.T, now func() time.Time) *durability.Backend {
		return backendOver(t, &durability.Options{Outbox: newMapStore(now)})(memjournal.New(nil))
	})
}

// withRow returns a backend whose outbox has one open row with this value.
func withRow(t *testing.T, value string) *durability.Backend {
	b := backendOver(t, nil)(memjournal.New(nil))
	sidecar := `{"version":1,"tables":{"outbox":[["k",` + value + `,7,1.5,null]]}}`
	require.NoError(t, b.Journal().Update(t.Context(), func(ctx context.Context, tx *events.Tx) error {
		return tx.SetSidecar(ctx, "botwa.outbox", json.RawMessage(sidecar))
	}))
	return b
}

func TestUnknownKeysAndOddNumbersSurviveEveryChange(t *testing.T) {
	const odd = `"State":"x","extra":{"big":90071992547409931,"cut":"\ud83d"},"createdAt":1e+21,"content":"<\udc00>"`
	value := `{"key":"k","chatId":"c",` + odd + `,"raw":"RAW","state":"pending","attempts":2.0,"nextAttemptAt":1.5}`
	quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "RAW", `\ud800`).Replace(value) + `"`
	box := withRow(t, quoted).Outbox()

	sends, err := box.ClaimDue(t.Context(), 1, &durability.ClaimOptions{Lease: events.LeaseOptions{Ordered: true}})
	require.NoError(t, err)
	require.Len(t, sends, 1)
	require.Equal(t, 3, sends[0].Attempts)
	_, err = box.MarkSent(t.Context(), sends[0].Lease(), nil)
	require.NoError(t, err)

	send, err := box.Get(t.Context(), "k")
	require.NoError(t, err)
	text, err := send.MarshalJSON()
	require.NoError(t, err)
	require.Contains(t, string(text), odd+`,"raw":"\ud800","state":"sent","attempts":3,"nextAttemptAt":1.5`)
}

func TestAnUnreadableSendIsNamedAndCanBeDiscarded(t *testing.T) {
	for _, value := range []string{`"{"`, `"[]"`, `"{\"chatId\":\"c\",\"state\":\"lost\"}"`, `"{\"chatId\":\"c\",\"state\":\"failed\",\"nextAttemptAt\":\"soon\"}"`} {
		box := withRow(t, value).Outbox()
		_, err := box.ClaimDue(t.Context(), 1, nil)
		require.ErrorIs(t, err, events.ErrCorrupt)
		require.ErrorContains(t, err, `send "k"`)
		require.NoError(t, box.Discard(t.Context(), "k", nil))
		_, err = box.ClaimDue(t.Context(), 1, nil)
		require.NoError(t, err)
	}
}

func TestASendThatWasRecordedCanTakeEveryOutcome(t *testing.T) {
	const limit = 4096
	long := strings.Repeat("x", 1000)
	for name, c := range map[string]struct{ owner, id, native, failure, wantRef string }{
		"small":        {"bot", "7", "n", "no", `{"id":"7","chatId":"c","native":"n"}`},
		"long details": {"bot", "7", long, long, `{"id":"7","chatId":"c"}`},
		"all long":     {long, long, long, strings.Repeat("\x00", 1000), ""},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			box := backendOver(t, nil)(memjournal.New(&memjournal.Options{Limits: events.Limits{MaxPayloadBytes: limit}})).Outbox()
			var content json.RawMessage
			for size, added := limit, false; !added; size-- { // the largest that is accepted
				var err error
				content = json.RawMessage(`"` + strings.Repeat("x", size) + `"`)
				if _, added, err = box.Put(ctx, durability.NewSend{Key: "k", ChatID: "c", Content: content}, nil); !added {
					require.ErrorIs(t, err, events.ErrTooLarge)
				}
			}
			begin := func() durability.Lease {
				send, ok, err := box.Begin(ctx, "k", &events.LeaseOptions{Owner: c.owner})
				require.NoError(t, err)
				require.True(t, ok)
				return send.Lease()
			}
			cause := durability.SendError{Code: json.RawMessage("503"), Message: c.failure}
			send, err := box.MarkFailed(ctx, begin(), cause, nil)
			require.NoError(t, err)
			if c.wantRef != "" {
				require.ErrorContains(t, send.LastError, "(503): "+c.failure[:2])
			}
			_, err = box.ResolveAmbiguous(ctx, begin(), durability.Unknown, &cause)
			require.NoError(t, err)
			require.NoError(t, box.Retry(ctx, "k", nil))
			_, err = box.MarkSent(ctx, begin(), json.RawMessage(`{"id":"`+c.id+`","chatId":"c","native":"`+c.native+`"}`))
			require.NoError(t, err)

			send, err = box.Get(ctx, "k")
			require.NoError(t, err)
			require.Equal(t, durability.Sent, send.State)
			require.Equal(t, content, send.Content)
			require.Equal(t, c.wantRef, string(send.Ref))
		})
	}
}

// countingStore counts the pages that are read.
type countingStore struct {
	*mapStore
	pages int
}

func (s *countingStore) Rows(ctx context.Context, scope string, q driver.RowQuery) ([]*driver.Row, bool, float64, error) {
	s.pages++
	return s.mapStore.Rows(ctx, scope, q)
}

func TestAListingOfOpenSendsReadsNoFurtherThanItsLimit(t *testing.T) {
	store := &countingStore{mapStore: newMapStore(time.Now)}
	box := backendOver(t, &durability.Options{Outbox: store})(memjournal.New(nil)).Outbox()
	for i := range 200 { // each mentions a cause, and every tenth has it
		n := durability.NewSend{Key: strconv.Itoa(i), ChatID: "c", CausationID: "cause " + strconv.Itoa(i%10), Content: json.RawMessage(`"cause 3"`)}
		_, _, err := box.Put(t.Context(), n, nil)
		require.NoError(t, err)
	}
	var keys []string
	for send, err := range box.List(t.Context(), &durability.OutboxListOptions{Open: true, CausationID: "cause 3", Limit: 2}) {
		require.NoError(t, err)
		keys = append(keys, send.Key)
	}
	require.Equal(t, []string{"3", "13"}, keys)
	require.Equal(t, 1, store.pages)
}
