package deadletter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/internal/backoff"
	"github.com/eventjournal/eventjournal/internal/guard"
	"github.com/eventjournal/eventjournal/internal/policy"
)

// result is what became of an attempt, as it is logged.
type result string

const (
	replayed  result = "replayed"
	retried   result = "retried"
	abandoned result = "abandoned"
	released  result = "released" // interrupted, and given its attempt back
	stale     result = "stale"    // its lease was lost
)

// lastWrite is how long an outcome may take to store once the pass's context has ended.
const lastWrite = 5 * time.Second

var (
	errRefusedAgain = errors.New("the service refused the write again, though the handler returned no error")
	errLapsed       = fmt.Errorf("%w: it ran out before the journal could extend it", events.ErrStaleLease)
)

// replay marks a handler's context, so that Enqueue can tell a write that is refused
// again from a new one.
type replay struct {
	queue   *Queue
	channel string
	entry   Entry
	state   atomic.Int32
}

const (
	replayRunning int32 = iota
	replayRefused
	replayEnded
)

type replayKey struct{}

func replayOf(ctx context.Context) *replay {
	r, _ := ctx.Value(replayKey{}).(*replay)
	return r
}

func (r *replay) running() bool { return r.state.Load() != replayEnded }

// refuse notes a refusal, unless the handler has returned.
func (r *replay) refuse() bool {
	return r.state.CompareAndSwap(replayRunning, replayRefused) || r.running()
}

// attempt replays an entry that the pass has leased, and stores the outcome.
func (p *pass) attempt(ctx context.Context, l listed, rec events.Record) error {
	began := time.Now()
	interrupted, cause := p.call(ctx, l.handler, rec)
	latency := time.Since(began)

	res := retried
	switch {
	case cause == nil:
		res = replayed
	case interrupted:
		res = released
	case p.isLast(rec.Attempts):
		res = abandoned
	}
	res, err := p.store(ctx, rec, res, cause)
	if err != nil {
		return err
	}
	p.log(ctx, rec, res, cause, latency)
	switch res {
	case replayed:
		p.report.Replayed = append(p.report.Replayed, l.id)
	case abandoned:
		p.report.Abandoned = append(p.report.Abandoned, l.id)
	case retried:
		p.keep(&p.report.Retried, l)
	case released:
		p.keep(&p.report.Skipped, l)
		return ctx.Err()
	case stale:
		p.keep(&p.report.Skipped, l)
	}
	return nil
}

// call runs h while it keeps the lease. Interrupted is true if the pass's context
// ended or the lease was lost.
func (p *pass) call(ctx context.Context, h handler, rec events.Record) (interrupted bool, err error) {
	entry, err := p.entry(rec)
	if err != nil {
		return false, err
	}
	mark := &replay{queue: p.Queue, channel: p.opts.Channel, entry: entry}
	leaseCtx, lose := context.WithCancelCause(context.WithValue(ctx, replayKey{}, mark))
	defer lose(nil)
	// The heartbeat outlives ctx, since the handler may.
	beatCtx, stopBeating := context.WithCancel(context.WithoutCancel(ctx))
	var heartbeat sync.WaitGroup
	heartbeat.Go(func() { p.keepLease(beatCtx, rec, lose) })
	defer heartbeat.Wait()
	defer stopBeating()

	handlerCtx := leaseCtx
	if p.opts.Timeout > 0 {
		var cancel context.CancelFunc
		handlerCtx, cancel = context.WithTimeout(leaseCtx, p.opts.Timeout)
		defer cancel()
	}
	err = guard.Call(func() error { return h(handlerCtx, entry) })
	if mark.state.Swap(replayEnded) == replayRefused && err == nil {
		err = errRefusedAgain
	}
	return leaseCtx.Err() != nil, err
}

// keepLease extends rec's lease until ctx ends, and calls lose if it cannot.
func (p *pass) keepLease(ctx context.Context, rec events.Record, lose context.CancelCauseFunc) {
	patience := max(p.opts.Lease, time.Second) // one slow flush must not interrupt a very short lease
	watchdog := time.AfterFunc(patience, func() { lose(errLapsed) })
	defer watchdog.Stop()
	for wait := p.opts.Lease / 3; backoff.Sleep(ctx, wait); {
		asked := time.Now()
		switch err := p.journal.Extend(ctx, rec.Lease(), p.opts.Lease); {
		case err == nil:
			watchdog.Reset(patience - time.Since(asked))
			wait = p.opts.Lease/3 - time.Since(asked)
		case errors.Is(err, events.ErrStaleLease) || errors.Is(err, events.ErrNotFound):
			lose(fmt.Errorf("entry %q: %w", rec.Envelope.ID, events.ErrStaleLease))
			return
		case ctx.Err() == nil:
			p.opts.Logger.ErrorContext(ctx, "lease was not extended", "event_id", rec.Envelope.ID, "error", err.Error())
			wait = p.opts.Lease / 6
		}
	}
}

// store records an attempt's result, and returns it, or stale. An outcome that is not
// stored means a write done twice, so store tries for as long as the lease lasts, and
// for a little after ctx ends.
func (p *pass) store(ctx context.Context, rec events.Record, res result, cause error) (result, error) {
	writeCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { backoff.Sleep(writeCtx, lastWrite); cancel() })()

	deadline, unsure := time.Now().Add(p.opts.Lease), false
	for failures := 1; ; failures++ {
		var held bool
		err := p.journal.Update(writeCtx, func(ctx context.Context, tx *events.Tx) (err error) {
			held, err = p.apply(ctx, tx, rec, res, cause, unsure)
			return err
		})
		switch {
		case err == nil && held:
			return res, nil
		case err == nil:
			return stale, nil
		case policy.Fatal(err) || time.Now().After(deadline):
			return res, err
		case !backoff.Sleep(writeCtx, backoff.Delay(25*time.Millisecond, time.Second, failures)):
			return res, err
		}
		unsure = unsure || errors.Is(err, events.ErrOutcomeUnknown)
	}
}

// apply reports false if the lease was lost. With unsure, an earlier call may have
// stored the result already.
func (p *pass) apply(ctx context.Context, tx *events.Tx, rec events.Record, res result, cause error, unsure bool) (bool, error) {
	current, err := tx.Get(ctx, rec.Envelope.ID)
	switch {
	case errors.Is(err, events.ErrNotFound):
		return false, nil
	case err != nil || current.FencingToken != rec.FencingToken:
		return false, err
	case current.State != events.Processing:
		want := map[result]State{replayed: Settled, abandoned: Abandoned, retried: Queued, released: Queued}[res]
		return unsure && stateOf(&current) == want, nil
	case current.Owner != p.owner: // our claim was not stored, and the next got the same token
		return false, nil
	case res == replayed:
		return true, tx.Ack(ctx, rec.Lease())
	case res == released:
		return true, tx.Release(ctx, rec.Lease(), nil)
	}
	// The passes are the pacing, so it is due again at once.
	now, err := tx.Now(ctx)
	if err != nil {
		return false, err
	}
	return true, tx.Fail(ctx, rec.Lease(), cause, &events.FailOptions{MaxAttempts: -1, Dead: res == abandoned, RetryAt: now})
}

func (p *pass) log(ctx context.Context, rec events.Record, res result, cause error, latency time.Duration) {
	level := slog.LevelInfo
	attrs := []slog.Attr{
		slog.String("event_id", rec.Envelope.ID),
		slog.String("type", rec.Envelope.Type),
		slog.Int("attempt", rec.Attempts),
		slog.String("result", string(res)),
		slog.Duration("latency", latency),
	}
	if cause != nil {
		level, attrs = slog.LevelWarn, append(attrs, slog.String("error", fmt.Sprint(cause)))
	}
	if res == abandoned {
		level = slog.LevelError
	}
	p.opts.Logger.LogAttrs(ctx, level, "replay ended", attrs...)
}
