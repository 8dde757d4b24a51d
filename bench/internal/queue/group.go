package queue

import (
	"runtime"
	"sync"
)

// group gives a peer group commit: the calls that arrive during one commit share
// the next. There is no timer, and a lone call commits on its own goroutine.
type group[T any] struct {
	commit func([]T) error
	// crowded says that there are other goroutines to wait for.
	crowded bool

	mu      sync.Mutex
	next    *batch[T]
	running sync.Mutex // held while a batch commits
}

type batch[T any] struct {
	items []T
	done  chan struct{}
	err   error
}

// do returns once item is committed. A batch's first caller commits it.
func (g *group[T]) do(item T) error {
	g.mu.Lock()
	first := g.next == nil
	if first {
		g.next = &batch[T]{done: make(chan struct{})}
	}
	b := g.next
	b.items = append(b.items, item)
	g.mu.Unlock()
	if !first {
		<-b.done
		return b.err
	}

	g.running.Lock()
	defer g.running.Unlock()
	if g.crowded {
		runtime.Gosched() // so that the callers of the last batch can join this one
	}
	g.mu.Lock()
	g.next = nil
	g.mu.Unlock()
	b.err = g.commit(b.items)
	close(b.done)
	return b.err
}
