package pgjournal

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/internal/jsonx"
)

// tx is one run of a transaction's function.
//
// A view is a REPEATABLE READ transaction. One that writes is READ COMMITTED, and
// keeps its answers true like this:
//
//   - A lookup takes no lock, and notes the row's revision (its xmin).
//   - Changes wait in memory, where lookups see them. Those to records are sent
//     ahead of a query that must see them; the rest go along with the COMMIT.
//   - Each change names the revision that it replaces. Before the COMMIT, whatever
//     was only read is locked and compared. A difference fails the transaction.
//   - It then runs again, and this time locks before it reads.
//   - Claims and purges lock what they return. An ordered lease also needs its
//     line's advisory lock, since two hosts may see different heads.
//
// So most calls take two round trips. SERIALIZABLE would need less code, but all
// claims read the same end of one index, and would keep failing each other.
type tx struct {
	*store
	ctx      context.Context
	writable bool
	past     *history

	conn    *pgxpool.Conn // nil until a statement needs one
	lent    *pgxpool.Conn // the one to take, in place of any from the pool
	app     pgx.Tx        // the app's transaction, used in place of conn
	pending []statement   // to be sent ahead of the next ones
	err     error         // the first failure, after which the run is void
	wrote   bool

	time    float64
	hasTime bool
	seqs    []int64 // places in the append order, reserved and unused
	drawn   int     // how many have been used

	recordSet
	sidecars map[string]*sidecar
	held     lockSet // taken before the first read
}

var _ driver.Tx = (*tx)(nil)

func (s *store) newTx(ctx context.Context, writable bool, past *history) *tx {
	return &tx{store: s, ctx: ctx, writable: writable, past: past}
}

// careful reports whether to lock before reading.
func (t *tx) careful() bool { return t.writable && t.app == nil && t.past.conflicts > 0 }

// run returns fn's own error as refusal, if it stands, and the database's as err.
func (t *tx) run(fn func(driver.Tx) error) (refusal, err error) {
	defer func() {
		if t.conn != t.lent && t.conn != nil {
			release(t.ctx, t.conn)
		}
		if t.writable && contended(err) {
			t.past.locks = t.past.locks.union(t.neededLocks())
		}
	}()
	if err := t.lockAsBefore(); err != nil {
		return nil, err
	}
	refusal = fn(t)
	switch {
	case t.err != nil:
		return nil, t.err
	case !t.writable:
		return refusal, nil
	case refusal != nil:
		return refusal, t.confirm("ROLLBACK")
	case !t.wrote:
		return nil, t.confirm("COMMIT") // a claim may have woken records
	}
	if err := t.commit(); err != nil {
		return nil, err
	}
	t.signals.changed()
	return nil, nil
}

// confirm ends a transaction that changes nothing. Its answers were true together
// if they are all still true, which needs no locks.
func (t *tx) confirm(end string) error {
	if t.conn == nil {
		return nil // it made one lookup at most
	}
	t.checkRecords()
	t.checkSidecars()
	return t.send(command(end))
}

func (t *tx) commit() error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	if t.beganWithLease {
		t.leases.batches.Store(len(t.records) > 1 || t.claimed || len(t.sidecars) > 0)
	}
	if c := t.loneChange(); c != nil {
		return t.commitShared(c)
	}
	t.flush()
	t.guardRecords()
	if err := t.writeSidecars(); err != nil {
		return err
	}
	var xid uint32
	if t.holdsLeases() {
		t.pending = append(t.pending, command("SELECT pg_current_xact_id()::xid").into(&xid))
	}
	statements, err := t.outgoing(command("COMMIT"))
	if err != nil {
		return err
	}
	ctx, cancel := withGrace(t.ctx)
	defer cancel()
	if err := exchange(ctx, t.conn, statements, true); err != nil {
		return err
	}
	t.leases.note(t.records, xid)
	return nil
}

// outgoing returns all that is to be sent, ending in statements. The first call
// takes a connection and begins the transaction.
func (t *tx) outgoing(statements ...statement) ([]statement, error) {
	var all []statement
	if t.conn == nil && t.app == nil {
		conn := t.lent
		if conn == nil {
			var err error
			if conn, err = t.pool.Acquire(t.ctx); err != nil {
				return nil, err
			}
		}
		begin, now := beginRead, new(float64)
		if t.writable {
			begin = beginWrite
		}
		if !t.hasTime && t.now == nil {
			now, t.hasTime = &t.time, true
		}
		t.conn, all = conn, []statement{command(begin), configure(ownSettings, now)}
	}
	all = append(append(all, t.pending...), statements...)
	t.pending = nil
	return all, nil
}

// send makes one round trip.
func (t *tx) send(statements ...statement) error {
	if t.err != nil {
		return t.err
	}
	if statements, t.err = t.outgoing(statements...); t.err != nil {
		return t.err
	}
	if t.app != nil {
		t.err = pipeline(t.ctx, t.app, statements)
	} else {
		t.err = exchange(t.ctx, t.conn, statements, false)
	}
	return t.err
}

// fail makes the run void.
func (t *tx) fail(err error) error {
	if t.err == nil {
		t.err = err
	}
	return t.err
}

// Now implements [driver.Tx].
func (t *tx) Now() (float64, error) {
	switch {
	case t.hasTime:
	case t.now != nil:
		t.time, t.hasTime = jsonx.Millis(t.now()), true
	default:
		_ = t.send() // its error is t.err
	}
	return t.time, t.err
}

// nowIn returns the SQL for the transaction's time, which a first statement needs
// before it has come back.
func (t *tx) nowIn(p *params) string {
	var known *float64
	if t.hasTime || t.now != nil {
		now, _ := t.Now() // an error is reported by the send
		known = &now
	}
	return "coalesce(" + p.add(known, "float8") + ", " + transactionTime + ")"
}

// maxReserve bounds the places that are reserved at once.
const maxReserve = 4096

// reserveAhead has the next round trip bring places in the append order, if none is
// left. The more a transaction has used, the more it gets.
func (t *tx) reserveAhead() {
	if t.writable && len(t.seqs) == 0 {
		t.pending = append(t.pending, reserve(min(t.drawn+1, maxReserve), &t.seqs))
	}
}

func (t *tx) nextSeq() (int64, error) {
	if len(t.seqs) == 0 {
		t.reserveAhead()
		if err := t.send(); err != nil {
			return 0, err
		}
	}
	seq := t.seqs[0]
	t.seqs = t.seqs[1:]
	t.drawn++
	return seq, nil
}
