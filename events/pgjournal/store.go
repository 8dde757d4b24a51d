package pgjournal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
)

// store is one handle on one journal.
type store struct {
	pool     *pgxpool.Pool
	ownsPool bool
	name     string
	id       journalID
	now      func() time.Time // nil for the database's clock
	log      *slog.Logger
	readOnly bool
	slack    int // how many blocked records a claim steps over before it tidies

	lookups sharing[*lookup]
	changes sharing[*change]
	claims  sharing[*claimCall]
	leases  leaseCache
	signals signals

	life       context.Context // ends with Close
	end        context.CancelFunc
	background sync.WaitGroup
}

func newStore(pool *pgxpool.Pool, o Options) *store {
	s := &store{pool: pool, name: o.Name, now: o.Now, log: o.Logger.With("journal", o.Name), readOnly: o.ReadOnly, slack: defaultSlack}
	s.life, s.end = context.WithCancel(context.Background())
	s.lookups = sharing[*lookup]{store: s, run: s.lookUp}
	s.changes = sharing[*change]{store: s, run: s.commitChanges, commits: true}
	s.claims = sharing[*claimCall]{store: s, run: s.runClaims, commits: true}
	s.signals.init(s)
	return s
}

// Update implements [events.Store].
func (s *store) Update(ctx context.Context, fn func(driver.Tx) error) error {
	if s.readOnly {
		return fmt.Errorf("%w: journal %q was opened with Options.ReadOnly", events.ErrReadOnly, s.name)
	}
	if app, ok := ctx.Value(appTxKey{}).(*appTx); ok {
		return s.updateIn(ctx, app, fn)
	}
	return s.transact(ctx, true, fn)
}

// View implements [events.Store].
func (s *store) View(ctx context.Context, fn func(driver.Tx) error) error {
	return s.transact(ctx, false, fn)
}

// patience is how long a call goes on meeting other transactions. It outlasts
// idleTimeout, after which the server ends that of a frozen process.
const patience = time.Minute

// history is what a call's failed runs teach the next one.
type history struct {
	conflicts, losses int
	firstConflict     time.Time
	locks             lockSet // the sidecar locks that they needed
	tidied            bool
}

// transact runs fn until it commits, fails by itself, or cannot be helped.
func (s *store) transact(ctx context.Context, writable bool, fn func(driver.Tx) error) error {
	var past history
	for {
		t := s.newTx(ctx, writable, &past)
		refusal, err := t.run(fn)
		if err == nil {
			return refusal
		}
		if err := s.recoverFrom(ctx, err, &past); err != nil {
			return s.explain(ctx, err)
		}
	}
}

// recoverFrom returns nil if the transaction that failed with err should run again.
func (s *store) recoverFrom(ctx context.Context, err error, past *history) error {
	untidy, isUntidy := errors.AsType[*untidyError](err)
	switch {
	case ctx.Err() != nil:
		return err
	case isUntidy:
		past.tidied = true
		return s.tidy(ctx, untidy.query)
	case errors.Is(err, errLost):
		// After a restart, each of the pool's connections may turn out to be dead.
		if past.losses++; past.losses > int(s.pool.Stat().MaxConns())+1 {
			return err
		}
		s.log.WarnContext(ctx, "running a transaction again", "error", err)
		return nil
	case !contended(err):
		return err
	}
	if past.conflicts++; past.conflicts == 1 {
		past.firstConflict = time.Now()
		return nil
	}
	if time.Since(past.firstConflict) > patience {
		return fmt.Errorf("%w: other transactions were in the way for %s; look for a long one in pg_stat_activity: %w", events.ErrLockTimeout, patience, err)
	}
	return sleep(ctx, rand.N(250*time.Microsecond<<min(past.conflicts, 8)))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Info implements [events.Store].
func (*store) Info(context.Context) (driver.Info, error) { return driver.Info{Shared: true}, nil }

// Compact vacuums the tables, which all of the database's journals share.
func (s *store) Compact(ctx context.Context) error {
	if s.readOnly {
		return fmt.Errorf("%w: journal %q was opened with Options.ReadOnly", events.ErrReadOnly, s.name)
	}
	_, err := s.pool.Exec(ctx, "VACUUM (SKIP_LOCKED) eventjournal.records, eventjournal.sidecars, eventjournal.sidecar_rows")
	return s.explain(ctx, err)
}

// Close implements [events.Store].
func (s *store) Close() error {
	s.end()
	s.background.Wait()
	if s.ownsPool {
		s.pool.Close()
	}
	return nil
}
