package queue

import (
	"sync/atomic"
)

// handler is the work of a system that claims and acks by itself. Each run appends
// one job, by an ordinary call with a commit of its own, in place of the one that it
// uses up. So these systems too make three steps a job on the cell's goroutines.
type handler struct {
	cfg      Config
	append   func(key string) (added bool, err error)
	appended atomic.Int64
	failure  atomic.Pointer[error]
}

// prime appends two jobs for each goroutine, so that no claim finds nothing.
func (h *handler) prime() error {
	for range 2 * h.cfg.Goroutines {
		if err := h.appendOne(); err != nil {
			return err
		}
	}
	return nil
}

func (h *handler) appendOne() error {
	if h.cfg.Drain {
		return nil
	}
	if err := mustAdd(h.append(NewKey())); err != nil {
		return err
	}
	h.appended.Add(1)
	return nil
}

func (h *handler) handle(payload []byte) error {
	err := checkPayload(payload)
	if err == nil {
		err = h.appendOne()
	}
	if err != nil {
		h.fail(err)
	}
	return err
}

// fail notes an error that the system would survive, but that spoils the sample.
func (h *handler) fail(err error) { h.failure.CompareAndSwap(nil, &err) }

func (h *handler) err() error {
	if err := h.failure.Load(); err != nil {
		return *err
	}
	return nil
}
