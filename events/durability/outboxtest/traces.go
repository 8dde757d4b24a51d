package outboxtest

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
)

// traceFiles holds calls and their results, recorded from the Node package. The
// repository's testdata/node/traces/README.md describes them.
//
//go:embed testdata/outbox-*.jsonl
var traceFiles embed.FS

// step is one line of a trace.
type step struct {
	Op     string
	Args   arguments
	Result json.RawMessage
	Error  string
}

type leaseArguments struct {
	Now     *int64
	LeaseMs int64
	Owner   string
}

func (l leaseArguments) options() *events.LeaseOptions {
	return &events.LeaseOptions{Owner: l.Owner, Duration: time.Duration(l.LeaseMs) * time.Millisecond}
}

type arguments struct {
	leaseArguments
	Input struct {
		Key, ChatID, CausationID, Fingerprint string
		Content, Options                      json.RawMessage
		CreatedAt                             *int64
	}
	Lease                             *leaseArguments
	Key, ChatID                       string
	Token, LeaseUntil                 int64
	Ref                               json.RawMessage
	Error                             durability.SendError
	RetryAt, ReclaimOwnBefore, Before *int64
	Dead, ReclaimOwn                  bool
	Limit                             int
	To, State                         durability.SendState
}

func at(millis *int64) time.Time {
	if millis == nil {
		return time.Time{}
	}
	return time.UnixMilli(*millis)
}

func traces(t *testing.T, start func(*testing.T) *fixture) {
	files, err := traceFiles.ReadDir("testdata")
	require.NoError(t, err)
	for _, file := range files {
		t.Run(file.Name(), func(t *testing.T) {
			data, err := traceFiles.ReadFile("testdata/" + file.Name())
			require.NoError(t, err)
			f, number := start(t), 0
			for line := range bytes.Lines(data) {
				number++
				var s step
				require.NoError(t, json.Unmarshal(line, &s))
				result, err := f.apply(s.Op, &s.Args)
				if s.Error != "" {
					want := map[string]error{"stale": events.ErrStaleLease, "not-found": events.ErrNotFound}[s.Error]
					require.ErrorIs(t, err, want, "line %d: %s", number, line)
					continue
				}
				if !errors.Is(err, events.ErrNotFound) { // Node answers null
					require.NoError(t, err, "line %d: %s", number, line)
				}
				require.JSONEq(t, string(s.Result), string(result), "line %d: %s", number, line)
			}
		})
	}
}

func answer[T any](value T, err error) (json.RawMessage, error) {
	if err != nil {
		return nothing(err)
	}
	return json.Marshal(value)
}

func nothing(err error) (json.RawMessage, error) { return json.RawMessage("null"), err }

func (f *fixture) apply(op string, a *arguments) (json.RawMessage, error) {
	ctx, lease := f.Context(), durability.Lease{Key: a.Key, Token: a.Token}
	if a.Now != nil {
		f.millis.Store(*a.Now)
	}
	var err error
	switch op {
	case "put":
		return f.applyPut(a)
	case "begin":
		send, _, err := f.box.Begin(ctx, a.Key, a.options())
		return answer(send, err)
	case "claimDue":
		return f.applyClaim(a)
	case "get":
		return answer(f.box.Get(ctx, a.Key))
	case "list":
		return answer(append([]durability.Send{}, f.list(&durability.OutboxListOptions{State: a.State, ChatID: a.ChatID, Limit: a.Limit})...), nil)
	case "purge":
		return answer(f.box.Purge(ctx, at(a.Before), &durability.PurgeOptions{IncludeDead: true}))
	case "extend":
		err = f.box.Extend(ctx, lease, at(&a.LeaseUntil).Sub(f.now()))
	case "markSent":
		_, err = f.box.MarkSent(ctx, lease, a.Ref)
	case "markFailed":
		_, err = f.box.MarkFailed(ctx, lease, a.Error, &durability.FailOptions{RetryAt: at(a.RetryAt), Dead: a.Dead})
	case "resolveAmbiguous":
		_, err = f.box.ResolveAmbiguous(ctx, lease, a.To, nil)
	case "discard":
		err = f.box.Discard(ctx, a.Key, nil)
	default:
		f.Fatalf("the trace has the unknown operation %q", op)
	}
	return nothing(err)
}

func (f *fixture) applyPut(a *arguments) (json.RawMessage, error) {
	opts := durability.PutOptions{DueAt: at(a.Now)}
	if a.Lease != nil {
		f.millis.Store(*a.Lease.Now)
		opts.Lease = a.Lease.options()
	}
	in := &a.Input
	send, added, err := f.box.Put(f.Context(), durability.NewSend{
		Key: in.Key, ChatID: in.ChatID, CausationID: in.CausationID, Fingerprint: in.Fingerprint,
		Content: in.Content, Options: in.Options, CreatedAt: at(in.CreatedAt),
	}, &opts)
	return answer(struct {
		Status string          `json:"status"`
		Record durability.Send `json:"record"`
	}{map[bool]string{true: "created", false: "exists"}[added], send}, err)
}

func (f *fixture) applyClaim(a *arguments) (json.RawMessage, error) {
	sends, err := f.box.ClaimDue(f.Context(), a.Limit, &durability.ClaimOptions{
		Lease: *a.options(), ReclaimOwn: a.ReclaimOwn, ReclaimOwnBefore: at(a.ReclaimOwnBefore),
	})
	type claimed struct {
		Record    durability.Send `json:"record"`
		Ambiguous bool            `json:"ambiguous"`
	}
	result := []claimed{}
	for _, send := range sends {
		result = append(result, claimed{send, send.Ambiguous})
	}
	return answer(result, err)
}
