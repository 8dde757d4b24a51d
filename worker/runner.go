package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/internal/backoff"
	"github.com/eventjournal/eventjournal/internal/policy"
)

// lastWrites is how long a stopping worker goes on trying to store verdicts, after
// the last handler has been abandoned.
const lastWrites = 2 * time.Second

// runner is one call of Run. It stops in three steps, each with a context: claims
// end first, then handlers, then writes.
type runner struct {
	*Worker
	routes       routes
	claimOptions events.ClaimOptions

	ctx, handlerCtx, writeCtx      context.Context
	stop, stopHandlers, stopWrites context.CancelCauseFunc
	helpers                        sync.WaitGroup

	fatalOnce sync.Once
	fatal     error

	ending  chan *attempt // attempts that have a verdict
	retried chan *attempt // attempts that retry has finished with
	woken   chan error    // the result of Wait

	loopState
}

func newRunner(ctx context.Context, w *Worker, routes routes) *runner {
	r := &runner{
		Worker: w, routes: routes,
		ending:  make(chan *attempt, min(w.opts.Concurrency, 1024)),
		retried: make(chan *attempt),
		woken:   make(chan error, 1),
	}
	r.ctx, r.stop = context.WithCancelCause(ctx)
	r.handlerCtx, r.stopHandlers = context.WithCancelCause(context.WithoutCancel(ctx))
	r.writeCtx, r.stopWrites = context.WithCancelCause(context.WithoutCancel(ctx))
	r.claimOptions = events.ClaimOptions{
		Lease:   events.LeaseOptions{Owner: w.owner, Duration: w.opts.Lease, Ordered: w.opts.Ordered},
		Channel: w.opts.Channel, IDPrefix: w.opts.IDPrefix, Types: routes.types(),
		MaxAttempts: max(w.opts.MaxAttempts, 0),
		OnDead: func(dead events.Record) {
			w.reporter.outcome(Outcome{Record: dead, Result: Dead, Err: errors.New(dead.LastError)}, &dead)
		},
	}
	r.held = map[*attempt]bool{}
	r.mayFind, r.mustTakeBack = true, w.opts.Owner != ""
	return r
}

func (r *runner) run() error {
	r.helpers.Go(r.windDown)
	r.startChores()
	switch {
	case !r.routes.empty():
		r.loop()
	case !r.opts.Drain:
		<-r.ctx.Done()
	}
	r.abort()
	r.helpers.Wait()
	return r.fatal
}

// windDown times the steps of stopping. It is apart from the loop, which may be
// waiting for the journal.
func (r *runner) windDown() {
	<-r.ctx.Done()
	backoff.Sleep(r.writeCtx, r.opts.GracePeriod)
	r.stopHandlers(ErrStopped)
	backoff.Sleep(r.writeCtx, abandonAfter+lastWrites)
	r.stopWrites(ErrStopped)
}

func (r *runner) abort() {
	r.stop(ErrStopped)
	r.stopHandlers(ErrStopped)
	r.stopWrites(ErrStopped)
}

// trouble deals with the error of a journal call that was made with ctx.
func (r *runner) trouble(ctx context.Context, doing string, err error) {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return
	}
	r.reporter.count(func(s *Metrics) { s.JournalErrors++ })
	err = fmt.Errorf("%s: %w", doing, err)
	if policy.Fatal(err) {
		r.fatalOnce.Do(func() { r.fatal = err })
		r.abort()
		return
	}
	r.reporter.problem(err)
}

// retry stores a verdict whose shared commit failed, in transactions of its own, so
// that one that can never be stored holds up no other. The loop goes on extending
// its lease meanwhile.
func (r *runner) retry(a *attempt) {
	defer func() { r.retried <- a }()
	for failures := 1; backoff.Sleep(r.writeCtx, policy.StoreBackoff(failures)); failures++ {
		c := &commit{settle: []*attempt{a}}
		err := r.execute(r.writeCtx, c)
		if err == nil {
			r.report(a, c.settled[0])
			return
		}
		r.trouble(r.writeCtx, fmt.Sprintf("store the outcome of event %q", a.record.Envelope.ID), err)
	}
	r.reporter.problem(fmt.Errorf("event %q: the worker stopped before it could store the result %q; the event comes back when its lease ends",
		a.record.Envelope.ID, a.verdict.result))
}

func (r *runner) report(a *attempt, s settlement) {
	o := Outcome{Record: a.record, Result: a.verdict.result, Err: a.verdict.err, Latency: a.latency}
	if s.stale != nil {
		o.Result, o.Err = Stale, s.stale
	}
	r.reporter.outcome(o, s.dead)
}
