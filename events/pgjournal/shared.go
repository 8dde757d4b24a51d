package pgjournal

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/eventjournal/eventjournal/events"
)

// Most calls look up one record and change it: an append, an ack. Such a call never
// takes a connection. Its lookup goes in one statement with those of concurrent
// calls, and so does its change, which succeeds or fails by itself.

const (
	maxShared      = 256      // calls in one round trip
	maxSharedBytes = 64 << 10 // in the envelope of a shared insert
	// sharedTimeout keeps a silent connection from holding up every call for long.
	sharedTimeout = 30 * time.Second
)

// sharing runs the requests that arrive during one round trip together in the next.
type sharing[T any] struct {
	store   *store
	run     func(context.Context, *pgxpool.Conn, []T) error
	commits bool

	mu      sync.Mutex
	queue   []*request[T]
	running bool
}

type request[T any] struct {
	item T
	done chan error
}

// do returns once item has been run. After an error it must not be read.
func (s *sharing[T]) do(ctx context.Context, item T) error {
	s.mu.Lock()
	if !s.running {
		s.running = true
		s.mu.Unlock()
		return s.lead(ctx, item)
	}
	r := &request[T]{item, make(chan error, 1)}
	s.queue = append(s.queue, r)
	s.mu.Unlock()

	select {
	case err := <-r.done:
		return err
	case <-ctx.Done():
	}
	if s.withdraw(r) || !s.commits {
		return ctx.Err()
	}
	select {
	case err := <-r.done:
		return err
	case <-time.After(grace):
		return unknownOutcome(ctx.Err())
	}
}

// lead runs a request that found no other, on its own goroutine.
func (s *sharing[T]) lead(ctx context.Context, item T) error {
	defer func() {
		if s.more() {
			s.store.background.Go(s.drain)
		}
	}()
	conn, err := s.store.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	if s.commits {
		var cancel context.CancelFunc
		ctx, cancel = withGrace(ctx)
		defer cancel()
	}
	return s.runOn(ctx, conn, []T{item})
}

func (s *sharing[T]) runOn(ctx context.Context, conn *pgxpool.Conn, items []T) error {
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout)
	defer cancel()
	defer release(ctx, conn)
	if len(items) == 0 {
		return nil
	}
	return s.run(ctx, conn, items)
}

// more reports whether requests are waiting, and otherwise lets the next one lead.
func (s *sharing[T]) more() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = len(s.queue) > 0
	return s.running
}

func (s *sharing[T]) withdraw(r *request[T]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.queue, r)
	if i >= 0 {
		s.queue = slices.Delete(s.queue, i, i+1)
	}
	return i >= 0
}

func (s *sharing[T]) drain() {
	for more := true; more; more = s.more() {
		// Until there is a connection, requests can still be withdrawn.
		conn, err := s.store.pool.Acquire(s.store.life)
		s.mu.Lock()
		batch := slices.Clone(s.queue[:min(len(s.queue), maxShared)])
		s.queue = slices.Delete(s.queue, 0, len(batch))
		s.mu.Unlock()

		if err == nil {
			err = s.runOn(s.store.life, conn, column(batch, func(r *request[T]) T { return r.item }))
		}
		for _, r := range batch {
			r.done <- err
		}
	}
}

func (s *store) lookUp(ctx context.Context, conn *pgxpool.Conn, lookups []*lookup) error {
	var (
		now   float64
		seqs  []int64
		keyed = slices.DeleteFunc(slices.Clone(lookups), func(l *lookup) bool { return l.key == nil })
	)
	statements := []statement{configure(ownSettings, &now), selectLookups(lookups, false)}
	if len(keyed) > 0 {
		statements = append(statements, reserve(len(keyed), &seqs))
	}
	if err := exchange(ctx, conn, statements, false); err != nil {
		return blame(err, len(lookups))
	}
	for _, l := range lookups {
		l.now = now
	}
	for i, l := range keyed {
		l.seq = seqs[i]
	}
	return nil
}

// blame sends each of several calls on alone after an error that may be the fault
// of one.
func blame(err error, calls int) error {
	if calls > 1 && (rolledBack(err) || errors.Is(err, events.ErrCorrupt)) {
		return errOvertaken
	}
	return err
}

// loneChange returns the transaction's change if it can be shared: the statement
// that makes it also checks all that the transaction has read.
func (t *tx) loneChange() *change {
	if t.conn != nil || len(t.pending) > 0 || len(t.records) != 1 || len(t.dirty) != 1 || t.dirtyBytes > maxSharedBytes {
		return nil
	}
	e := t.dirty[0]
	if e.current == nil || e.stored != nil && !sameEvent(e.stored, e.current) {
		return nil
	}
	for _, taker := range t.keys {
		if taker != e {
			return nil
		}
	}
	c := t.changeOf(e, e.current)
	c.insert = e.stored == nil
	return c
}

func (t *tx) commitShared(c *change) error {
	if err := t.changes.do(t.ctx, c); err != nil {
		return err
	}
	if c.written == 0 {
		return errOvertaken
	}
	t.leases.note(t.records, c.written)
	return nil
}

func (s *store) commitChanges(ctx context.Context, conn *pgxpool.Conn, changes []*change) error {
	var updates, inserts []*change
	bySeq := map[int64]*change{}
	slices.SortFunc(changes, func(a, b *change) int { return cmp.Compare(a.ID, b.ID) })
	for _, c := range changes {
		if c.insert {
			inserts, bySeq[c.Seq] = append(inserts, c), c
		} else {
			updates = append(updates, c)
		}
	}
	statements := []statement{command(beginWrite), configure(sharedSettings, new(float64))}
	marking := func(st statement, which func(int64) *change) {
		st.each = func(rows pgx.Rows) error {
			var (
				n   int64
				rev revision
			)
			err := rows.Scan(&n, &rev)
			if err == nil {
				which(n).written = rev
			}
			return err
		}
		statements = append(statements, st)
	}
	if len(updates) > 0 {
		marking(updateRecords.of(updates...), func(n int64) *change { return updates[n-1] })
	}
	if len(inserts) > 0 {
		marking(insertRecords.of(inserts...), func(seq int64) *change { return bySeq[seq] })
	}
	return blame(exchange(ctx, conn, append(statements, command("COMMIT")), true), len(changes))
}
