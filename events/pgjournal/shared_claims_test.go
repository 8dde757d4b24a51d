package pgjournal_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
)

func TestConcurrentClaimsShareCommitsAndNoRecord(t *testing.T) {
	t.Parallel()
	const n, claimers = 240, 24
	for _, inOrder := range []bool{false, true} {
		url, prefix := newJournalURL(t), uniqueName()
		j := open(t, url, nil)
		var live, spent []string
		require.NoError(t, events.Copy(t.Context(), j, filled(t, n, func(i int, rec *events.Record) {
			rec.Envelope.ID, rec.Envelope.Type = fmt.Sprint(prefix, i), fmt.Sprint("type", i%2)
			if i%7 != 0 {
				live = append(live, rec.Envelope.ID)
				return
			}
			rec.State, rec.Attempts, rec.FencingToken, rec.LeaseUntil = events.Processing, 1, 1, time.Unix(1, 0)
			spent = append(spent, rec.Envelope.ID)
		})))
		var (
			mu           sync.Mutex
			leased, dead []string
		)
		note := func(list *[]string, records ...events.Record) {
			mu.Lock()
			defer mu.Unlock()
			*list = append(*list, ids(records)...)
		}
		together(t, claimers, func(i int) error {
			opts := &events.ClaimOptions{
				Lease:       events.LeaseOptions{Ordered: inOrder, Duration: time.Hour},
				MaxAttempts: 1, OnDead: func(rec events.Record) { note(&dead, rec) },
			}
			if i%3 == 0 {
				opts.Types = []string{"type1"}
			}
			if i == 0 { // its mistake is its own
				_, err := j.Claim(t.Context(), 1, &events.ClaimOptions{Lease: events.LeaseOptions{Duration: -1}})
				if !errors.Is(err, events.ErrInvalid) {
					return errors.Join(errors.New("a negative lease was not refused"), err)
				}
			}
			for {
				records, err := j.Claim(t.Context(), 1+i%2, opts)
				if note(&leased, records...); len(records) == 0 {
					return err
				}
			}
		})
		note(&leased, claim(t, j, n, &events.ClaimOptions{MaxAttempts: 1, OnDead: func(rec events.Record) { note(&dead, rec) }})...)
		require.ElementsMatch(t, live, leased)
		require.ElementsMatch(t, spent, dead)
		commits := queryOne[int](t, connect(t, url), "SELECT count(DISTINCT xmin::text) FROM eventjournal.records WHERE substr(id, 1, $1) = $2", len(prefix), []byte(prefix))
		require.Less(t, commits, len(live)/2, "no claim took more than two")
	}
}
