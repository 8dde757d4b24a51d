package journaltest

import (
	"time"

	"github.com/eventjournal/eventjournal/events"
)

const defaultLease = 30 * time.Second

func as(owner string) events.LeaseOptions { return events.LeaseOptions{Owner: owner} }

var claimChecks = []check{
	{"takes the oldest first, then by append order", func(f *fixture) {
		for _, env := range []events.Envelope{eventAt("z", 0), eventAt("a", 0), eventAt("y", -time.Second), eventAt("m", 0)} {
			f.append(env, nil)
		}
		records, err := f.j.Claim(f.ctx, 2, nil)
		f.NoError(err)
		f.Equal([]string{"y", "z"}, idsOf(records))
		f.claim(nil, "a", "m")
		f.claim(nil)
		f.advance(defaultLease)
		f.claim(nil, "y", "z", "a", "m")
	}},
	{"a limit of 0 takes nothing, and a negative one is invalid", func(f *fixture) {
		f.add("a")
		records, err := f.j.Claim(f.ctx, 0, nil)
		f.NoError(err)
		f.Empty(records)
		f.refuses(events.ErrInvalid, func() error { return errOf(f.j.Claim(f.ctx, -1, nil)) })
		f.refuses(events.ErrInvalid, func() error {
			return errOf(f.j.Claim(f.ctx, 1, &events.ClaimOptions{Lease: events.LeaseOptions{Duration: -1}}))
		})
	}},
	{"an expired lease is claimed under a new token", func(f *fixture) {
		f.add("a")
		first := f.claim(&events.ClaimOptions{Lease: as("one")}, "a")[0]
		f.Equal(first, f.get("a"))
		f.has("a", events.Record{State: events.Processing, Attempts: 1, FencingToken: 1, Owner: "one", NextAttemptAt: start, LeaseUntil: start.Add(defaultLease)})
		f.advance(defaultLease - time.Millisecond)
		f.claim(nil)
		f.advance(time.Millisecond)
		f.claim(&events.ClaimOptions{Lease: events.LeaseOptions{Duration: time.Second}}, "a")
		f.has("a", events.Record{State: events.Processing, Attempts: 2, FencingToken: 2, NextAttemptAt: start, LeaseUntil: f.now().Add(time.Second)})
	}},
	{"a lease with no end has expired", func(f *fixture) {
		f.importJSON(stored("a", `"state":"processing","attempts":1,"nextAttemptAt":9e15`))
		f.claim(nil, "a")
	}},
	{"follows a clock that steps back", func(f *fixture) {
		f.add("a")
		f.claim(&events.ClaimOptions{Types: []string{"other"}})
		f.advance(-time.Second)
		f.claim(nil)
		f.advance(time.Second)
		f.claim(nil, "a")
	}},
	{"takes exactly the channel named", func(f *fixture) {
		f.append(event("a"), &events.AppendOptions{Channel: "mail"})
		f.append(event("b"), &events.AppendOptions{Channel: "Mail"})
		f.add("c")
		f.importJSON(stored("d", `"state":"pending","attempts":0,"nextAttemptAt":1,"channel":""`))
		f.claim(nil, "c")
		f.claim(&events.ClaimOptions{Channel: "mai"})
		f.claim(&events.ClaimOptions{Channel: "mail"}, "a")
		f.claimOne("b", nil, true)
		f.claimOne("d", nil, true)
	}},
	{"filters by type before it applies the limit", func(f *fixture) {
		for _, env := range []events.Envelope{typed("a", "x"), typed("b", "y"), typed("c", "z"), typed("d", "y")} {
			f.append(env, nil)
		}
		records, err := f.j.Claim(f.ctx, 2, &events.ClaimOptions{Types: []string{"z", "y", "z"}})
		f.NoError(err)
		f.Equal([]string{"b", "c"}, idsOf(records))
		f.claim(&events.ClaimOptions{Types: []string{"X"}})
		f.claim(&events.ClaimOptions{Types: []string{}}, "a", "d")
	}},
	{"an id prefix is literal", func(f *fixture) {
		f.add("in:a:1", "in:ab:1", "in:%:1", "in:_:1", `in:\:1`, "IN:a:1", "in:é", "in:")
		for _, id := range []string{"in:%", "in:_", `in:\`} {
			f.claim(&events.ClaimOptions{IDPrefix: id}, id+":1")
		}
		f.claim(&events.ClaimOptions{IDPrefix: "in:a:"}, "in:a:1")
		f.add("in:a:2")
		f.claim(&events.ClaimOptions{IDPrefix: "in:a:", Types: []string{"test"}}, "in:a:2")
		f.claim(&events.ClaimOptions{IDPrefix: "in:"}, "in:ab:1", "in:é", "in:")
	}},
	{"ReclaimOwn takes the claimer's own live leases only", func(f *fixture) {
		f.add("a", "b", "c")
		mine := f.claimOne("a", new(as("me")), true)
		f.claimOne("b", new(as("you")), true)
		f.claimOne("c", nil, true)
		f.claim(&events.ClaimOptions{Lease: as("me")})
		f.claim(&events.ClaimOptions{ReclaimOwn: true})
		f.claim(&events.ClaimOptions{Lease: as("me"), ReclaimOwn: true, Types: []string{"other"}})
		again := f.claim(&events.ClaimOptions{Lease: as("me"), ReclaimOwn: true}, "a")[0]
		f.Equal(2, again.Attempts)
		f.ErrorIs(f.j.Ack(f.ctx, mine.Lease()), events.ErrStaleLease)
	}},
	{"MaxAttempts makes a spent, expired lease dead", func(f *fixture) {
		f.leased("a")
		var dead []events.Record
		opts := &events.ClaimOptions{MaxAttempts: 2, OnDead: func(r events.Record) { dead = append(dead, r) }}
		f.advance(defaultLease)
		f.claim(opts, "a")
		f.claim(opts)
		f.Empty(dead, "a live lease is left alone")
		f.add("b")
		f.advance(defaultLease)
		records, err := f.j.Claim(f.ctx, 1, opts)
		f.NoError(err)
		f.Equal([]string{"b"}, idsOf(records), "a dead letter does not use up the limit")
		f.Equal([]events.Record{f.get("a")}, dead)
		f.NotEmpty(dead[0].LastError)
		f.has("a", events.Record{State: events.Dead, Attempts: 2, FencingToken: 2, NextAttemptAt: start, CompletedAt: f.now(), LastError: dead[0].LastError})
	}},
	{"MaxAttempts counts a reclaimed lease, and not a failure", func(f *fixture) {
		f.leased("a")
		f.NoError(f.j.Fail(f.ctx, f.leased("b"), errBoom, &events.FailOptions{RetryAt: start}))
		f.claim(&events.ClaimOptions{Lease: as("first"), ReclaimOwn: true, MaxAttempts: 1}, "b")
		f.Equal(events.Dead, f.get("a").State)
	}},
	{"While ends the claim", func(f *fixture) {
		f.add("a", "b", "c")
		f.claim(&events.ClaimOptions{While: func(r events.Record) bool { return r.State == events.Pending && r.Envelope.ID != "b" }}, "a")
		before := f.dump()
		f.ErrorContains(errOf(f.j.Claim(f.ctx, 5, &events.ClaimOptions{While: func(events.Record) bool { panic("in While") }})), "in While")
		f.Equal(before, f.dump())
		f.claim(nil, "b", "c")
	}},
	{"ClaimOne takes only what is claimable", func(f *fixture) {
		f.claimOne("missing", nil, false)
		f.append(event("a"), &events.AppendOptions{DueAt: start.Add(time.Second)})
		f.claimOne("a", nil, false)
		f.advance(time.Second)
		f.Equal(f.claimOne("a", new(as("me")), true), f.get("a"))
		f.claimOne("a", new(as("me")), false)
		f.advance(defaultLease)
		f.NoError(f.j.Ack(f.ctx, f.claimOne("a", nil, true).Lease()))
		f.NoError(f.j.Fail(f.ctx, f.leased("b"), errBoom, &events.FailOptions{Dead: true}))
		f.advance(time.Hour)
		f.claimOne("a", nil, false)
		f.claimOne("b", nil, false)
		f.claim(nil)
	}},
	{"a token that cannot rise is never reused", func(f *fixture) {
		const members = `"state":"pending","attempts":0,"nextAttemptAt":1,"fencingToken":`
		f.importJSON(stored("a", members+"9223372036854775806"), stored("b", members+"9223372036854775807"))
		f.EqualValues(int64(1<<63-1), f.claim(nil, "a")[0].FencingToken)
		f.Equal(events.Dead, f.get("b").State)
	}},
}
