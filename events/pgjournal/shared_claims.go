package pgjournal

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
)

// maxSharedLimit is the largest claim that shares a transaction.
const maxSharedLimit = 64

// claimCall is one call of UpdateClaim.
type claimCall struct {
	ctx   context.Context
	query driver.ClaimQuery
	limit int
	fn    func(driver.Tx) error
	ran   bool
}

// UpdateClaim is Update for a function that asks for q's candidates, leases or buries
// them all, and runs none of the app's code. Concurrent calls run one after another
// in one transaction, and those with the same query share one look for candidates.
func (s *store) UpdateClaim(ctx context.Context, q driver.ClaimQuery, limit int, fn func(driver.Tx) error) error {
	if s.readOnly || limit < 1 || limit > maxSharedLimit || q.ReclaimOwner != "" {
		return s.Update(ctx, fn)
	}
	call := &claimCall{ctx: ctx, query: q, limit: limit, fn: fn}
	err := s.claims.do(ctx, call)
	switch {
	case err == nil && call.ran:
		return nil
	case errors.Is(err, errAlone):
		return s.Update(ctx, fn)
	case err == nil:
		return ctx.Err()
	}
	return s.explain(ctx, err)
}

// errAlone means that a shared transaction changed nothing. Each call then finds out
// by itself whether it was the cause.
var errAlone = errors.New("the claim must run alone")

func (s *store) runClaims(ctx context.Context, conn *pgxpool.Conn, calls []*claimCall) error {
	t := s.newTx(ctx, true, new(history))
	t.lent = conn
	refusal, err := t.run(func(driver.Tx) error {
		for len(calls) > 0 {
			var alike, others []*claimCall
			for _, c := range calls {
				if sameQuery(&c.query, &calls[0].query) {
					alike = append(alike, c)
				} else {
					others = append(others, c)
				}
			}
			if err := t.claimFor(alike); err != nil {
				return err
			}
			calls = others
		}
		return nil
	})
	if refusal != nil || err != nil && !errors.Is(err, events.ErrOutcomeUnknown) {
		return errAlone
	}
	return err
}

func sameQuery(a, b *driver.ClaimQuery) bool {
	return a.Channel == b.Channel && a.IDPrefix == b.IDPrefix && a.Ordered == b.Ordered && slices.Equal(a.Types, b.Types)
}

// claimFor deals the candidates of one query out to its calls.
func (t *tx) claimFor(calls []*claimCall) (err error) {
	var candidates []*driver.Record
	for i, current := 0, false; i < len(calls); i++ {
		if !current {
			wanted := 0
			for _, c := range calls[i:] {
				wanted += c.limit
			}
			if candidates, err = t.Candidates(calls[i].query, wanted); err != nil {
				return err
			}
			current = true
		}
		if calls[i].ctx.Err() != nil {
			continue
		}
		n := min(calls[i].limit, len(candidates))
		hand := &dealt{tx: t, candidates: candidates[:n]}
		if err := calls[i].fn(hand); err != nil {
			return err
		}
		// A call that buried a record has looked again, and may have taken any of the rest.
		calls[i].ran, candidates, current = true, candidates[n:], hand.looks == 1
	}
	return nil
}

// dealt is a transaction whose first candidates are already known.
type dealt struct {
	*tx
	candidates []*driver.Record
	looks      int
}

// Candidates implements [driver.Tx].
func (d *dealt) Candidates(q driver.ClaimQuery, limit int) ([]*driver.Record, error) {
	if d.looks++; d.looks == 1 {
		return d.candidates, nil
	}
	return d.tx.Candidates(q, limit)
}
