package measure

import (
	"context"
	"fmt"

	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/worker"
)

// openWorker opens a journal with NoSync, and makes a worker for its jobs. It is for
// a child, which leaves the journal open when it exits.
func openWorker(ctx context.Context, dir string, opts *worker.Options, h worker.Handler) (*events.Journal, *worker.Worker, error) {
	j, err := queue.OpenJournal(ctx, dir, true)
	if err != nil {
		return nil, nil, err
	}
	w, err := worker.New(j, opts)
	if err != nil {
		return nil, nil, err
	}
	w.Handle(queue.JobType, h)
	return j, w, nil
}

func doNothing(context.Context, *worker.Job) error { return nil }

// runWorker runs w until stop is called. Stop fails if anything went wrong for it.
func runWorker(ctx context.Context, w *worker.Worker) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- w.Run(ctx) }()
	return func() error {
		cancel()
		err := <-stopped
		if stats := w.Metrics(); err == nil && (stats.JournalErrors > 0 || stats.Done != stats.Started) {
			return fmt.Errorf("the worker did not run cleanly: %+v", stats)
		}
		return err
	}
}
