package journaltest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

type raw = json.RawMessage

// table is the table that the checks use when one is enough.
func table(tx *events.Tx) events.Table { return tx.Table("app", "rows") }

func (f *fixture) sidecars() []string {
	f.Helper()
	return view(f, func(ctx context.Context, tx *events.Tx) ([]string, error) { return tx.Sidecars(ctx) })
}

func (f *fixture) sidecar(name string) string {
	f.Helper()
	return string(view(f, func(ctx context.Context, tx *events.Tx) (raw, error) { return tx.Sidecar(ctx, name) }))
}

func (f *fixture) setSidecar(name, value string) {
	f.Helper()
	f.update(func(ctx context.Context, tx *events.Tx) error { return tx.SetSidecar(ctx, name, raw(value)) })
}

func (f *fixture) tryPutRow(row events.Row) (events.Row, error) {
	return inTx(f, f.j.Update, func(ctx context.Context, tx *events.Tx) (events.Row, error) { return table(tx).Put(ctx, row) })
}

func (f *fixture) putRow(row events.Row) events.Row {
	f.Helper()
	row, err := f.tryPutRow(row)
	f.NoError(err)
	return row
}

func (f *fixture) getRow(id string) (events.Row, error) {
	return inTx(f, f.j.View, func(ctx context.Context, tx *events.Tx) (events.Row, error) { return table(tx).Get(ctx, id) })
}

func (f *fixture) deleteRow(id string, version int64) error {
	return f.j.Update(f.ctx, func(ctx context.Context, tx *events.Tx) error { return table(tx).Delete(ctx, id, version) })
}

func (f *fixture) listsRows(opts *events.RowListOptions, want ...string) {
	f.Helper()
	f.Equal(want, view(f, func(ctx context.Context, tx *events.Tx) (ids []string, err error) {
		for row, err := range table(tx).List(ctx, opts) {
			if err != nil {
				return nil, err
			}
			ids = append(ids, row.ID)
		}
		return ids, nil
	}), "the rows of %+v", opts)
}

var sidecarChecks = []check{
	{"hold any JSON value as it is", func(f *fixture) {
		f.Empty(f.sidecars())
		for _, value := range []string{`null`, `""`, `{"z":12345678901234567890,"a":1.0,"z":"<\u0000\ud83d>"}`, `{"version":2,"tables":{}}`} {
			f.setSidecar("b", " "+value+"\n")
			f.Equal(value, f.sidecar("b"))
		}
		f.setSidecar("B", `1`)
		f.setSidecar("a", `1`)
		f.Equal([]string{"B", "a", "b"}, f.sidecars())
		f.update(func(ctx context.Context, tx *events.Tx) error {
			return errors.Join(tx.DeleteSidecar(ctx, "b"), tx.DeleteSidecar(ctx, "missing"))
		})
		f.Equal([]string{"B", "a"}, f.sidecars())
		f.ErrorIs(f.j.View(f.ctx, func(ctx context.Context, tx *events.Tx) error { return errOf(tx.Sidecar(ctx, "b")) }), events.ErrNotFound)
	}},
	{"refuse reserved names and broken values", func(f *fixture) {
		for name, value := range map[string]string{"": `1`, `row:["a","b","c"]`: `1`, "broken": `{`, "empty": ``} {
			f.refuses(events.ErrInvalid, func() error {
				return f.j.Update(f.ctx, func(ctx context.Context, tx *events.Tx) error { return tx.SetSidecar(ctx, name, raw(value)) })
			})
		}
		f.refuses(events.ErrInvalid, func() error { return errOf(f.tryPutRow(events.Row{ID: "r", Value: raw(`{`)})) })
	}},
	{"rows are compared and set", func(f *fixture) {
		f.ErrorIs(errOf(f.getRow("r")), events.ErrNotFound)
		f.refuses(events.ErrConflict, func() error { return errOf(f.tryPutRow(events.Row{ID: "r", Value: raw(`1`), Version: 1})) })
		row := f.putRow(events.Row{ID: "r", Value: raw(`{"n": 1}`), Due: start})
		f.Equal(events.Row{ID: "r", Value: raw(`{"n":1}`), Version: 1, Due: start}, row)
		f.refuses(events.ErrConflict, func() error { return errOf(f.tryPutRow(events.Row{ID: "r", Value: raw(`2`)})) })
		f.putRow(events.Row{ID: "r", Value: raw(`2`), Version: 1, Done: start})
		row, err := f.getRow("r")
		f.NoError(err)
		f.Equal(events.Row{ID: "r", Value: raw(`2`), Version: 2, Done: start}, row)
		f.refuses(events.ErrConflict, func() error { return f.deleteRow("r", 1) })
		f.NoError(f.deleteRow("r", 2))
		f.NoError(f.deleteRow("r", 0))
		f.ErrorIs(errOf(f.getRow("r")), events.ErrNotFound)
		f.Equal(`{"version":1,"tables":{"rows":[]}}`, f.sidecar("app"))
	}},
	{"rows and the whole value are one thing", func(f *fixture) {
		f.putRow(events.Row{ID: "old", Value: raw(`1`), Due: start})
		const whole = `{"version":1,"tables":{"z":[],"rows":[["b","{\"chatId\":\"c\"}",7,1.5,null],["a","not JSON",1,null,-3]]},"more":[1]}`
		f.setSidecar("app", whole)
		f.Equal(whole, f.sidecar("app"))
		f.Equal([]string{"rows", "z"}, view(f, func(ctx context.Context, tx *events.Tx) ([]string, error) { return tx.Tables(ctx, "app") }))
		f.listsRows(nil, "b", "a")
		f.listsRows(&events.RowListOptions{ChatID: "c"}, "b")
		row, err := f.getRow("b")
		f.NoError(err)
		row.Value = raw(`2`)
		f.putRow(row)
		f.putRow(events.Row{ID: "old", Value: raw(`3`)})
		f.Equal(`{"version":1,"tables":{"z":[],"rows":[["b","2",8,1.5,null],["a","not JSON",1,null,-3],["old","3",1,null,null]]},"more":[1]}`, f.sidecar("app"))
		f.update(func(ctx context.Context, tx *events.Tx) error { return tx.DeleteSidecar(ctx, "app") })
		f.listsRows(nil)
		f.Empty(f.sidecars())
	}},
	{"rows and the whole value can change in one transaction", func(f *fixture) {
		f.putRow(events.Row{ID: "a", Value: raw(`1`)})
		f.update(func(ctx context.Context, tx *events.Tx) error {
			return errors.Join(
				errOf(table(tx).Put(ctx, events.Row{ID: "b", Value: raw(`1`)})),
				tx.DeleteSidecar(ctx, "app"),
				errOf(table(tx).Put(ctx, events.Row{ID: "c", Value: raw(`1`)})),
			)
		})
		f.Equal(`{"version":1,"tables":{"rows":[["c","1",1,null,null]]}}`, f.sidecar("app"))
	}},
	{"tables are apart", func(f *fixture) {
		f.update(func(ctx context.Context, tx *events.Tx) error {
			row := events.Row{ID: "r", Value: raw(`1`), Due: start}
			return errors.Join(errOf(tx.Table("app", "other").Put(ctx, row)), errOf(tx.Table("other", "rows").Put(ctx, row)))
		})
		f.listsRows(nil)
		f.listsRows(&events.RowListOptions{Open: true})
		f.putRow(events.Row{ID: "r", Value: raw(`2`)})
	}},
	{"a plain value is never overwritten by a row", func(f *fixture) {
		for _, value := range []string{`[1]`, `{"version":1,"tables":{"rows":[["r","1",1]]}}`} {
			f.setSidecar("app", value)
			f.refuses(events.ErrInvalid, func() error { return errOf(f.tryPutRow(events.Row{ID: "r", Value: raw(`1`)})) })
			f.ErrorIs(errOf(f.getRow("r")), events.ErrInvalid)
			f.Equal(value, f.sidecar("app"))
		}
	}},
	{"rows are listed by their indexes", func(f *fixture) {
		later := start.Add(time.Second)
		for _, row := range []events.Row{
			{ID: "z", Value: raw(`{"chatId":"x","createdAt":2}`), Due: start},
			{ID: "late", Value: raw(`{"chatId":"y","createdAt":1}`), Due: later},
			{ID: "a", Value: raw(`{"chatId":"x","createdAt":2}`), Due: start},
			{ID: "done2", Value: raw(`{"chatId":"x"}`), Done: later},
			{ID: "done1", Value: raw(`1`), Done: start},
			{ID: "idle", Value: raw(`1`)},
		} {
			f.putRow(row)
		}
		f.listsRows(&events.RowListOptions{Open: true}, "late", "z", "a")
		f.listsRows(&events.RowListOptions{DueBy: start}, "z", "a")
		f.listsRows(&events.RowListOptions{ChatID: "x"}, "z", "a")
		f.listsRows(&events.RowListOptions{ChatID: "y", DueBy: start})
		f.listsRows(&events.RowListOptions{DoneBefore: later}, "done1")
		f.putRow(events.Row{ID: "z", Value: raw(`{"chatId":"x"}`), Version: 1, Done: start})
		f.listsRows(&events.RowListOptions{ChatID: "x"}, "a")
		f.listsRows(&events.RowListOptions{DoneBefore: later.Add(1)}, "z", "done1", "done2")
		f.listsRows(nil, "z", "late", "a", "done2", "done1", "idle")
	}},
	{"a long listing may change its rows as it goes", func(f *fixture) {
		var ids []string
		for i := range 300 {
			ids = append(ids, fmt.Sprint(300-i))
		}
		f.update(func(ctx context.Context, tx *events.Tx) (err error) {
			for _, id := range ids {
				err = errors.Join(err, errOf(table(tx).Put(ctx, events.Row{ID: id, Value: raw(`{"chatId":"x"}`), Due: start})))
			}
			return err
		})
		visit := func(opts events.RowListOptions, change func(context.Context, events.Table, events.Row) error) {
			f.Helper()
			seen, err := inTx(f, f.j.Update, func(ctx context.Context, tx *events.Tx) (seen []string, err error) {
				for row, err := range table(tx).List(ctx, &opts) {
					if err := errors.Join(err, change(ctx, table(tx), row)); err != nil || len(seen) > len(ids) {
						return seen, err
					}
					seen = append(seen, row.ID)
				}
				return seen, nil
			})
			f.NoError(err)
			f.True(slices.Equal(ids, seen), "each row once, in order; got %v", seen)
		}
		f.listsRows(nil, ids...)
		f.listsRows(&events.RowListOptions{Open: true}, ids...)
		visit(events.RowListOptions{ChatID: "x"}, func(ctx context.Context, t events.Table, row events.Row) error {
			row.Due, row.Done = time.Time{}, start
			return errOf(t.Put(ctx, row))
		})
		visit(events.RowListOptions{DoneBefore: start.Add(1)}, func(ctx context.Context, t events.Table, row events.Row) error {
			return t.Delete(ctx, row.ID, row.Version)
		})
		f.listsRows(nil)
	}},
}
