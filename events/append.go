package events

import (
	"context"
	"time"

	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/internal/jsonx"
)

// AppendOptions configures [Journal.Append].
type AppendOptions struct {
	// Channel puts the event where only claims that name it will look.
	Channel string
	// DueAt is when the event becomes claimable. The default is its OccurredAt.
	DueAt time.Time
	// Lease, if set, leases the new event in the same step. An ordered lease is
	// taken only if nothing holds the event back: check the record's State.
	Lease *LeaseOptions
}

// Append stores an event, and returns its record once it is durable. If the
// event's id or idempotency key is already known, on any channel, nothing
// changes: Append returns the existing record, and added is false.
func (j *Journal) Append(ctx context.Context, env Envelope, opts *AppendOptions) (rec Record, added bool, err error) {
	a := appending{env: env, opts: orZero(opts)}
	if err := a.check(&j.limits); err != nil {
		return Record{}, false, err
	}
	a.draft.prepare(&a.env)
	return a.outcome(j.write(ctx, a.apply))
}

// Append is [Journal.Append] within the transaction.
func (tx *Tx) Append(_ context.Context, env Envelope, opts *AppendOptions) (rec Record, added bool, err error) {
	if err := tx.changeable(); err != nil {
		return Record{}, false, err
	}
	a := appending{env: env, opts: orZero(opts)}
	if err := a.check(&tx.journal.limits); err != nil {
		return Record{}, false, err
	}
	return a.outcome(a.apply(tx))
}

// appending is one Append. Only apply runs under the journal's lock.
type appending struct {
	env    Envelope
	opts   AppendOptions
	draft  draft
	stored *driver.Record
	added  bool
}

func (a *appending) check(limits *Limits) error {
	if err := limits.checkKey("the channel", a.opts.Channel); err != nil {
		return err
	}
	if a.opts.Lease != nil {
		if err := a.opts.Lease.check(limits); err != nil {
			return err
		}
	}
	return a.env.complete(limits)
}

func (a *appending) apply(tx *Tx) (err error) {
	a.added = false
	if a.stored, err = tx.store.Find(a.env.ID, a.env.IdempotencyKey); err != nil || a.stored != nil {
		return err
	}
	now, err := tx.store.Now()
	if err != nil {
		return err
	}
	r, err := a.pending(now)
	if err != nil {
		return err
	}
	if lease := a.opts.Lease; lease != nil {
		blocked, err := tx.blocked(r, lease)
		if err != nil {
			return err
		}
		if !blocked {
			r = leased(*r, lease, now)
		}
	}
	a.stored, a.added = r, true
	return tx.store.Put(r)
}

func (a *appending) pending(now float64) (*driver.Record, error) {
	r, err := a.draft.take(&a.env, now)
	if err != nil {
		return nil, invalid("%v", err)
	}
	r.State, r.NextAttemptAt = driver.Pending, r.OccurredAt
	r.Channel, r.HasChannel = a.opts.Channel, a.opts.Channel != ""
	if !a.opts.DueAt.IsZero() {
		r.NextAttemptAt = jsonx.Millis(a.opts.DueAt)
	}
	return r, nil
}

func (a *appending) outcome(err error) (Record, bool, error) {
	switch {
	case err != nil:
		return Record{}, false, err
	case !a.added || a.env.source != "":
		return newRecord(a.stored), a.added, nil
	}
	rec := withProgress(a.stored)
	rec.Envelope = a.env
	rec.Envelope.OccurredAt = jsonx.Time(a.stored.OccurredAt)
	return rec, true, nil
}
