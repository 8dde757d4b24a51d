package pgjournal

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

// AppendTx is [events.Journal.Append] inside the app's transaction: the event is
// stored if tx commits, and not otherwise. J must have been opened by this package,
// on tx's database. The journal's pool is not used, and tx's settings are left alone.
//
// If another open transaction has appended the same id or key, AppendTx waits for
// its end. Above READ COMMITTED it then returns PostgreSQL's serialization failure,
// for the app to retry tx. An ordered lease cannot be taken here.
func AppendTx(ctx context.Context, j *events.Journal, tx pgx.Tx, env events.Envelope, opts *events.AppendOptions) (rec events.Record, added bool, err error) {
	switch {
	case ctx == nil || j == nil || tx == nil:
		return rec, false, misuse.Errorf("AppendTx needs a context, a journal and a transaction")
	case opts != nil && opts.Lease != nil && opts.Lease.Ordered:
		return rec, false, misuse.Errorf("AppendTx cannot take an ordered lease; claim the event after the commit")
	}
	app := &appTx{Tx: tx}
	if err := j.Update(context.WithValue(ctx, appTxKey{}, app), func(ctx context.Context, tx *events.Tx) (err error) {
		if !app.joined {
			return misuse.Errorf("AppendTx needs a journal from pgjournal.Open or pgjournal.OpenPool")
		}
		rec, added, err = tx.Append(ctx, env, opts)
		return err
	}); err != nil {
		return events.Record{}, false, err
	}
	return rec, added, nil
}

// appTx travels from AppendTx to the store in a context, under appTxKey.
type (
	appTxKey struct{}
	appTx    struct {
		pgx.Tx
		joined bool
	}
)

// updateIn runs fn, which appends one record, in the app's transaction. Losing a
// race inserts nothing and raises no error, so no savepoint is needed.
func (s *store) updateIn(ctx context.Context, app *appTx, fn func(driver.Tx) error) error {
	app.joined = true
	for {
		t := s.newTx(ctx, true, new(history))
		t.app = app.Tx
		refusal, err := t.runIn(fn)
		switch {
		case err == nil:
			return refusal
		case !errors.Is(err, errOvertaken):
			return s.explain(ctx, err)
		}
	}
}

func (t *tx) runIn(fn func(driver.Tx) error) (refusal, err error) {
	var (
		here bool
		now  = &t.time
	)
	if t.hasTime = t.now == nil; !t.hasTime {
		now = new(float64)
	}
	// The lookup of the event's id and key, which comes first, takes this along.
	t.pending = []statement{command("SELECT "+currentTime+", EXISTS (SELECT FROM eventjournal.journals WHERE id = $1::bigint)", int64(t.id)).into(now, &here)}
	if refusal = fn(t); t.err != nil || refusal != nil {
		return refusal, t.err
	}
	if !here {
		return misuse.Errorf("the transaction does not see journal %q: it is on another database, or began before the journal was made", t.name), nil
	}
	if !t.wrote {
		return nil, nil
	}
	var (
		e   = t.dirty[0]
		rev revision
		xid int64
	)
	if err := t.send(
		insertRecords.of(t.changeOf(e, e.current)).into(nil, &rev),
		command("SELECT pg_current_xact_id()::text::bigint").into(&xid),
	); err != nil {
		return nil, err
	}
	if rev == 0 {
		return nil, errOvertaken
	}
	t.signals.watch(xid)
	return nil, nil
}
