package journaltest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

// Lone surrogates, as Go strings hold them.
const highSurrogate, otherSurrogate = "\xed\xa0\xbd", "\xed\xa0\xbe"

const (
	oddEnvelope = `{"z":[1.0,1e400],"eventId":"odd","EVENTID":"x","eventType":"","schemaVersion":"two","occurredAt":1.5,` +
		`"context":{"tenantId":7,"trace":{"a":null}},"causationId":null,"idempotencyKey":"\ud83d","partitionKey":"",` +
		`"payload":{"big":12345678901234567890123,"text":"<&>\u2028\u0000\ud83d\/","a":1,"a":2}}`
	oddMember = `"Future":{"n":9007199254740993}`
	oddRecord = `{"envelope":` + oddEnvelope + `,"state":"pending",` + oddMember + `,"attempts":0,"nextAttemptAt":-3.25,"owner":"","lastError":""}`
)

// noise returns n bytes of text that does not compress.
func noise(seed uint64, n int) string {
	random := rand.New(rand.NewPCG(seed, 0))
	text := make([]byte, n)
	for i := range text {
		text[i] = byte('!' + random.IntN(94))
	}
	return string(text)
}

// usesAsEveryName checks that text works wherever a store may index a string.
func (f *fixture) usesAsEveryName(text string) {
	f.Helper()
	f.append(events.Envelope{ID: text, Type: text, PartitionKey: text}, &events.AppendOptions{Channel: text})
	rec := f.claim(&events.ClaimOptions{Lease: events.LeaseOptions{Owner: text, Ordered: true}, Channel: text, Types: []string{text}, IDPrefix: text}, text)[0]
	f.lists(&events.ListOptions{Channel: text, Type: text, PartitionKey: text, Owner: text, IDPrefix: text}, text)
	f.NoError(f.j.Fail(f.ctx, rec.Lease(), errors.New(text), nil))
	rec, err := f.j.GetByKey(f.ctx, text)
	f.NoError(err)
	f.Equal([]string{text, text, text, text}, []string{rec.Envelope.ID, rec.Envelope.Type, rec.Channel, rec.LastError})
	f.update(func(ctx context.Context, tx *events.Tx) error {
		return errOf(tx.Table(text, text).Put(ctx, events.Row{ID: text, Value: raw(`1`), Due: start}))
	})
	f.Contains(f.sidecars(), text)
	f.Equal(text, view(f, func(ctx context.Context, tx *events.Tx) (events.Row, error) {
		return tx.Table(text, text).Get(ctx, text)
	}).ID)
}

var valueChecks = []check{
	{"names come back byte for byte", func(f *fixture) {
		for _, text := range []string{"a", "A", "a ", "a\x00", "é", "e\u0301", "😀", highSurrogate, otherSurrogate, "\ufffd", "'\"\\\n%", "__proto__"} {
			f.usesAsEveryName(text)
		}
	}},
	{"names can be as long as the limit", func(f *fixture) {
		text := noise(1, 1<<10-1)
		f.usesAsEveryName(text + "a")
		f.usesAsEveryName(text + "b")
	}},
	{"a payload is kept as it is, less white space", func(f *fixture) {
		for i, payload := range []string{`null`, `""`, `-0.0`, `[1e400,12345678901234567890]`, `{"b":" <\u0000\ud83d> ","a":1,"a":2}`, `"` + strings.Repeat("x", 1<<20) + `"`} {
			env := event(fmt.Sprint(i))
			env.Payload = raw("\n " + payload + "\r\n")
			f.append(env, nil)
			f.True(payload == string(f.get(env.ID).Envelope.Payload), "payload %d changed", i)
		}
	}},
	{"unknown keys and odd values survive every change", func(f *fixture) {
		f.importJSON(oddRecord)
		f.Equal(oddRecord, f.marshal(f.get("odd")))
		claim := func() error { return errOf(f.j.Claim(f.ctx, 1, inOrder())) }
		anyone := events.Override("odd")
		for _, step := range []struct {
			change func() error
			want   events.State
		}{
			{claim, events.Processing},
			{func() error { return f.j.Extend(f.ctx, anyone, time.Hour) }, events.Processing},
			{func() error { return f.j.Release(f.ctx, anyone, nil) }, events.Failed},
			{func() error { return f.j.Fail(f.ctx, anyone, errBoom, &events.FailOptions{Dead: true}) }, events.Dead},
			{func() error { return f.j.Cancel(f.ctx, "odd") }, events.Done},
			{func() error { return f.j.Replay(f.ctx, "odd", nil) }, events.Pending},
			{func() error { return f.j.Ack(f.ctx, anyone) }, events.Done},
			{func() error { return f.j.Compact(f.ctx) }, events.Done},
		} {
			f.NoError(step.change())
			rec := f.get("odd")
			f.Equal(step.want, rec.State)
			f.Equal(oddEnvelope, f.marshal(rec.Envelope))
			f.Contains(f.marshal(rec), oddMember)
		}
	}},
	{"any finite number is a time", func(f *fixture) {
		var texts []string
		for _, ms := range []string{"1e+21", "1.5", "-1e+300", "1.25", "0", "-3"} {
			text := stored(ms, `"state":"pending","attempts":0,"nextAttemptAt":`+ms+`,"leaseUntil":`+ms+`,"completedAt":`+ms)
			texts = append(texts, strings.Replace(text, `"occurredAt":1`, `"occurredAt":`+ms, 1))
		}
		f.importJSON(texts...)
		f.Equal(strings.Join(texts, "\n"), f.dump())
		f.lists(nil, "-1e+300", "-3", "0", "1.25", "1.5", "1e+21")
		f.claim(nil, "-1e+300", "-3", "0", "1.25", "1.5")
	}},
	{"Import keeps a known id, and lets two records share a key", func(f *fixture) {
		const done = `"state":"done","attempts":1,"nextAttemptAt":1,"completedAt":`
		f.importJSON(stored("a", done+"1"))
		before := f.dump()
		f.importJSON(stored("a", done+"2"))
		f.Equal(before, f.dump())
		f.importJSON(strings.Replace(stored("b", done+"5"), `"idempotencyKey":"b"`, `"idempotencyKey":"a"`, 1))
		f.purges(1, time.UnixMilli(3), nil)
		rec, err := f.j.GetByKey(f.ctx, "a")
		f.NoError(err)
		f.Equal("b", rec.Envelope.ID)
	}},
	{"Import takes what is past the limits", func(f *fixture) {
		id := strings.Repeat("k", 2<<10)
		f.importJSON(stored(id, `"state":"pending","attempts":0,"nextAttemptAt":1`))
		f.NoError(f.j.Ack(f.ctx, f.claim(nil, id)[0].Lease()))
		deep := strings.Repeat("[", 600) + strings.Repeat("]", 600)
		f.update(func(ctx context.Context, tx *events.Tx) error { return tx.ImportSidecar(ctx, "deep", raw(deep)) })
		f.Equal(deep, f.sidecar("deep"))
	}},
	{"Copy carries states, tokens, order and sidecars", func(f *fixture) {
		f.prepareChanges()
		f.importJSON(oddRecord)
		before := f.dump()
		dst := f.another()
		f.NoError(events.Copy(f.ctx, dst.j, f.j))
		f.Equal(before, dst.dump())
		dst.listsRows(&events.RowListOptions{Open: true}, "r1", "r2")
		dst.update(changeEverything)
		f.Equal(before, f.dump(), "the source shares nothing with its copy")
		dst.refuses(events.ErrConflict, func() error { return events.Copy(f.ctx, dst.j, f.j) })
	}},
}
