package throttle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/eventjournal/eventjournal/internal/misuse"
)

// ErrOpen means that a [Breaker] refused a call, which was therefore not made. It
// comes inside a retryable [*Error], whose RetryAfter says when to try again.
var ErrOpen = errors.New("the circuit breaker is open, so the call was not made")

// BreakerOptions configures [NewBreaker].
type BreakerOptions struct {
	// Name is the dependency's name in log lines. The default is none.
	Name string
	// Failures is how many failures in a row open the breaker. The default is 5.
	Failures int
	// Cooldown is how long it stays open before it lets one call through as a trial.
	// The default is 30 s.
	Cooldown time.Duration
	// Logger is told when it opens and closes. The default discards.
	Logger *slog.Logger
}

// Breaker stops calls to a dependency that keeps failing. Its state belongs to one
// process. It is safe for use by many goroutines.
//
// Retryable and ambiguous errors are failures. A permanent error is not, since the
// dependency answered. Rate limits and cancellations count neither way.
type Breaker struct {
	circuit  *gobreaker.TwoStepCircuitBreaker[struct{}]
	cooldown time.Duration
	trialAt  atomic.Pointer[time.Time]
}

// NewBreaker returns a closed breaker.
func NewBreaker(opts *BreakerOptions) (*Breaker, error) {
	o := *cmp.Or(opts, new(BreakerOptions))
	if o.Failures < 0 {
		return nil, misuse.Errorf("BreakerOptions.Failures is %d; it must not be negative", o.Failures)
	}
	if o.Cooldown < 0 {
		return nil, misuse.Errorf("BreakerOptions.Cooldown is %v; it must not be negative", o.Cooldown)
	}
	log := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	b := &Breaker{cooldown: cmp.Or(o.Cooldown, 30*time.Second)}
	b.trialAt.Store(new(time.Time))
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name:    o.Name,
		Timeout: b.cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			return int64(c.ConsecutiveFailures) >= int64(cmp.Or(o.Failures, 5))
		},
		IsSuccessful: func(err error) bool { return err == nil || Classify(err).Class == Permanent },
		IsExcluded: func(err error) bool {
			return err != nil && (errors.Is(err, context.Canceled) || Classify(err).Class == RateLimited)
		},
		OnStateChange: func(name string, _, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				b.trialAt.Store(new(time.Now().Add(b.cooldown)))
				log.Warn("circuit breaker opened", "name", name, "cooldown", b.cooldown)
			case gobreaker.StateClosed:
				log.Info("circuit breaker closed", "name", name)
			}
		},
	})
	return b, nil
}

var errNoReturn = errors.New("the call did not return")

// Do runs call and returns its error, unless the breaker is open. Then it runs
// fallback instead, with an error that matches [ErrOpen], and returns what that
// returns. With a nil fallback it returns the error itself.
func (b *Breaker) Do(ctx context.Context, call func(context.Context) error, fallback func(context.Context, error) error) error {
	if call == nil {
		return &Error{Class: Permanent, Err: misuse.Errorf("the breaker's call is nil")}
	}
	done, err := b.circuit.Allow()
	if err != nil {
		wait := time.Until(*b.trialAt.Load())
		if errors.Is(err, gobreaker.ErrTooManyRequests) {
			wait = min(b.cooldown, time.Second) // a trial is under way
		}
		// The circuit admits a trial only once its time has passed.
		refused := &Error{Class: Retryable, Code: "breaker-open", RetryAfter: max(wait, 0) + time.Millisecond, Err: ErrOpen}
		if fallback == nil {
			return refused
		}
		return fallback(ctx, refused)
	}
	err = errNoReturn // a trial that panics must still end
	defer func() { done(err) }()
	err = call(ctx)
	return err
}

// Open reports whether the breaker is refusing calls until its cooldown ends.
func (b *Breaker) Open() bool { return b.circuit.State() == gobreaker.StateOpen }
