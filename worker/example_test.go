package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/worker"
)

// journalWith returns a journal in memory. An app opens a file journal instead.
func journalWith(envelopes ...events.Envelope) *events.Journal {
	j, err := memjournal.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, env := range envelopes {
		if _, _, err := j.Append(context.Background(), env, nil); err != nil {
			log.Fatal(err)
		}
	}
	return j
}

// A typed handler gets its payload decoded.
func Example() {
	ctx := context.Background()
	j := journalWith(events.Envelope{Type: "user.signed_up", Payload: json.RawMessage(`{"email":"ada@example.com"}`)})

	type signup struct {
		Email string `json:"email"`
	}
	w, err := worker.New(j, &worker.Options{Drain: true}) // without Drain, Run lasts as long as ctx
	if err != nil {
		log.Fatal(err)
	}
	w.Handle("user.signed_up", worker.Typed(func(_ context.Context, job *worker.Job, s signup) error {
		fmt.Println("welcome", s.Email, "on attempt", job.Attempts)
		return nil
	}))
	if err := w.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: welcome ada@example.com on attempt 1
}

// A retry holds back the rest of its partition, and no other.
func Example_ordered() {
	j := journalWith(
		events.Envelope{ID: "open A", Type: "account", PartitionKey: "A"},
		events.Envelope{ID: "close A", Type: "account", PartitionKey: "A"},
		events.Envelope{ID: "open B", Type: "account", PartitionKey: "B"},
	)
	w, err := worker.New(j, &worker.Options{
		Ordered:     true,
		Concurrency: 1, // only to keep the output in one order
		Backoff:     worker.ExponentialBackoff(100*time.Millisecond, time.Second),
		Drain:       true,
	})
	if err != nil {
		log.Fatal(err)
	}
	w.Handle("account", func(_ context.Context, job *worker.Job) error {
		if job.Envelope.ID == "open A" && job.Attempts == 1 {
			fmt.Println("open A fails")
			return errors.New("the bank is busy")
		}
		fmt.Println(job.Envelope.ID)
		return nil
	})
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// open A fails
	// open B
	// open A
	// close A
}

// A handler chooses what becomes of its event, and hooks hear of it.
func Example_outcomes() {
	w, err := worker.New(journalWith(events.Envelope{ID: "payment-1", Type: "charge"}), &worker.Options{
		Drain:     true,
		OnOutcome: func(o worker.Outcome) { fmt.Println("attempt", o.Record.Attempts, o.Result) },
		OnDead:    func(rec events.Record) { fmt.Println(rec.Envelope.ID, "is dead:", rec.LastError) },
	})
	if err != nil {
		log.Fatal(err)
	}
	answers := []error{
		worker.Snooze(time.Millisecond),
		worker.RetryAt(time.Now().Add(time.Millisecond), errors.New("rate limited")),
		worker.Permanent(errors.New("the card was stolen")),
	}
	w.Handle("charge", func(context.Context, *worker.Job) (answer error) {
		answer, answers = answers[0], answers[1:]
		return answer
	})
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(w.Metrics().Started, "runs")
	// Output:
	// attempt 1 snoozed
	// attempt 1 retried
	// attempt 2 dead
	// payment-1 is dead: the card was stolen
	// 3 runs
}

// A follow-up event and a row are stored with the ack.
func ExampleJob_Emit() {
	ctx := context.Background()
	j := journalWith(events.Envelope{ID: "order-1", Type: "order.paid"})
	w, err := worker.New(j, &worker.Options{Drain: true})
	if err != nil {
		log.Fatal(err)
	}
	w.Handle("order.paid", func(_ context.Context, job *worker.Job) error {
		job.Emit(events.Envelope{Type: "order.ship"}, nil)
		job.Emit(events.Envelope{Type: "order.review"}, &events.AppendOptions{DueAt: time.Now().Add(72 * time.Hour)})
		job.OnAck(func(ctx context.Context, tx *events.Tx) error {
			_, err := tx.Table("shop", "orders").Put(ctx, events.Row{ID: job.Envelope.ID, Value: json.RawMessage(`"paid"`)})
			return err
		})
		return nil
	})
	if err := w.Run(ctx); err != nil {
		log.Fatal(err)
	}
	for rec, err := range j.List(ctx, &events.ListOptions{State: events.Pending}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(rec.Envelope.Type, "caused by", rec.Envelope.CausationID)
	}
	// Output:
	// order.ship caused by order-1
	// order.review caused by order-1
}

func ExampleWorker_Use() {
	w, err := worker.New(journalWith(events.Envelope{Type: "anything"}), &worker.Options{Drain: true})
	if err != nil {
		log.Fatal(err)
	}
	w.Use(func(next worker.Handler) worker.Handler {
		return func(ctx context.Context, job *worker.Job) error {
			fmt.Println("tenant:", job.Envelope.Context.TenantID)
			return next(ctx, job)
		}
	})
	w.HandleFallback(func(_ context.Context, job *worker.Job) error {
		fmt.Println("no handler of its own:", job.Envelope.Type)
		return nil
	})
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// tenant: default
	// no handler of its own: anything
}

func ExamplePeriodic() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	j := journalWith()

	w, err := worker.New(j, &worker.Options{
		Periodic: []worker.Periodic{
			{Every: 50 * time.Millisecond, Event: events.Envelope{Type: "cache.refresh"}},
			{Cron: "0 9 * * MON-FRI", Location: time.Local, Event: events.Envelope{Type: "report.send"}},
		},
		Retention: 7 * 24 * time.Hour,
	})
	if err != nil {
		log.Fatal(err)
	}
	ticked := make(chan string, 1)
	w.Handle("cache.refresh", func(_ context.Context, job *worker.Job) error {
		stop() // so that the example ends
		select {
		case ticked <- job.Envelope.Type:
		default:
		}
		return nil
	})
	if err := w.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-ticked)
	// Output: cache.refresh
}
