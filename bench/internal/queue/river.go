package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivermigrate"
)

const riverNote = "jobs are unique by key and kept, and its fetch cooldown and poll interval are at their least, 1 ms. Each handler makes the job's `Insert`. River acks in the background, in batches; a job counts once its ack is stored."

const riverCount = `SELECT count(*) FILTER (WHERE state = 'completed'), count(*) FILTER (WHERE state <> 'completed') FROM river_job`

type riverArgs struct {
	Key     string          `json:"key" river:"unique"`
	Payload json.RawMessage `json:"payload"`
}

func (riverArgs) Kind() string { return JobType }

func (riverArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}
}

// seedRiver inserts jobs, and marks the first ones as finished by running SQL.
func seedRiver[Tx any](ctx context.Context, driver riverdriver.Driver[Tx], want Census) error {
	logger := slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	client, err := river.NewClient(driver, &river.Config{Logger: logger})
	if err != nil {
		return err
	}
	insert := func(first, n int64) error {
		return InBatches(n, func(from, to int64) error {
			var jobs []river.InsertManyParams
			for i := from; i < to; i++ {
				jobs = append(jobs, river.InsertManyParams{Args: riverArgs{SeedKey(first + i), Payload}})
			}
			_, err := client.InsertMany(ctx, jobs)
			return err
		})
	}
	if err := insert(0, want.Finished); err != nil {
		return err
	}
	if err := driver.GetExecutor().Exec(ctx, `UPDATE river_job SET state = 'completed', attempt = 1, attempted_at = created_at, finalized_at = created_at`); err != nil {
		return err
	}
	return insert(want.Finished, want.Unfinished)
}

type riverQueue[Tx any] struct {
	handler
	client *river.Client[Tx]
	acked  atomic.Int64
	close  func() error
}

func openRiver[Tx any](driver riverdriver.Driver[Tx], cfg Config, closePool func() error) (_ Queue, err error) {
	q := &riverQueue[Tx]{handler: handler{cfg: cfg}, close: closePool}
	q.append = func(key string) (bool, error) {
		result, err := q.client.Insert(context.Background(), riverArgs{key, Payload}, nil)
		return err == nil && !result.UniqueSkippedAsDuplicate, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		// PostgreSQL's jsonb puts a space after the colon.
		return q.handle(bytes.Replace(job.Args.Payload, []byte(`": "`), []byte(`":"`), 1))
	}))
	q.client, err = river.NewClient(driver, &river.Config{
		Workers:                     workers,
		Queues:                      map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: cfg.Goroutines}},
		FetchCooldown:               river.FetchCooldownMin,
		FetchPollInterval:           river.FetchPollIntervalMin,
		CompletedJobRetentionPeriod: -1,
		Logger:                      slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	if err != nil {
		return nil, errors.Join(err, closePool())
	}
	return q, q.prime()
}

func (q *riverQueue[Tx]) Run(stop context.Context) error {
	completions, cancel := q.client.SubscribeConfig(&river.SubscribeConfig{ChanSize: 1 << 16, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	defer cancel()
	counted := make(chan struct{})
	go func() {
		defer close(counted)
		for range completions { // the client closes it when it stops
			q.acked.Add(1)
		}
	}()
	ctx := context.WithoutCancel(stop)
	if err := q.client.Start(ctx); err != nil {
		return err
	}
	<-stop.Done()
	if err := q.client.Stop(ctx); err != nil {
		return err
	}
	<-counted
	return q.err()
}

func (q *riverQueue[Tx]) Counts() (appended, acked int64) { return q.appended.Load(), q.acked.Load() }

func (q *riverQueue[Tx]) Close() error { return q.close() }
