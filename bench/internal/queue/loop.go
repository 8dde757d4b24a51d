package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// calls is a queue that is driven call by call. T is what an ack needs. No call can
// be cancelled, because watching a context slows the SQLite driver.
type calls[T any] interface {
	append(key string) (added bool, err error)
	claim() (ticket T, payload []byte, ok bool, err error)
	ack(ticket T) error
	Close() error
}

// loop is a [Queue] whose goroutines each append, claim and ack, over and over.
type loop[T any] struct {
	calls[T]
	jobs            []job[T] // one for each goroutine
	appended, acked atomic.Int64
}

// job is how far a goroutine has got.
type job[T any] struct {
	steps  int // done so far, of three
	ticket T
}

// newLoop starts the goroutines' first jobs at different steps. In step, they would
// ack in bursts, and a sample of a slow system would gain or lose a whole burst.
func newLoop[T any](c calls[T], cfg Config) (Queue, error) {
	l := &loop[T]{calls: c, jobs: make([]job[T], cfg.Goroutines)}
	for i := range l.jobs {
		for range i % 3 {
			if err := l.step(&l.jobs[i]); err != nil {
				return nil, errors.Join(err, c.Close())
			}
		}
	}
	return l, nil
}

func (l *loop[T]) Counts() (appended, acked int64) { return l.appended.Load(), l.acked.Load() }

func (l *loop[T]) Run(stop context.Context) error {
	group, stop := errgroup.WithContext(stop)
	for _, j := range l.jobs {
		group.Go(func() error {
			for started := false; !started || j.steps > 0 || stop.Err() == nil; started = true {
				if err := l.step(&j); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (l *loop[T]) step(j *job[T]) (err error) {
	switch j.steps {
	case 0:
		if err = mustAdd(l.append(NewKey())); err == nil {
			l.appended.Add(1)
		}
	case 1:
		j.ticket, err = l.mustClaim()
	case 2:
		if err = l.ack(j.ticket); err == nil {
			l.acked.Add(1)
		}
	}
	j.steps = (j.steps + 1) % 3
	return err
}

// mustClaim tries again after a miss: a claim may read the clock, and then lose the
// only job that was due by then to another.
func (l *loop[T]) mustClaim() (T, error) {
	for start := time.Now(); ; {
		ticket, payload, ok, err := l.claim()
		switch {
		case err != nil:
			return ticket, fmt.Errorf("claim: %w", err)
		case ok:
			return ticket, checkPayload(payload)
		case time.Since(start) > time.Minute:
			return ticket, errors.New("a job was appended, but for a minute none could be claimed")
		}
	}
}

func mustAdd(added bool, err error) error {
	if err != nil {
		return fmt.Errorf("append: %w", err)
	}
	if !added {
		return errors.New("append: a new key was taken for a duplicate")
	}
	return nil
}

func checkPayload(payload []byte) error {
	if len(payload) != len(Payload) {
		return fmt.Errorf("a job came with %d bytes of payload, not %d", len(payload), len(Payload))
	}
	return nil
}

var errStale = errors.New("the lease is stale")
