package journaltest

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

var appendChecks = []check{
	{"fills in the defaults", func(f *fixture) {
		rec := f.append(events.Envelope{Type: "test"}, nil)
		id := rec.Envelope.ID
		f.NotEmpty(id)
		f.Equal(events.Record{
			Envelope: events.Envelope{
				ID: id, Type: "test", SchemaVersion: 1, OccurredAt: start,
				Context:       events.Context{TenantID: "default", EnvironmentID: "default", BotID: "default", ProviderID: "default", ConnectionID: "default"},
				CorrelationID: id, IdempotencyKey: id, PartitionKey: "default/default/default/global",
			},
			State: events.Pending, NextAttemptAt: start,
		}, rec)
		f.Equal(rec, f.get(id))
		chat := events.Context{TenantID: "t", BotID: "b", ConnectionID: "c", ChatID: "chat"}
		f.Equal("t/b/c/chat", f.append(events.Envelope{Type: "test", Context: chat}, nil).Envelope.PartitionKey)
	}},
	{"keeps what it is given", func(f *fixture) {
		env := events.Envelope{
			ID: "id", Type: "type", SchemaVersion: 7, OccurredAt: start.Add(-time.Hour),
			Context:       events.Context{TenantID: "t", EnvironmentID: "e", BotID: "b", ProviderID: "p", ConnectionID: "c", ChatID: "ch", ParticipantID: "pa"},
			CorrelationID: "correlation", CausationID: "cause", IdempotencyKey: "key", PartitionKey: "partition",
			Payload: json.RawMessage(`{"n":1}`),
		}
		want := events.Record{Envelope: env, State: events.Pending, NextAttemptAt: env.OccurredAt, Channel: "mail"}
		f.Equal(want, f.append(env, &events.AppendOptions{Channel: "mail"}))
		f.Equal(want, f.get("id"))
		byKey, err := f.j.GetByKey(f.ctx, "key")
		f.NoError(err)
		f.Equal(want, byKey)
		f.ErrorIs(errOf(f.j.Get(f.ctx, "key")), events.ErrNotFound)
		f.ErrorIs(errOf(f.j.GetByKey(f.ctx, "id")), events.ErrNotFound)
	}},
	{"a known id or key is a duplicate on any channel", func(f *fixture) {
		first := f.append(events.Envelope{ID: "a", Type: "test", IdempotencyKey: "ka"}, &events.AppendOptions{Channel: "one"})
		second := f.append(events.Envelope{ID: "b", Type: "test", IdempotencyKey: "kb"}, nil)
		before := f.dump()
		for _, c := range []struct {
			id, key string
			want    events.Record
		}{{"a", "new", first}, {"new", "ka", first}, {"", "kb", second}, {"a", "kb", first}} {
			rec, added, err := f.j.Append(f.ctx, events.Envelope{ID: c.id, Type: "other", IdempotencyKey: c.key},
				&events.AppendOptions{Channel: "two", Lease: &events.LeaseOptions{}})
			f.NoError(err)
			f.False(added)
			f.Equal(c.want, rec)
		}
		f.Equal(before, f.dump())
		f.append(events.Envelope{ID: "ka", Type: "test", IdempotencyKey: "a"}, nil) // ids and keys are apart
	}},
	{"schedules for later", func(f *fixture) {
		f.append(event("a"), &events.AppendOptions{DueAt: start.Add(time.Hour)})
		f.append(eventAt("b", 2*time.Hour), nil)
		f.advance(time.Hour - time.Millisecond)
		f.claim(nil)
		f.advance(time.Millisecond)
		f.NoError(f.j.Ack(f.ctx, f.claim(nil, "a")[0].Lease()))
		f.advance(time.Hour)
		f.claim(nil, "b")
	}},
	{"leases in the same step", func(f *fixture) {
		rec := f.append(event("a"), &events.AppendOptions{Lease: &events.LeaseOptions{Owner: "me", Duration: time.Minute}})
		f.Equal(rec, f.get("a"))
		f.has("a", events.Record{State: events.Processing, Attempts: 1, FencingToken: 1, Owner: "me", NextAttemptAt: start, LeaseUntil: start.Add(time.Minute)})
		f.claim(nil)
		f.NoError(f.j.Ack(f.ctx, rec.Lease()))
	}},
	{"the caller owns its bytes", func(f *fixture) {
		env := event("a")
		env.Payload = json.RawMessage(`[1]`)
		rec := f.append(env, nil)
		env.Payload[1], rec.Envelope.Payload[1], f.get("a").Envelope.Payload[1] = '2', '3', '4'
		f.Equal(`[1]`, string(f.get("a").Envelope.Payload))
	}},
	{"refuses what is invalid or past a limit", func(f *fixture) {
		nested := func(depth int) json.RawMessage {
			return json.RawMessage(strings.Repeat("[", depth) + strings.Repeat("]", depth))
		}
		long := strings.Repeat("k", 1<<10)
		for want, envelopes := range map[error][]events.Envelope{
			events.ErrInvalid: {
				{}, {Type: " \t"}, {Type: "test", SchemaVersion: -1}, {Type: "test", ID: "\xff"},
				{Type: "test", Payload: json.RawMessage(`{"a":`)}, {Type: "test", Payload: json.RawMessage(`1 2`)},
				{Type: "test", Payload: json.RawMessage("\"\xff\"")},
			},
			events.ErrTooLarge: {
				{Type: "test", ID: long + "k"}, {Type: "test", IdempotencyKey: long + "k"}, {Type: "test", Payload: nested(513)},
				{Type: "test", Payload: make(json.RawMessage, 16<<20+1)},
			},
		} {
			for _, env := range envelopes {
				f.refuses(want, func() error { return errOf2(f.j.Append(f.ctx, env, nil)) })
			}
		}
		f.append(events.Envelope{ID: long, Type: "test", Payload: nested(512)}, nil)
		f.Equal(nested(512), f.get(long).Envelope.Payload)
	}},
	{"a context that has ended changes nothing", func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		cancel()
		f.refuses(context.Canceled, func() error { return errOf2(f.j.Append(ctx, event("a"), nil)) })
	}},
}
