package durability

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

// Inbox holds the messages and interactions that one scope has received. Its calls
// follow the journal's rules, and take the journal's options; a Channel or IDPrefix
// in those is replaced by the inbox's own. Ids are those of [Entry.ID].
type Inbox struct {
	b      *Backend
	prefix string
}

// Channel returns the channel of the inbox's records.
func (in *Inbox) Channel() string { return in.b.channel }

// IDPrefix returns what the ids of the scope's records start with. The rest of a
// record's id is its entry's.
func (in *Inbox) IDPrefix() string { return in.prefix }

// Append records an entry, and returns it once it is durable. If its ID is known,
// nothing changes: Append returns the existing entry, and added is false.
func (in *Inbox) Append(ctx context.Context, e NewEntry, opts *events.AppendOptions) (entry Entry, added bool, err error) {
	env, err := in.envelope(e)
	if err != nil {
		return Entry{}, false, err
	}
	o := orZero(opts)
	o.Channel = in.b.channel
	rec, added, err := in.b.journal.Append(ctx, env, &o)
	if err == nil {
		entry, err = in.entry(rec)
	}
	return entry, added, err
}

// entry refuses a record that has an inbox's id but was put there by something else.
func (in *Inbox) entry(rec events.Record) (Entry, error) {
	entry, ok := ParseEntry(rec)
	if !ok || rec.Channel != in.b.channel {
		return Entry{}, fmt.Errorf("%w: event %q, of type %q on channel %q, is not an entry of the inbox on channel %q; give each inbox its own scope",
			events.ErrConflict, rec.Envelope.ID, rec.Envelope.Type, rec.Channel, in.b.channel)
	}
	return entry, nil
}

// Get returns an entry, or [events.ErrNotFound].
func (in *Inbox) Get(ctx context.Context, id string) (Entry, error) {
	rec, err := in.b.journal.Get(ctx, in.prefix+id)
	if err != nil {
		return Entry{}, err
	}
	return in.entry(rec)
}

// Claim leases up to limit of the scope's entries that are due, or whose lease has
// expired, oldest first.
func (in *Inbox) Claim(ctx context.Context, limit int, opts *events.ClaimOptions) ([]Entry, error) {
	o := orZero(opts)
	o.Channel, o.IDPrefix = in.b.channel, in.prefix
	if len(o.Types) == 0 {
		o.Types = []string{Message.EventType(), Interaction.EventType()}
	}
	records, err := in.b.journal.Claim(ctx, limit, &o)
	var entries []Entry
	for _, rec := range records {
		if entry, ok := ParseEntry(rec); ok {
			entries = append(entries, entry)
		}
	}
	return entries, err
}

// ClaimOne leases one entry. Ok is false if it is missing or not claimable now.
func (in *Inbox) ClaimOne(ctx context.Context, id string, opts *events.LeaseOptions) (entry Entry, ok bool, err error) {
	err = in.b.journal.Update(ctx, func(ctx context.Context, tx *events.Tx) error {
		rec, claimed, err := tx.ClaimOne(ctx, in.prefix+id, opts)
		if ok = claimed; ok && err == nil {
			entry, err = in.entry(rec)
		}
		return err
	})
	if err != nil || !ok {
		return Entry{}, false, err
	}
	return entry, true, nil
}

// Extend makes the lease end d from now. Like the other calls that take a lease,
// it returns [events.ErrStaleLease] if the lease no longer holds its entry, or if
// the entry is gone.
func (in *Inbox) Extend(ctx context.Context, lease events.Lease, d time.Duration) error {
	return missingIsStale(in.b.journal.Extend(ctx, lease, d))
}

// Ack finishes the entry held by lease.
func (in *Inbox) Ack(ctx context.Context, lease events.Lease) error {
	return missingIsStale(in.b.journal.Ack(ctx, lease))
}

// Fail records that the attempt failed, and schedules the next one or makes the
// entry dead.
func (in *Inbox) Fail(ctx context.Context, lease events.Lease, cause error, opts *events.FailOptions) error {
	return missingIsStale(in.b.journal.Fail(ctx, lease, cause, opts))
}

// Release gives the entry back without using an attempt: it is pending, due now.
func (in *Inbox) Release(ctx context.Context, lease events.Lease) error {
	return missingIsStale(in.b.journal.Release(ctx, lease, &events.ReleaseOptions{ToPending: true}))
}

func missingIsStale(err error) error {
	if errors.Is(err, events.ErrNotFound) {
		return fmt.Errorf("%w: %s", events.ErrStaleLease, err.Error())
	}
	return err
}

// Replay makes an entry pending again, due now and with no attempts used. One with
// a live lease is [events.ErrConflict] unless forced.
func (in *Inbox) Replay(ctx context.Context, id string, opts *events.ReplayOptions) error {
	return in.b.journal.Replay(ctx, in.prefix+id, opts)
}

// Purge removes the scope's entries that were finished before the time given, and
// returns how many. A redelivery of one is then no longer recognised.
func (in *Inbox) Purge(ctx context.Context, before time.Time, opts *events.PurgeOptions) (int, error) {
	o := orZero(opts)
	o.Channel, o.IDPrefix = in.b.channel, in.prefix
	return in.b.journal.Purge(ctx, before, &o)
}

// InboxListOptions selects the entries of [Inbox.List]. A zero field selects all.
type InboxListOptions struct {
	// AllScopes lists every scope's entries, not only this one's.
	AllScopes bool
	// State selects one state.
	State events.State
	// ChatID selects one chat.
	ChatID string
	// Limit is the most entries to yield.
	Limit int
	// Order is the order of the listing. The default is oldest first.
	Order events.Order
}

// List yields the entries that opts selects. It holds no lock while it yields. An
// error is the last thing yielded.
func (in *Inbox) List(ctx context.Context, opts *InboxListOptions) iter.Seq2[Entry, error] {
	o := orZero(opts)
	query := events.ListOptions{State: o.State, Channel: in.b.channel, IDPrefix: in.prefix, Order: o.Order}
	if o.AllScopes {
		query.IDPrefix = idPrefix
	}
	return func(yield func(Entry, error) bool) {
		if o.Limit < 0 {
			yield(Entry{}, misuse.Errorf("InboxListOptions.Limit is negative"))
			return
		}
		count := 0
		for rec, err := range in.b.journal.List(ctx, &query) {
			if err != nil {
				yield(Entry{}, err)
				return
			}
			entry, ok := ParseEntry(rec)
			if !ok || o.ChatID != "" && entry.ChatID != o.ChatID {
				continue
			}
			if count++; !yield(entry, nil) || count == o.Limit {
				return
			}
		}
	}
}
