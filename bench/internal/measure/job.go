package measure

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/events"
)

// steps is how long each of a job's calls took.
type steps struct{ append, claim, ack time.Duration }

// doJob appends env, claims one event and acks it. No one else may be claiming.
func doJob(ctx context.Context, j *events.Journal, env events.Envelope, opts *events.ClaimOptions) (s steps, err error) {
	start := time.Now()
	if err := add(ctx, j, env); err != nil {
		return s, err
	}
	appended := time.Now()
	recs, err := j.Claim(ctx, 1, opts)
	if err != nil {
		return s, err
	}
	if len(recs) != 1 {
		return s, errors.New("a job was appended, but none could be claimed")
	}
	claimed := time.Now()
	err = j.Ack(ctx, recs[0].Lease())
	return steps{appended.Sub(start), claimed.Sub(appended), time.Since(claimed)}, err
}

func newJob() events.Envelope { return queue.Job(queue.NewKey()) }

func add(ctx context.Context, j *events.Journal, env events.Envelope) error {
	_, added, err := j.Append(ctx, env, nil)
	if err == nil && !added {
		return errors.New("a new key was taken for a duplicate")
	}
	return err
}

// checkDone checks the number of finished jobs that a journal holds.
func checkDone(ctx context.Context, j *events.Journal, want int64) error {
	stats, err := j.Stats(ctx)
	if err == nil && int64(stats.Total.Done) != want {
		return fmt.Errorf("the journal holds %d finished jobs, but the counts make it %d", stats.Total.Done, want)
	}
	return err
}

func micros(d time.Duration) float64 { return d.Seconds() * 1e6 }
