package deadletter

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/eventjournal/eventjournal/internal/backoff"
	"github.com/eventjournal/eventjournal/internal/guard"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

// ReplayerOptions configures [NewReplayer]. The next pass waits for its callbacks.
type ReplayerOptions struct {
	// Interval is the rest between the end of one pass and the start of the next. The
	// default is 30 s.
	Interval time.Duration
	// OnReport is called after each pass, even one that found nothing, with its report.
	// A pass that failed has a report only if it met an entry.
	OnReport func(Report)
	// OnError is called with the error of each pass that failed.
	OnError func(error)
}

// Replayer runs a queue's passes in the background.
type Replayer struct {
	queue   *Queue
	opts    ReplayerOptions
	running atomic.Bool
}

// NewReplayer returns a replayer for q. It starts nothing until [Replayer.Run].
func NewReplayer(q *Queue, opts *ReplayerOptions) (*Replayer, error) {
	var o ReplayerOptions
	if opts != nil {
		o = *opts
	}
	switch {
	case q == nil:
		return nil, misuse.Errorf("the queue is nil")
	case o.Interval < 0:
		return nil, misuse.Errorf("ReplayerOptions.Interval is negative")
	}
	o.Interval = cmp.Or(o.Interval, 30*time.Second)
	return &Replayer{queue: q, opts: o}, nil
}

// Run runs a pass at once, and then one after each interval, whether or not the last
// one failed. When ctx ends it interrupts the pass that is running, waits for it, and
// returns nil. Its only errors are mistakes in how it or [Queue.Handle] was called.
func (r *Replayer) Run(ctx context.Context) error {
	if ctx == nil {
		return misuse.Errorf("the context is nil")
	}
	if _, err := r.queue.currentHandlers(); err != nil {
		return err
	}
	if !r.running.CompareAndSwap(false, true) {
		return misuse.Errorf("the replayer is already running")
	}
	defer r.running.Store(false)
	for alive := ctx.Err() == nil; alive; alive = backoff.Sleep(ctx, r.opts.Interval) {
		report, err := r.queue.Replay(ctx)
		met := len(report.Replayed)+len(report.Retried)+len(report.Abandoned)+len(report.Skipped) > 0
		if r.opts.OnReport != nil && (err == nil || met) {
			r.callBack(ctx, func() { r.opts.OnReport(report) })
		}
		if err == nil || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			continue
		}
		r.queue.opts.Logger.ErrorContext(ctx, "replay pass failed", "error", err.Error())
		if r.opts.OnError != nil {
			r.callBack(ctx, func() { r.opts.OnError(err) })
		}
	}
	return nil
}

func (r *Replayer) callBack(ctx context.Context, callback func()) {
	if err := guard.Call(func() error { callback(); return nil }); err != nil {
		r.queue.opts.Logger.ErrorContext(ctx, "replayer callback failed", "error", err.Error())
	}
}
