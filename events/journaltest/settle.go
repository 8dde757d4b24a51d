package journaltest

import (
	"errors"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

// refusesLease checks that each fenced call refuses a lease.
func (f *fixture) refusesLease(want error, lease events.Lease) {
	f.Helper()
	f.refuses(want, func() error { return f.j.Extend(f.ctx, lease, time.Hour) })
	f.refuses(want, func() error { return f.j.Ack(f.ctx, lease) })
	f.refuses(want, func() error { return f.j.Fail(f.ctx, lease, errBoom, nil) })
	f.refuses(want, func() error { return f.j.Release(f.ctx, lease, nil) })
}

var settleChecks = []check{
	{"calls are fenced", func(f *fixture) {
		first := f.leased("a")
		f.refusesLease(events.ErrStaleLease, events.Lease{})
		f.refusesLease(events.ErrStaleLease, events.NewLease("a", 0))
		f.refusesLease(events.ErrStaleLease, events.NewLease("a", 2))
		f.refusesLease(events.ErrNotFound, events.NewLease("missing", 1))
		f.refusesLease(events.ErrNotFound, events.Override("missing"))
		f.advance(defaultLease)
		second := f.claim(nil, "a")[0].Lease()
		f.refusesLease(events.ErrStaleLease, first)
		f.NoError(f.j.Release(f.ctx, second, nil))
		f.refusesLease(events.ErrStaleLease, second)
		f.refusesLease(events.ErrStaleLease, f.append(event("b"), nil).Lease())
	}},
	{"a lease holds past its end until another replaces it", func(f *fixture) {
		lease := f.leased("a")
		f.advance(time.Hour)
		f.NoError(f.j.Extend(f.ctx, lease, time.Minute))
		f.has("a", events.Record{State: events.Processing, Attempts: 1, FencingToken: 1, Owner: "first", NextAttemptAt: start, LeaseUntil: f.now().Add(time.Minute)})
		f.claim(nil)
		f.advance(time.Hour)
		f.NoError(f.j.Ack(f.ctx, events.NewLease("a", 1)))
	}},
	{"Ack finishes for good", func(f *fixture) {
		f.NoError(f.j.Fail(f.ctx, f.leased("a"), errBoom, &events.FailOptions{RetryAt: start}))
		lease := f.claim(&events.ClaimOptions{Lease: as("me")}, "a")[0].Lease()
		f.advance(time.Second)
		f.NoError(f.j.Ack(f.ctx, lease))
		f.has("a", events.Record{State: events.Done, Attempts: 2, FencingToken: 2, NextAttemptAt: start, CompletedAt: f.now()})
		f.refusesLease(events.ErrStaleLease, lease)
		f.advance(time.Hour)
		f.claim(nil)
	}},
	{"Fail backs off from 1 s to 60 s, with no limit if told", func(f *fixture) {
		f.add("a")
		for i, seconds := range []time.Duration{1, 2, 4, 8, 16, 32, 60, 60} {
			f.NoError(f.j.Fail(f.ctx, f.claim(nil, "a")[0].Lease(), errBoom, &events.FailOptions{MaxAttempts: -1}))
			f.advance(seconds * time.Second)
			f.has("a", events.Record{State: events.Failed, Attempts: i + 1, FencingToken: int64(i + 1), NextAttemptAt: f.now(), LastError: "boom"})
		}
	}},
	{"the attempt limit holds even with a retry time", func(f *fixture) {
		f.add("a")
		for range 5 {
			f.NoError(f.j.Fail(f.ctx, f.claim(nil, "a")[0].Lease(), errBoom, &events.FailOptions{RetryAt: start}))
		}
		f.has("a", events.Record{State: events.Dead, Attempts: 5, FencingToken: 5, NextAttemptAt: start, CompletedAt: start, LastError: "boom"})
	}},
	{"Fail follows its options", func(f *fixture) {
		dead := events.Record{State: events.Dead, NextAttemptAt: start, CompletedAt: start}
		for id, c := range map[string]struct {
			opts events.FailOptions
			want events.Record
		}{
			"delay": {events.FailOptions{Delay: time.Hour}, events.Record{State: events.Failed, NextAttemptAt: start.Add(time.Hour)}},
			"time":  {events.FailOptions{Delay: time.Hour, RetryAt: start.Add(time.Minute)}, events.Record{State: events.Failed, NextAttemptAt: start.Add(time.Minute)}},
			"dead":  {events.FailOptions{Dead: true, MaxAttempts: -1}, dead},
			"limit": {events.FailOptions{MaxAttempts: 1, Delay: time.Hour}, dead},
		} {
			f.NoError(f.j.Fail(f.ctx, f.leased(id), errBoom, &c.opts))
			c.want.Attempts, c.want.FencingToken, c.want.LastError = 1, 1, "boom"
			f.has(id, c.want)
		}
	}},
	{"any error text can be stored", func(f *fixture) {
		for id, c := range map[string]struct{ text, want string }{
			"long":    {strings.Repeat("€", 3000), strings.Repeat("€", 8<<10/3)},
			"binary":  {"a\xffb", "a\ufffdb"},
			"control": {"a\x00\n\"b", "a\x00\n\"b"},
		} {
			f.NoError(f.j.Fail(f.ctx, f.leased(id), errors.New(c.text), nil))
			f.Equal(c.want, f.get(id).LastError)
		}
		f.NoError(f.j.Fail(f.ctx, f.leased("nil"), nil, nil))
		f.NotEmpty(f.get("nil").LastError)
	}},
	{"Release gives the attempt back", func(f *fixture) {
		lease := f.leased("a")
		f.advance(time.Second)
		f.NoError(f.j.Release(f.ctx, lease, nil))
		f.has("a", events.Record{State: events.Pending, FencingToken: 1, NextAttemptAt: start})

		f.NoError(f.j.Fail(f.ctx, f.claim(nil, "a")[0].Lease(), errBoom, &events.FailOptions{RetryAt: start}))
		f.NoError(f.j.Release(f.ctx, f.claim(nil, "a")[0].Lease(), nil))
		f.has("a", events.Record{State: events.Failed, Attempts: 1, FencingToken: 3, NextAttemptAt: start, LastError: "boom"})

		f.NoError(f.j.Release(f.ctx, f.claim(nil, "a")[0].Lease(), &events.ReleaseOptions{ToPending: true}))
		f.has("a", events.Record{State: events.Pending, Attempts: 1, FencingToken: 4, NextAttemptAt: f.now(), LastError: "boom"})

		f.NoError(f.j.Release(f.ctx, f.claim(nil, "a")[0].Lease(), &events.ReleaseOptions{Delay: time.Minute}))
		f.has("a", events.Record{State: events.Failed, Attempts: 1, FencingToken: 5, NextAttemptAt: f.now().Add(time.Minute), LastError: "boom"})
	}},
	{"Release counts an empty error, and stops at 0 attempts and now", func(f *fixture) {
		const members = `"state":"processing","attempts":0,"nextAttemptAt":9e15,"lastError":`
		f.importJSON(stored("a", members+`""`), stored("b", members+`null`))
		for _, id := range []string{"a", "b"} {
			f.NoError(f.j.Release(f.ctx, events.NewLease(id, 0), nil))
			rec := f.get(id)
			f.Equal(events.Failed, rec.State)
			f.Zero(rec.Attempts)
			f.Equal(start, rec.NextAttemptAt)
		}
	}},
	{"an override needs no lease", func(f *fixture) {
		f.add("a", "b")
		f.NoError(f.j.Fail(f.ctx, events.Override("a"), errBoom, nil))
		want := events.Record{State: events.Failed, NextAttemptAt: start.Add(time.Second), LastError: "boom"}
		f.has("a", want)
		f.NoError(f.j.Release(f.ctx, events.Override("a"), &events.ReleaseOptions{ToPending: true}))
		f.has("a", want)
		f.NoError(f.j.Ack(f.ctx, events.Override("b")))
		f.has("b", events.Record{State: events.Done, NextAttemptAt: start, CompletedAt: start})
		lease := f.leased("c")
		f.NoError(f.j.Release(f.ctx, events.Override("c"), nil))
		f.ErrorIs(f.j.Ack(f.ctx, lease), events.ErrStaleLease)
	}},
}
