//go:build unix

package sharedjournal_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
)

// BenchmarkJobCostByKept reports what a job (append, claim, ack) costs with 100,000
// finished jobs kept, as a multiple of its cost with 1,000. The two journals take
// turns, so the ratio holds on a busy machine. NoSync keeps a flush from hiding it.
func BenchmarkJobCostByKept(b *testing.B) {
	small, large := newKeptJournal(b, 1000), newKeptJournal(b, 100_000)
	for b.Loop() {
		small.turn(b)
		large.turn(b)
	}
	jobs := float64(b.N * jobsPerTurn)
	b.ReportMetric(0, "ns/op") // it would include the copying
	b.ReportMetric(float64(small.spent)/jobs, "ns/job@1k")
	b.ReportMetric(float64(large.spent)/jobs, "ns/job@100k")
	b.ReportMetric(float64(large.spent)/float64(small.spent), "ratio")
}

const jobsPerTurn = 250

var benchEvent = events.Envelope{Type: "job", Payload: json.RawMessage(`"` + strings.Repeat("x", 254) + `"`)}

// keptJournal is a journal that starts again from its seed whenever it has doubled.
type keptJournal struct {
	seed, dir  string
	journal    *events.Journal
	kept, jobs int
	spent      time.Duration
}

func newKeptJournal(b *testing.B, kept int) *keptJournal {
	k := &keptJournal{seed: b.TempDir(), dir: filepath.Join(b.TempDir(), "copy"), kept: kept}
	k.open(b, k.seed)
	b.Cleanup(func() { require.NoError(b, k.journal.Close()) })
	require.NoError(b, k.journal.Update(b.Context(), func(ctx context.Context, tx *events.Tx) error {
		for range kept {
			rec, _, err := tx.Append(ctx, benchEvent, &events.AppendOptions{Lease: new(events.LeaseOptions)})
			if err != nil {
				return err
			}
			if err := tx.Ack(ctx, rec.Lease()); err != nil {
				return err
			}
		}
		return nil
	}))
	k.restart(b)
	return k
}

func (k *keptJournal) open(b *testing.B, dir string) {
	j, err := sharedjournal.Open(b.Context(), filepath.Join(dir, "events.json"), &sharedjournal.Options{NoSync: true})
	require.NoError(b, err)
	k.journal = j
}

func (k *keptJournal) restart(b *testing.B) {
	stats, err := k.journal.Stats(b.Context())
	require.NoError(b, err)
	require.Equal(b, k.kept+k.jobs, stats.Total.Done)
	require.NoError(b, k.journal.Close())
	require.NoError(b, os.RemoveAll(k.dir))
	require.NoError(b, os.CopyFS(k.dir, os.DirFS(k.seed)))
	k.open(b, k.dir)
	k.jobs = 0
}

func (k *keptJournal) turn(b *testing.B) {
	if k.jobs >= k.kept {
		k.restart(b)
	}
	ctx, start := b.Context(), time.Now()
	for range jobsPerTurn {
		if _, _, err := k.journal.Append(ctx, benchEvent, nil); err != nil {
			b.Fatal(err)
		}
		recs, err := k.journal.Claim(ctx, 1, nil)
		if err != nil || len(recs) != 1 {
			b.Fatalf("claimed %d: %v", len(recs), err)
		}
		if err := k.journal.Ack(ctx, recs[0].Lease()); err != nil {
			b.Fatal(err)
		}
	}
	k.spent += time.Since(start)
	k.jobs += jobsPerTurn
}
