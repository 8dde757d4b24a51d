package worker_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/worker"
)

var followUps = &events.AppendOptions{Channel: "follow-ups"}

// emit gives a job a follow-up with a random id, so that a second one would show.
func emit(job *worker.Job) { job.Emit(events.Envelope{Type: "follow-up"}, followUps) }

func causes(t testing.TB, j *events.Journal) (ids []string) {
	t.Helper()
	for _, rec := range listAll(t, j, &events.ListOptions{Channel: followUps.Channel, Order: events.AppendOrder}) {
		ids = append(ids, rec.Envelope.CausationID)
	}
	return ids
}

func TestEmitFillsInWhatTheHandlerLeftEmpty(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.put(events.Envelope{ID: "a", Type: "job", CorrelationID: "request", Context: events.Context{TenantID: "acme"}}, nil)
		r.drain(worker.Options{}, func(_ context.Context, job *worker.Job) error {
			payload := []byte("1")
			job.Emit(events.Envelope{ID: "b", Type: "next", Payload: payload}, followUps)
			payload[0] = '2'
			job.Emit(events.Envelope{ID: "c", Type: "next", CausationID: "x", CorrelationID: "y", Context: events.Context{BotID: "z"}},
				&events.AppendOptions{DueAt: r.began.Add(time.Hour)})
			return nil
		})
		b, c := r.get("b").Envelope, r.get("c").Envelope
		assert.Equal(t, []string{"a", "request", "acme", "1"}, []string{b.CausationID, b.CorrelationID, b.Context.TenantID, string(b.Payload)})
		assert.Equal(t, []string{"x", "y", "default"}, []string{c.CausationID, c.CorrelationID, c.Context.TenantID})
		assert.Equal(t, time.Hour, r.get("c").NextAttemptAt.Sub(r.began))
	})
}

func TestOnlyTheAttemptThatSucceedsHasEffects(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.add("a")
		r.drain(worker.Options{}, func(_ context.Context, job *worker.Job) error {
			emit(job)
			return []error{errBoom, worker.Snooze(time.Second), nil}[job.FencingToken-1]
		})
		assert.Equal(t, []string{"a"}, causes(t, r.Journal))
	})
}

func TestAVersionConflictFailsTheAttemptAndLosesNoUpdate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		counter := func(tx *events.Tx) events.Table { return tx.Table("app", "counters") }
		read := func() (row events.Row) {
			assert.NoError(t, r.View(t.Context(), func(ctx context.Context, tx *events.Tx) (err error) {
				if row, err = counter(tx).Get(ctx, "n"); errors.Is(err, events.ErrNotFound) {
					return nil
				}
				return err
			}))
			return row
		}
		r.add("a", "b", "c", "d")
		r.drain(worker.Options{}, func(_ context.Context, job *worker.Job) error {
			row := read()
			n, _ := strconv.Atoi(string(row.Value))
			row.Value = []byte(strconv.Itoa(n + 1))
			time.Sleep(time.Second)
			emit(job)
			job.OnAck(func(ctx context.Context, tx *events.Tx) error {
				_, err := counter(tx).Put(ctx, row)
				return err
			})
			return nil
		})
		assert.Equal(t, "4", string(read().Value))
		assert.ElementsMatch(t, []string{"a", "b", "c", "d"}, causes(t, r.Journal))
		assert.ErrorIs(t, r.outcomes.all()[3].Err, events.ErrConflict)
		assert.Equal(t, worker.Retried, r.outcomes.all()[3].Result)
	})
}

func TestOneJobsTroubleLeavesTheOthersInItsCommitAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		onAck := func(fn func() error) func(*worker.Job) {
			return func(job *worker.Job) { job.OnAck(func(context.Context, *events.Tx) error { return fn() }) }
		}
		jobs := map[string]struct {
			do   func(*worker.Job)
			want worker.Result
		}{
			"fine":      {func(*worker.Job) {}, worker.Done},
			"also fine": {onAck(func() error { return nil }), worker.Done},
			"error":     {onAck(func() error { return errBoom }), worker.Retried},
			"not stale": {onAck(func() error { return events.ErrStaleLease }), worker.Retried},
			"not fatal": {onAck(func() error { return events.ErrClosed }), worker.Retried},
			"permanent": {onAck(func() error { return worker.Permanent(errBoom) }), worker.Dead},
			"panic":     {onAck(func() error { panic("oh no") }), worker.Retried},
			"Goexit":    {onAck(func() error { runtime.Goexit(); return nil }), worker.Retried},
			"nil":       {func(job *worker.Job) { job.OnAck(nil) }, worker.Retried},
			"bad emit":  {func(job *worker.Job) { job.Emit(events.Envelope{}, nil) }, worker.Retried},
			"stale":     {func(*worker.Job) { assert.NoError(t, r.Ack(t.Context(), events.Override("stale"))) }, worker.Stale},
		}
		for id := range jobs {
			r.add(id)
		}
		// While the commit of this one is held up, all the others finish.
		r.add("first")
		w := r.worker(worker.Options{Concurrency: 20, Backoff: func(int) time.Duration { return time.Hour }}, func(_ context.Context, job *worker.Job) error {
			if job.Envelope.ID == "first" {
				r.store.intercept(func(commit func() error) error {
					r.store.heal()
					time.Sleep(2 * time.Second)
					return commit()
				})
				return nil
			}
			time.Sleep(time.Second)
			emit(job)
			jobs[job.Envelope.ID].do(job)
			return nil
		})
		r.start(w)
		pass(3 * time.Second)
		require.Len(t, r.outcomes.all(), len(jobs)+1)
		for _, o := range r.outcomes.all()[1:] {
			assert.Equal(t, jobs[o.Record.Envelope.ID].want, o.Result, o.Record.Envelope.ID)
		}
		assert.ElementsMatch(t, []string{"fine", "also fine"}, causes(t, r.Journal))
		assert.Empty(t, r.errs.all())
	})
}
