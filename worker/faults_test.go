package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/worker"
)

var commitFaults = []struct {
	name  string
	fault func(commit func() error) error
}{
	{"refused", func(func() error) error { return errDisk }},
	{"unknown, not stored", func(func() error) error { return events.ErrOutcomeUnknown }},
	{"unknown, stored", func(commit func() error) error {
		if err := commit(); err != nil {
			return err
		}
		return events.ErrOutcomeUnknown
	}},
}

func TestAnyOneFailedCommitRepeatsAndLosesNothing(t *testing.T) {
	for _, tc := range commitFaults {
		for nth := int64(1); nth <= 4; nth++ {
			t.Run(fmt.Sprint(tc.name, " ", nth), func(t *testing.T) {
				inBubble(t, func(t *testing.T, r *rig) {
					r.add("a", "bad", "c")
					r.store.intercept(func(commit func() error) error {
						if r.store.updates.Load() == nth {
							return tc.fault(commit)
						}
						return commit()
					})
					w := r.drain(worker.Options{Concurrency: 1, MaxAttempts: 1, Owner: "me"}, func(_ context.Context, job *worker.Job) error {
						if emit(job); job.Envelope.ID == "bad" {
							return errBoom
						}
						return nil
					})
					assert.Equal(t, worker.Metrics{Started: 3, Done: 2, Dead: 1, JournalErrors: 1}, w.Metrics())
					assert.ElementsMatch(t, []string{"a", "c"}, causes(t, r.Journal))
					assert.Equal(t, []events.Record{r.get("bad")}, r.dead.all())
					assert.Len(t, r.errs.all(), 1)
					assert.Less(t, r.elapsed(), time.Second, "no lease was waited out")
				})
			})
		}
	}
}

func TestAClaimThatWasNotStoredIsNotMistakenForAnothers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.add("a")
		r.store.rehearse.Store(true)
		r.store.intercept(func(commit func() error) error {
			assert.ErrorIs(t, commit(), errRerun)
			r.store.rehearse.Store(false)
			r.store.heal()
			return events.ErrOutcomeUnknown
		})
		w := r.worker(worker.Options{}, succeed)
		r.start(w)
		theirs := r.crash("a", "other", time.Hour)
		pass(time.Minute)
		assert.Zero(t, w.Metrics().Started)
		assert.Equal(t, theirs, r.get("a"))
	})
}

func TestOrderAndEffectsHoldOnAStoreThatFailsAtRandom(t *testing.T) {
	for seed := range uint64(10) {
		inBubble(t, func(t *testing.T, r *rig) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			roll := func(n int) int { mu.Lock(); defer mu.Unlock(); return random.IntN(n) }
			want := map[byte][]string{}
			for i := range 60 {
				id := fmt.Sprintf("%c%d", 'a'+i%5, i)
				r.add(id)
				want[id[0]] = append(want[id[0]], id)
			}
			r.store.intercept(func(commit func() error) error {
				if n := roll(10); n < len(commitFaults) {
					return commitFaults[n].fault(commit)
				}
				return commit()
			})
			var running sync.Map
			var successes atomic.Int32
			for range 3 {
				r.start(r.worker(worker.Options{Ordered: true, Concurrency: 2, MaxAttempts: -1}, func(_ context.Context, job *worker.Job) error {
					_, busy := running.LoadOrStore(job.Envelope.PartitionKey, true)
					assert.False(t, busy, "seed %d", seed)
					defer running.Delete(job.Envelope.PartitionKey)
					time.Sleep(time.Duration(roll(3)) * time.Second)
					if emit(job); roll(5) == 0 {
						return errBoom
					}
					successes.Add(1)
					return nil
				}))
			}
			pass(10 * time.Minute)
			got := map[byte][]string{}
			for _, id := range causes(t, r.Journal) {
				got[id[0]] = append(got[id[0]], id)
			}
			assert.Equal(t, want, got, "seed %d", seed)
			assert.EqualValues(t, 60, successes.Load(), "seed %d", seed)
		})
	}
}

func TestAWorkerOutlivesAnOutageAndStoresWhatFinishedInIt(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.add("finishes", "lapses")
		w := r.worker(worker.Options{MaxAttempts: 1}, func(ctx context.Context, job *worker.Job) error {
			switch {
			case job.Envelope.ID == "finishes":
				time.Sleep(time.Second)
			case !job.IsReplay():
				<-ctx.Done()
				assert.ErrorIs(t, context.Cause(ctx), events.ErrStaleLease)
				assert.Equal(t, 30*time.Second, r.elapsed())
			}
			return ctx.Err()
		})
		r.start(w)
		r.store.failWith(events.ErrLockTimeout)
		pass(10 * time.Minute)
		assert.ErrorIs(t, r.errs.all()[0], events.ErrLockTimeout)
		assert.Less(t, r.store.updates.Load(), int64(600), "it backs off")
		r.store.heal()
		pass(time.Minute)
		assert.Len(t, r.records(&events.ListOptions{State: events.Done}), 2)
		assert.EqualValues(t, 3, w.Metrics().Started)
	})
}

func TestAClosedOrDamagedJournalEndsRun(t *testing.T) {
	for want, breakIt := range map[error]func(*rig){
		events.ErrClosed:  func(r *rig) { assert.NoError(t, r.faulty.Close()) },
		events.ErrCorrupt: func(r *rig) { r.store.failWith(&events.CorruptError{Line: 1}); r.add("b") },
	} {
		for _, concurrency := range []int{1, 2} {
			inBubble(t, func(t *testing.T, r *rig) {
				r.add("a")
				time.AfterFunc(time.Second, func() { breakIt(r) })
				w := r.worker(worker.Options{Concurrency: concurrency}, untilCancelled)
				assert.ErrorIs(t, w.Run(t.Context()), want)
				assert.LessOrEqual(t, r.elapsed(), 10*time.Second)
				assert.Zero(t, w.Metrics().Running)
			})
		}
	}
}

func TestAReadOnlyJournalEndsRun(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.store.failWith(events.ErrReadOnly)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, r.worker(worker.Options{}, succeed).Run(ctx), events.ErrReadOnly)
		assert.Zero(t, r.elapsed())
	})
}

func TestStoppingDuringAnOutageEndsAndSaysWhatWasNotStored(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.add("a")
		stop := r.start(r.worker(worker.Options{}, untilCancelled))
		r.store.failWith(errDisk)
		require.NoError(t, stop())
		assert.Equal(t, 10*time.Second, r.elapsed())
		assert.ErrorContains(t, errors.Join(r.errs.all()...), `event "a": the worker stopped before it could store`)
	})
}

func TestAClaimOfUnknownOutcomeIsGivenBackOnStopping(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.add("a")
		r.store.intercept(commitFaults[2].fault)
		w := r.worker(worker.Options{}, succeed)
		stop := r.start(w)
		r.store.heal()
		require.NoError(t, stop())
		assert.Zero(t, w.Metrics().Started)
		assert.Equal(t, events.Pending, r.get("a").State)
		assert.Zero(t, r.get("a").Attempts)
	})
}
