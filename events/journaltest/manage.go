package journaltest

import (
	"context"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

// addEachState adds a record in each state, with the state as its id.
func (f *fixture) addEachState() {
	f.Helper()
	f.add("pending")
	f.leased("processing")
	f.NoError(f.j.Fail(f.ctx, f.leased("failed"), errBoom, nil))
	f.NoError(f.j.Ack(f.ctx, f.leased("done")))
	f.NoError(f.j.Fail(f.ctx, f.leased("dead"), errBoom, &events.FailOptions{Dead: true}))
}

func (f *fixture) purges(want int, before time.Time, opts *events.PurgeOptions) {
	f.Helper()
	n, err := f.j.Purge(f.ctx, before, opts)
	f.NoError(err)
	f.Equal(want, n, "the number purged")
}

var manageChecks = []check{
	{"Replay resets any state and keeps the token", func(f *fixture) {
		f.addEachState()
		f.advance(defaultLease)
		for id, token := range map[string]int64{"pending": 0, "processing": 1, "failed": 1, "done": 1, "dead": 1} {
			f.NoError(f.j.Replay(f.ctx, id, nil))
			f.has(id, events.Record{State: events.Pending, FencingToken: token, NextAttemptAt: f.now()})
		}
		f.ErrorIs(f.j.Replay(f.ctx, "missing", nil), events.ErrNotFound)
	}},
	{"Replay takes a running record only by force", func(f *fixture) {
		lease := f.leased("a")
		f.refuses(events.ErrConflict, func() error { return f.j.Replay(f.ctx, "a", nil) })
		f.NoError(f.j.Replay(f.ctx, "a", &events.ReplayOptions{Force: true}))
		f.EqualValues(2, f.claim(nil, "a")[0].FencingToken)
		f.ErrorIs(f.j.Ack(f.ctx, lease), events.ErrStaleLease)
	}},
	{"Cancel finishes unleased work and keeps its key", func(f *fixture) {
		f.addEachState()
		f.refuses(events.ErrConflict, func() error { return f.j.Cancel(f.ctx, "processing") })
		f.refuses(events.ErrConflict, func() error { return f.j.Cancel(f.ctx, "done") })
		f.refuses(events.ErrNotFound, func() error { return f.j.Cancel(f.ctx, "missing") })
		f.advance(defaultLease)
		for _, id := range []string{"pending", "processing", "failed", "dead"} {
			f.NoError(f.j.Cancel(f.ctx, id))
		}
		f.claim(nil)
		cancelledAt := f.now()
		f.advance(time.Second)
		f.NoError(f.j.Cancel(f.ctx, "processing"))
		f.has("processing", events.Record{State: events.Done, Attempts: 1, FencingToken: 1, NextAttemptAt: start, CompletedAt: cancelledAt, LastError: "cancelled"})
		_, added, err := f.j.Append(f.ctx, events.Envelope{Type: "test", IdempotencyKey: "pending"}, nil)
		f.NoError(err)
		f.False(added)
	}},
	{"Purge removes what was finished before the time", func(f *fixture) {
		f.addEachState()
		f.importJSON(stored("untimed", `"state":"done","attempts":1,"nextAttemptAt":1,"completedAt":null`))
		f.purges(0, start, &events.PurgeOptions{IncludeDead: true})
		f.purges(1, start.Add(time.Millisecond), nil)
		f.lists(nil, "untimed", "pending", "processing", "failed", "dead")
		f.purges(1, start.Add(time.Hour), &events.PurgeOptions{IncludeDead: true})
		f.lists(nil, "untimed", "pending", "processing", "failed")
	}},
	{"Purge keeps to its channel, prefix and limit", func(f *fixture) {
		for id, channel := range map[string]string{"a1": "mail", "a2": "mail", "a3": "mail", "b1": "mail", "a4": "", "a5": "sms"} {
			f.append(event(id), &events.AppendOptions{Channel: channel})
			f.NoError(f.j.Cancel(f.ctx, id))
		}
		later := start.Add(time.Hour)
		f.purges(1, later, nil)
		f.purges(2, later, &events.PurgeOptions{Channel: "mail", IDPrefix: "a", Limit: 2})
		f.purges(1, later, &events.PurgeOptions{Channel: "mail", IDPrefix: "a"})
		f.ElementsMatch([]string{"b1", "a5"}, idsOf(f.list(nil)))
	}},
	{"Purge frees the id and the key", func(f *fixture) {
		f.append(events.Envelope{ID: "a", Type: "test", IdempotencyKey: "key"}, nil)
		f.add("b")
		f.NoError(f.j.Cancel(f.ctx, "a"))
		f.purges(1, start.Add(time.Hour), nil)
		f.ErrorIs(errOf(f.j.GetByKey(f.ctx, "key")), events.ErrNotFound)
		f.append(events.Envelope{ID: "c", Type: "test", IdempotencyKey: "key"}, nil)
		f.add("a")
		f.lists(nil, "b", "c", "a")
	}},
	{"Delete removes one finished record", func(f *fixture) {
		f.addEachState()
		remove := func(id string) func() error {
			return func() error {
				return f.j.Update(f.ctx, func(ctx context.Context, tx *events.Tx) error { return tx.Delete(ctx, id) })
			}
		}
		f.refuses(events.ErrConflict, remove("failed"))
		f.refuses(events.ErrNotFound, remove("missing"))
		f.NoError(remove("dead")())
		f.lists(nil, "pending", "processing", "failed", "done")
	}},
	{"Compact changes nothing that can be seen", func(f *fixture) {
		f.NoError(f.j.Compact(f.ctx))
		f.addEachState()
		f.putRow(events.Row{ID: "r", Value: raw(`1`)})
		before := f.dump()
		f.NoError(f.j.Compact(f.ctx))
		f.Equal(before, f.dump())
		f.claim(nil, "pending")
	}},
}
