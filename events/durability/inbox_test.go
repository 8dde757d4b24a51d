package durability_test

import (
	"encoding/json"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func collect[T any](t *testing.T, items iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

func receive(t *testing.T, b *durability.Backend, id string) durability.Entry {
	t.Helper()
	entry, added, err := b.Inbox().Append(t.Context(), durability.NewEntry{ID: id, ChatID: "chat"}, nil)
	require.NoError(t, err)
	require.True(t, added)
	return entry
}

func TestAnInboxClaimsOnlyItsOwnScope(t *testing.T) {
	ctx, root := t.Context(), backendOver(t, nil)(memjournal.New(nil))
	scopes := []*durability.Backend{root, root.Scope("a"), root.Scope("a").Scope("b"), root.Scope("ab")}
	for _, b := range scopes {
		receive(t, b, "b:7")
	}
	plain, err := root.Journal().Claim(ctx, 10, nil)
	require.NoError(t, err)
	require.Empty(t, plain)
	require.Len(t, collect(t, root.Journal().List(ctx, nil)), len(scopes))

	for _, b := range scopes {
		entries, err := b.Inbox().Claim(ctx, 10, &events.ClaimOptions{Lease: events.LeaseOptions{Ordered: true}})
		require.NoError(t, err)
		require.Len(t, entries, 1)
		require.Equal(t, []string{b.ScopeName(), "b:7", "chat"}, []string{entries[0].Scope, entries[0].ID, entries[0].ChatID})
		require.NoError(t, b.Inbox().Ack(ctx, entries[0].Record.Lease()))
	}
	n, err := root.Scope("a").Inbox().Purge(ctx, time.Now().Add(time.Hour), nil)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.Len(t, collect(t, root.Inbox().List(ctx, &durability.InboxListOptions{AllScopes: true, Limit: 2})), 2)
}

func TestAnEntryGoesThroughEveryCall(t *testing.T) {
	ctx, b := t.Context(), backendOver(t, nil)(memjournal.New(nil))
	in := b.Inbox()
	receive(t, b, "1")
	_, added, err := in.Append(ctx, durability.NewEntry{ID: "1", ChatID: "other"}, nil)
	require.NoError(t, err)
	require.False(t, added)

	claim := func() events.Lease {
		entry, ok, err := in.ClaimOne(ctx, "1", nil)
		require.NoError(t, err)
		require.True(t, ok)
		return entry.Record.Lease()
	}
	is := func(state events.State, attempts int) {
		t.Helper()
		entry, err := in.Get(ctx, "1")
		require.NoError(t, err)
		require.Equal(t, state, entry.Record.State)
		require.Equal(t, attempts, entry.Record.Attempts)
	}
	require.NoError(t, in.Fail(ctx, claim(), errors.New("no"), &events.FailOptions{RetryAt: time.UnixMilli(1)}))
	lease := claim()
	require.NoError(t, in.Extend(ctx, lease, time.Hour))
	require.NoError(t, in.Release(ctx, lease))
	is(events.Pending, 1)
	require.NoError(t, in.Fail(ctx, claim(), errors.New("no"), &events.FailOptions{Dead: true}))
	is(events.Dead, 2)
	require.NoError(t, in.Replay(ctx, "1", nil))
	is(events.Pending, 0)

	gone := events.NewLease(in.IDPrefix()+"gone", 1)
	for _, err := range []error{in.Ack(ctx, gone), in.Extend(ctx, gone, 1), in.Fail(ctx, gone, nil, nil), in.Release(ctx, gone)} {
		require.ErrorIs(t, err, events.ErrStaleLease)
	}
}

func TestABadEntryIsRefused(t *testing.T) {
	b := backendOver(t, nil)(memjournal.New(nil))
	for _, entry := range []durability.NewEntry{
		{ChatID: "c"}, {ID: "1"}, {ID: "1", ChatID: "\xff"}, {ID: "1", ChatID: "c", Kind: "poke"},
		{ID: "1", ChatID: "c", Payload: json.RawMessage(`1,"id":"2"`)},
	} {
		_, _, err := b.Inbox().Append(t.Context(), entry, nil)
		require.ErrorIs(t, err, events.ErrInvalid)
	}
}

func TestAnotherChannelsRecordIsNotTakenForADuplicate(t *testing.T) {
	b := backendOver(t, nil)(memjournal.New(nil))
	receive(t, b, "1")
	other, err := durability.New(b.Journal(), &durability.Options{Channel: "other"})
	require.NoError(t, err)
	_, _, err = other.Inbox().Append(t.Context(), durability.NewEntry{ID: "1", ChatID: "c"}, nil)
	require.ErrorIs(t, err, events.ErrConflict)
}
