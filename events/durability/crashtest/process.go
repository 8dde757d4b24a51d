// Package crashtest kills a bot at a chosen write, inside one test process, so that
// an app can see what its own handlers do after a crash.
//
// The store stands for the disk and the [Provider] for the chat platform: both outlast
// a crash. A [Process] is one life of the bot over them. Once it is dead, nothing that
// it does reaches either, and its engine's Run returns. Start another over the same
// store, with the same InstanceID, to see the bot recover.
package crashtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

// ErrCrashed is the error of every call that a dead [Process] makes. It also matches
// [events.ErrClosed].
var ErrCrashed = fmt.Errorf("the process has crashed: %w", events.ErrClosed)

// Crash says when a [Process] dies. The zero Crash is never.
type Crash struct {
	// At is the write to die at. If it is empty and Nth is set, every write counts.
	At Write
	// Nth picks among such writes, from 1. The default is the first.
	Nth int
	// After lets the write be stored, though the process never learns of it. By default
	// the process dies just before.
	After bool
}

// Options configures [Start].
type Options struct {
	// Crash says when the process dies. The default is only at [Process.Kill].
	Crash Crash
	// Backend configures the process's backend. Its Outbox must be nil.
	Backend durability.Options
}

// Process is one life of a bot. It is safe for use by many goroutines.
type Process struct {
	// Backend and Provider are for [engine.New]. They stop working when the process dies.
	Backend  *durability.Backend
	Provider engine.Provider

	crash Crash
	life  context.Context
	die   context.CancelFunc

	mu     sync.Mutex // held for each transaction that may write
	writes []Write
}

// Start begins a life over store, such as one from memjournal.NewStore, and provider,
// which is usually a [*Provider]. The process never closes the store.
func Start(store events.Store, provider engine.Provider, opts *Options) (*Process, error) {
	var o Options
	if opts != nil {
		o = *opts
	}
	switch {
	case store == nil || provider == nil:
		return nil, misuse.Errorf("the store or the provider is nil")
	case o.Crash.At != "" && !slices.Contains(allWrites, o.Crash.At):
		return nil, misuse.Errorf("Crash.At is %q; use one of %v", o.Crash.At, allWrites)
	case o.Crash.Nth < 0:
		return nil, misuse.Errorf("Crash.Nth is negative")
	case o.Backend.Outbox != nil:
		return nil, misuse.Errorf("Options.Backend.Outbox is set; only writes to the journal can be watched")
	}
	if o.Crash.At != "" {
		o.Crash.Nth = max(o.Crash.Nth, 1)
	}
	p := &Process{crash: o.Crash}
	p.life, p.die = context.WithCancel(context.Background())
	p.Provider = mortal(p, provider)
	journal, err := events.New(&mortalStore{store, p}, nil)
	if err == nil {
		p.Backend, err = durability.New(journal, &o.Backend)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Kill ends the process now, between two writes.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.die()
}

// Dead returns a channel that is closed when the process dies.
func (p *Process) Dead() <-chan struct{} { return p.life.Done() }

// Writes returns the writes that the process has stored, in order. Run a scenario once
// without a crash to learn where it can be killed.
func (p *Process) Writes() []Write {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.writes)
}

// fatal reports whether the crash is at one of a transaction's writes.
func (p *Process) fatal(writes []Write) bool {
	n := 0
	for _, w := range slices.Concat(p.writes, writes) {
		if p.crash.At == "" || w == p.crash.At {
			n++
		}
	}
	return p.crash.Nth > 0 && n >= p.crash.Nth
}

// whileAlive makes a call that is refused after the process's death, and cancelled by it.
func whileAlive[T any](ctx context.Context, p *Process, call func(context.Context) (T, error)) (T, error) {
	var zero T
	if p.life.Err() != nil {
		return zero, ErrCrashed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	value, err := call(ctx)
	if p.life.Err() != nil {
		return zero, errors.Join(ErrCrashed, err)
	}
	return value, err
}

// mortal wraps a provider, and keeps exactly the optional interfaces that it has.
func mortal(p *Process, inner engine.Provider) engine.Provider {
	sender := mortalSender{p, inner}
	finder, finds := inner.(engine.Finder)
	keeper, keeps := inner.(engine.MediaKeeper)
	switch {
	case finds && keeps:
		return struct {
			mortalSender
			mortalFinder
			mortalKeeper
		}{sender, mortalFinder{p, finder}, mortalKeeper{p, keeper}}
	case finds:
		return struct {
			mortalSender
			mortalFinder
		}{sender, mortalFinder{p, finder}}
	case keeps:
		return struct {
			mortalSender
			mortalKeeper
		}{sender, mortalKeeper{p, keeper}}
	}
	return sender
}

type mortalSender struct {
	p     *Process
	inner engine.Provider
}

func (m mortalSender) Send(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
	return whileAlive(ctx, m.p, func(ctx context.Context) (engine.Ref, error) { return m.inner.Send(ctx, out) })
}

type mortalFinder struct {
	p     *Process
	inner engine.Finder
}

func (m mortalFinder) Find(ctx context.Context, out engine.Outbound) (ref engine.Ref, found bool, err error) {
	ref, err = whileAlive(ctx, m.p, func(ctx context.Context) (ref engine.Ref, err error) {
		ref, found, err = m.inner.Find(ctx, out)
		return ref, err
	})
	return ref, found && err == nil, err
}

type mortalKeeper struct {
	p     *Process
	inner engine.MediaKeeper
}

func (m mortalKeeper) SaveMedia(ctx context.Context, in engine.Inbound) (engine.MediaRef, error) {
	return whileAlive(ctx, m.p, func(ctx context.Context) (engine.MediaRef, error) { return m.inner.SaveMedia(ctx, in) })
}

func (m mortalKeeper) RestoreMedia(ctx context.Context, ref engine.MediaRef) ([]byte, error) {
	return whileAlive(ctx, m.p, func(ctx context.Context) ([]byte, error) { return m.inner.RestoreMedia(ctx, ref) })
}
