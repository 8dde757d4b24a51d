package crashtest

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
)

// Provider is a mock chat platform. It delivers every send, unless told to
// [Provider.Fail], and drops no duplicates. The zero Provider is ready to use, by many
// goroutines.
type Provider struct {
	mu     sync.Mutex
	faults []Fault
	calls  int
	sent   []engine.Outbound
}

// Fault is how a [Provider] answers one call. The zero Fault is a success.
type Fault struct {
	// Err is what the call returns.
	Err error
	// Delivered makes the message arrive in spite of Err.
	Delivered bool
}

// RateLimit is a 429 that asks for this wait.
func RateLimit(wait time.Duration) Fault {
	return Fault{Err: &throttle.Error{Class: throttle.RateLimited, Code: "429", RetryAfter: wait}}
}

// Status is an answer with this HTTP status, which means what [throttle.FromResponse]
// says: 503 is retryable, 403 permanent and 504 ambiguous.
func Status(code int) Fault {
	return Fault{Err: throttle.FromResponse(&http.Response{StatusCode: code}, nil)}
}

// Timeout is a call that times out, after the message arrived or before. It takes no
// real time.
func Timeout(delivered bool) Fault { return Fault{Err: context.DeadlineExceeded, Delivered: delivered} }

// Fail makes the next calls end in these ways, one each, after those already given.
func (p *Provider) Fail(faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, faults...)
}

// Send delivers a message. Its id is its place in [Provider.Sent], from 1.
func (p *Provider) Send(_ context.Context, out engine.Outbound) (engine.Ref, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
	var fault Fault
	if len(p.faults) > 0 {
		fault, p.faults = p.faults[0], p.faults[1:]
	}
	if fault.Err == nil || fault.Delivered {
		p.sent = append(p.sent, out)
	}
	if fault.Err != nil {
		return engine.Ref{}, fault.Err
	}
	return engine.Ref{ID: strconv.Itoa(len(p.sent)), ChatID: out.ChatID}, nil
}

// Sent returns the messages that arrived, in order.
func (p *Provider) Sent() []engine.Outbound {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.sent)
}

// Calls returns how many times Send was called.
func (p *Provider) Calls() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls
}

// WithFinder returns the same platform as an [engine.Finder].
func (p *Provider) WithFinder() engine.Provider { return finder{p} }

type finder struct{ *Provider }

func (f finder) Find(_ context.Context, out engine.Outbound) (engine.Ref, bool, error) {
	i := slices.IndexFunc(f.Sent(), func(sent engine.Outbound) bool { return sent.Key == out.Key })
	if i < 0 {
		return engine.Ref{}, false, nil
	}
	return engine.Ref{ID: strconv.Itoa(i + 1), ChatID: out.ChatID}, true, nil
}
