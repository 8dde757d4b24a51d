// Package gate is a mutex whose wait honours a context.
package gate

import "context"

// Gate lets one goroutine through at a time.
type Gate chan struct{}

// New returns an open gate.
func New() Gate { return make(Gate, 1) }

// Enter waits for the gate, unless ctx ends first.
func (g Gate) Enter(ctx context.Context) error {
	if g.TryEnter() {
		return nil
	}
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Lock waits for the gate for as long as it takes.
func (g Gate) Lock() { g <- struct{}{} }

// TryEnter takes the gate if it is open.
func (g Gate) TryEnter() bool {
	select {
	case g <- struct{}{}:
		return true
	default:
		return false
	}
}

// Leave opens the gate.
func (g Gate) Leave() { <-g }
