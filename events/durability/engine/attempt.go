package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
)

var (
	errTakenOver = errors.New("the process that was sending it crashed, was killed or stalled")
	errStopping  = errors.New("the engine stopped before the call was made")
)

// verdict is what is to be recorded for a lease.
type verdict struct {
	state     durability.SendState
	ref       Ref             // if sent
	failure   *throttle.Error // if not
	wait      time.Duration   // if it is to be tried again
	uncounted bool
	ambiguous bool // it may have gone out, and nobody could tell
}

// attempt ends the lease that d holds, and says whether and when to try again.
func (d *delivery) attempt() (again bool, wait time.Duration) {
	began := time.Now()
	ctx, stopHeartbeat := d.heartbeat()
	v := d.judge(ctx)
	if v.state == durability.Sent {
		v.ref.Key, v.ref.ChatID, v.ref.Delivery = d.send.Key, cmp.Or(v.ref.ChatID, d.chatID), Sent
		d.delivered = &v.ref
	}
	stored := d.store(v)
	stopHeartbeat()
	// The outcome goes first: a crash between the two must not leave the send ambiguous.
	if v.failure != nil && v.failure.Class == throttle.RateLimited {
		d.engine.pause(d.writes, d.chatID, v.failure, v.wait)
	}
	d.report(v, stored, time.Since(began))
	return stored && v.state == durability.Failed, v.wait + time.Millisecond
}

// judge calls the provider, unless the send was taken over from another holder.
func (d *delivery) judge(ctx context.Context) verdict {
	e := d.engine
	switch {
	case d.send.Ambiguous:
		return d.settle(ctx, &throttle.Error{Class: throttle.Ambiguous, Err: errTakenOver})
	case ctx.Err() != nil:
		return verdict{state: durability.Failed, failure: &throttle.Error{Err: errStopping}, uncounted: true}
	}
	if e.rated() {
		ctx, cancel := context.WithTimeout(ctx, e.patience())
		refusal := throttle.Classify(e.pacer.Wait(ctx, d.chatID))
		if cancel(); refusal != nil {
			return verdict{state: durability.Failed, failure: &throttle.Error{Err: refusal}, wait: refusal.RetryAfter, uncounted: true}
		}
	}
	if time.Since(d.leasedAt) > e.cfg.Lease/2 { // after a stall, another replica may have moved on
		if err := e.outbox.Extend(d.writes, d.send.Lease(), e.cfg.Lease); err != nil {
			return verdict{state: durability.Failed, failure: &throttle.Error{Err: err}, wait: time.Second, uncounted: true}
		}
	}
	out := outboundOf(d.send)
	ref, failure := e.callProvider(ctx, func(ctx context.Context) (Ref, error) { return e.cfg.Provider.Send(ctx, out) })
	switch {
	case failure == nil:
		return verdict{state: durability.Sent, ref: ref}
	case failure.Class == throttle.RateLimited || errors.Is(failure, throttle.ErrOpen):
		// The token rises where attempts do not, so 429s that name no wait still back off.
		tries := int(min(d.send.FencingToken, 64))
		return verdict{state: durability.Failed, failure: failure, wait: e.retryWait(tries, failure), uncounted: true}
	case failure.Class == throttle.Ambiguous:
		return d.settle(ctx, failure)
	case failure.Class == throttle.Permanent:
		return verdict{state: durability.Dead, failure: failure}
	}
	return d.retryOr(durability.Dead, failure)
}

func (d *delivery) retryOr(last durability.SendState, failure *throttle.Error) verdict {
	used := d.send.Attempts
	if d.send.Ambiguous { // taking it over called nobody
		used--
	}
	switch {
	case used > d.engine.cfg.SendRetries:
		return verdict{state: last, failure: failure}
	case d.send.Ambiguous:
		return verdict{state: durability.Failed, failure: failure, uncounted: true}
	}
	return verdict{state: durability.Failed, failure: failure, wait: d.engine.retryWait(used, failure)}
}

// settle decides what becomes of a send that may have gone out.
func (d *delivery) settle(ctx context.Context, failure *throttle.Error) verdict {
	e := d.engine
	switch ref, settled := e.lookUp(ctx, outboundOf(d.send), failure); {
	case ref != nil:
		return verdict{state: durability.Sent, ref: *ref}
	case settled:
		return d.retryOr(durability.Dead, failure)
	}
	v := verdict{state: durability.Unknown, failure: failure}
	if e.cfg.ResendAmbiguous {
		v = d.retryOr(durability.Unknown, failure)
	}
	v.ambiguous = true
	return v
}

func (d *delivery) write(v verdict) (durability.Send, error) {
	box, lease := d.engine.outbox, d.send.Lease()
	switch v.state {
	case durability.Sent:
		return box.MarkSent(d.writes, lease, v.ref.stored())
	case durability.Unknown:
		return box.ResolveAmbiguous(d.writes, lease, v.state, new(sendErrorOf(v.failure)))
	}
	opts := durability.FailOptions{Dead: v.state == durability.Dead, Uncounted: v.uncounted}
	if v.wait > 0 {
		opts.Delay = v.wait + time.Millisecond // the store's clock is rounded down
	}
	return box.MarkFailed(d.writes, lease, sendErrorOf(v.failure), &opts)
}

// store records v. It keeps trying while the store is down, because giving up would
// turn an outcome that is known into one that is not.
func (d *delivery) store(v verdict) bool {
	e, token, unsure := d.engine, d.send.FencingToken, false
	for failures := 1; ; failures++ {
		send, err := d.write(v)
		switch {
		case err == nil:
			d.send = send
			return true
		case errors.Is(err, events.ErrStaleLease):
			if d.refresh() && unsure && d.send.FencingToken == token && d.send.State == v.state {
				return true
			}
			e.counters.add(&e.counters.StaleLeases)
			return false
		}
		unsure = unsure || errors.Is(err, events.ErrOutcomeUnknown)
		if !d.waitForStore("record its outcome", err, failures) {
			return false
		}
	}
}

// report counts and logs an outcome, and queues its callback.
func (d *delivery) report(v verdict, stored bool, latency time.Duration) {
	e, send := d.engine, d.send
	if !stored {
		e.logSend(send, "unrecorded", v.failure, latency)
		return
	}
	e.logSend(send, string(v.state), v.failure, latency)
	later := func(name string, callback func(durability.Send)) {
		if callback != nil {
			d.reports = append(d.reports, func() { e.callback(name, func() { callback(send) }) })
		}
	}
	switch v.state {
	case durability.Sent:
		e.counters.add(&e.counters.OutboxSent)
	case durability.Failed:
		e.counters.add(&e.counters.OutboxRetried)
	case durability.Dead:
		e.counters.add(&e.counters.OutboxDead)
		d.death = fmt.Errorf("send %q: %w: %w", send.Key, ErrDead, v.failure)
		later("OnDeadSend", e.cfg.OnDeadSend)
	}
	if v.ambiguous {
		later("OnAmbiguous", e.cfg.OnAmbiguous)
	}
}
