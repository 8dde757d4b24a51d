package journaltest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

// changeEverything makes each kind of change to a journal that prepareChanges filled.
func changeEverything(ctx context.Context, tx *events.Tx) error {
	return errors.Join(
		errOf2(tx.Append(ctx, events.Envelope{ID: "new", Type: "test", IdempotencyKey: "new key"}, nil)),
		errOf(tx.Claim(ctx, 1, inOrder())),
		tx.Extend(ctx, events.NewLease("processing", 1), time.Hour),
		tx.Ack(ctx, events.NewLease("processing", 1)),
		tx.Replay(ctx, "dead", nil),
		tx.Cancel(ctx, "failed"),
		errOf(tx.Purge(ctx, start.Add(time.Hour), nil)),
		tx.SetSidecar(ctx, "plain", raw(`2`)),
		tx.DeleteSidecar(ctx, "doomed"),
		errOf(table(tx).Put(ctx, events.Row{ID: "r1", Value: raw(`2`), Version: 1, Done: start})),
		table(tx).Delete(ctx, "r2", 1),
		errOf(tx.Table("fresh", "t").Put(ctx, events.Row{ID: "r", Value: raw(`1`)})),
	)
}

func (f *fixture) prepareChanges() {
	f.Helper()
	f.addEachState()
	f.setSidecar("plain", `1`)
	f.setSidecar("doomed", `1`)
	f.putRow(events.Row{ID: "r1", Value: raw(`1`), Due: start})
	f.putRow(events.Row{ID: "r2", Value: raw(`1`), Due: start})
}

var txChecks = []check{
	{"Update commits everything together", func(f *fixture) {
		f.prepareChanges()
		f.update(changeEverything)
		f.lists(nil, "pending", "dead", "new")
		f.Equal(events.Processing, f.get("new").State)
		f.Equal([]string{"app", "fresh", "plain"}, f.sidecars())
		f.Equal(`2`, f.sidecar("plain"))
		f.listsRows(nil, "r1")
	}},
	{"an error, a panic or a Goexit undoes everything", func(f *fixture) {
		f.prepareChanges()
		before, stats := f.dump(), f.stats()
		for want, end := range map[string]func() error{
			"boom":      func() error { return errBoom },
			"the panic": func() error { panic("the panic") },
			"goroutine": func() error { runtime.Goexit(); return nil },
		} {
			f.ErrorContains(f.j.Update(f.ctx, func(ctx context.Context, tx *events.Tx) error {
				if err := changeEverything(ctx, tx); err != nil {
					return err
				}
				return end()
			}), want)
			f.Equal(before, f.dump())
		}
		f.Equal(stats.Channels, f.stats().Channels)
		f.ErrorIs(errOf(f.j.GetByKey(f.ctx, "new key")), events.ErrNotFound)
		f.listsRows(&events.RowListOptions{Open: true}, "r1", "r2")
		f.advance(defaultLease)
		f.claim(inOrder(), "pending", "failed")
	}},
	{"a transaction sees its own changes", func(f *fixture) {
		seen, err := inTx(f, f.j.Update, func(ctx context.Context, tx *events.Tx) (seen []string, err error) {
			for _, id := range []string{"a1", "a2", "a1"} {
				_, added, err := tx.Append(ctx, event(id), nil)
				seen = append(seen, fmt.Sprint(added, err))
			}
			for range 2 {
				records, err := tx.Claim(ctx, 5, inOrder())
				seen = append(seen, fmt.Sprint(idsOf(records), err))
			}
			seen = append(seen, fmt.Sprint(tx.Fail(ctx, events.NewLease("a1", 1), errBoom, &events.FailOptions{Dead: true})))
			second, ok, err := tx.ClaimOne(ctx, "a2", &inOrder().Lease)
			seen = append(seen, fmt.Sprint(ok, err, tx.Release(ctx, second.Lease(), nil)))
			for rec, err := range tx.List(ctx, nil) {
				seen = append(seen, fmt.Sprintf("%s %v", rec.State, err))
			}
			return seen, errors.Join(errOf(tx.Get(ctx, "a1")), errOf(tx.GetByKey(ctx, "a2")))
		})
		f.NoError(err)
		f.Equal([]string{"true <nil>", "true <nil>", "false <nil>", "[a1] <nil>", "[] <nil>", "<nil>", "true <nil> <nil>", "dead <nil>", "pending <nil>"}, seen)
	}},
	{"a transaction goes on after a refused call", func(f *fixture) {
		f.setSidecar("app", `1`)
		refused, err := inTx(f, f.j.Update, func(ctx context.Context, tx *events.Tx) (error, error) {
			refused := errors.Join(tx.Ack(ctx, events.Override("missing")), errOf(table(tx).Get(ctx, "r")))
			return refused, errOf2(tx.Append(ctx, event("a"), nil))
		})
		f.NoError(err)
		f.ErrorIs(refused, events.ErrNotFound)
		f.ErrorIs(refused, events.ErrInvalid)
		f.lists(nil, "a")
	}},
	{"a transaction has one time", func(f *fixture) {
		times, err := inTx(f, f.j.Update, func(ctx context.Context, tx *events.Tx) ([]time.Time, error) {
			first, err := tx.Now(ctx)
			f.advance(time.Hour)
			rec, _, appendErr := tx.Append(ctx, event("a"), nil)
			return []time.Time{first, rec.Envelope.OccurredAt}, errors.Join(err, appendErr)
		})
		f.NoError(err)
		f.Equal([]time.Time{start, start}, times)
	}},
	{"OnDead is not called for what was undone", func(f *fixture) {
		f.leased("a")
		f.advance(defaultLease)
		calls := 0
		bury := func(ctx context.Context, tx *events.Tx) error {
			return errOf(tx.Claim(ctx, 1, &events.ClaimOptions{MaxAttempts: 1, OnDead: func(events.Record) { calls++ }}))
		}
		f.refuses(errBoom, func() error {
			return f.j.Update(f.ctx, func(ctx context.Context, tx *events.Tx) error { return errors.Join(bury(ctx, tx), errBoom) })
		})
		f.Zero(calls)
		f.update(bury)
		f.Equal(1, calls)
	}},
	{"View cannot write", func(f *fixture) {
		f.prepareChanges()
		before := f.dump()
		refused := view(f, func(ctx context.Context, tx *events.Tx) (error, error) { return changeEverything(ctx, tx), nil })
		f.ErrorIs(refused, events.ErrReadOnly)
		f.Equal(before, f.dump())
	}},
	{"calling the journal from inside is an error", func(f *fixture) {
		for _, transact := range []func(context.Context, func(context.Context, *events.Tx) error) error{f.j.Update, f.j.View} {
			for _, nested := range []func(context.Context) error{
				func(ctx context.Context) error { return errOf2(f.j.Append(ctx, event("a"), nil)) },
				func(ctx context.Context) error { return errOf(f.j.Get(ctx, "a")) },
				func(ctx context.Context) error { return f.j.Update(ctx, changeEverything) },
				func(ctx context.Context) error { return f.j.Wait(ctx, nil) },
				f.j.Compact,
			} {
				f.ErrorIs(f.await(background(func() error {
					return transact(f.ctx, func(ctx context.Context, _ *events.Tx) error { return nested(ctx) })
				})), events.ErrInvalid)
			}
		}
	}},
	{"a Tx stops working when its function returns", func(f *fixture) {
		kept, err := inTx(f, f.j.Update, func(_ context.Context, tx *events.Tx) (*events.Tx, error) { return tx, nil })
		f.NoError(err)
		f.refuses(events.ErrInvalid, func() error { return errOf2(kept.Append(f.ctx, event("a"), nil)) })
		f.ErrorIs(errOf(kept.Get(f.ctx, "a")), events.ErrInvalid)
	}},
	{"a context that ends midway gives the real result", func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		err := f.j.Update(ctx, func(ctx context.Context, tx *events.Tx) error {
			defer cancel()
			return errOf2(tx.Append(ctx, event("a"), nil))
		})
		if err == nil {
			f.lists(nil, "a")
			return
		}
		f.ErrorIs(err, context.Canceled)
		f.lists(nil)
	}},
}
