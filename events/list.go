package events

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/eventjournal/eventjournal/events/driver"
)

// Get returns the record with this id, or [ErrNotFound].
func (j *Journal) Get(ctx context.Context, id string) (Record, error) {
	return foundRecord(result(ctx, j, false, func(tx *Tx) (*driver.Record, error) { return tx.record(id) }))
}

// Get is [Journal.Get] within the transaction.
func (tx *Tx) Get(_ context.Context, id string) (Record, error) { return foundRecord(tx.record(id)) }

// GetByKey returns the record with this idempotency key, or [ErrNotFound].
func (j *Journal) GetByKey(ctx context.Context, key string) (Record, error) {
	return foundRecord(result(ctx, j, false, func(tx *Tx) (*driver.Record, error) { return tx.recordByKey(key) }))
}

// GetByKey is [Journal.GetByKey] within the transaction.
func (tx *Tx) GetByKey(_ context.Context, key string) (Record, error) {
	return foundRecord(tx.recordByKey(key))
}

func (tx *Tx) recordByKey(key string) (*driver.Record, error) {
	if err := tx.readable(); err != nil {
		return nil, err
	}
	r, err := tx.store.Find("", key)
	if err == nil && r == nil {
		err = fmt.Errorf("event with key %q: %w", key, ErrNotFound)
	}
	return r, err
}

func foundRecord(stored *driver.Record, err error) (Record, error) {
	rec, _, err := optionalRecord(stored, err)
	return rec, err
}

// Order is an order in which records are listed.
type Order int

// The orders of a listing.
const (
	OldestFirst = Order(driver.OldestFirst) // by OccurredAt, then append order
	NewestFirst = Order(driver.NewestFirst) // the reverse of OldestFirst
	AppendOrder = Order(driver.AppendOrder) // as they were appended
)

// ListOptions selects the records of [Journal.List]. A zero field selects all.
type ListOptions struct {
	// State selects one state.
	State State
	// Channel selects one channel. The default is every channel.
	Channel string
	// NoChannel selects the records that have no channel.
	NoChannel bool
	// Limit is the most records to yield.
	Limit int
	// Type, PartitionKey and Owner must each match exactly.
	Type, PartitionKey, Owner string
	// IDPrefix is what the id must start with.
	IDPrefix string
	// ErrorContains is a text that LastError must contain.
	ErrorContains string
	// Since (inclusive) and Until (exclusive) bound OccurredAt.
	Since, Until time.Time
	// Order is the order of the listing. The default is OldestFirst.
	Order Order
}

func (o ListOptions) query() (driver.ListQuery, error) {
	q := driver.ListQuery{
		State: driver.State(o.State), Channel: o.Channel, NoChannel: o.NoChannel,
		Type: o.Type, Partition: o.PartitionKey, Owner: o.Owner, IDPrefix: o.IDPrefix, ErrorContains: o.ErrorContains,
		Since: bound(o.Since), Until: bound(o.Until), Order: driver.Order(o.Order), Limit: o.Limit,
	}
	switch {
	case o.Limit < 0:
		return q, invalid("ListOptions.Limit is negative")
	case o.Order < OldestFirst || o.Order > AppendOrder:
		return q, invalid("ListOptions.Order is not one of the orders")
	case o.NoChannel && o.Channel != "":
		return q, invalid("ListOptions has both Channel and NoChannel")
	case o.State != "":
		return q, o.State.check()
	}
	return q, nil
}

// List yields the records that opts selects. It holds no lock while it yields, so
// the loop's body may call the journal. An error is the last thing yielded.
func (j *Journal) List(ctx context.Context, opts *ListOptions) iter.Seq2[Record, error] {
	return listRecords(orZero(opts), func(q driver.ListQuery) (page []*driver.Record, more bool, err error) {
		err = j.read(ctx, func(tx *Tx) (err error) {
			page, more, err = tx.recordPage(q)
			return err
		})
		return page, more, err
	})
}

// List is [Journal.List] within the transaction.
func (tx *Tx) List(_ context.Context, opts *ListOptions) iter.Seq2[Record, error] {
	return listRecords(orZero(opts), tx.recordPage)
}

// recordPager returns one page of a listing.
type recordPager func(driver.ListQuery) (page []*driver.Record, more bool, err error)

func (tx *Tx) recordPage(q driver.ListQuery) ([]*driver.Record, bool, error) {
	if err := tx.readable(); err != nil {
		return nil, false, err
	}
	return tx.store.Records(q)
}

func listRecords(o ListOptions, fetch recordPager) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		q, err := o.query()
		if err == nil {
			err = eachRecord(q, fetch, func(r *driver.Record) bool { return yield(newRecord(r), nil) })
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

// eachRecord visits the records that match q, until visit returns false.
func eachRecord(q driver.ListQuery, fetch recordPager, visit func(*driver.Record) bool) error {
	for {
		page, more, err := fetch(q)
		if err != nil {
			return err
		}
		for _, r := range page {
			if !q.Matches(r) {
				continue
			}
			if !visit(r) || q.Limit == 1 {
				return nil
			}
			q.Limit = max(q.Limit-1, 0)
		}
		if !more || len(page) == 0 {
			return nil
		}
		q.After = page[len(page)-1]
	}
}
