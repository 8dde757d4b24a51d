package deadletter_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/worker/deadletter"
)

var errLocked = errors.New("the invoice is locked")

// invoices is a service that refuses to change an invoice while it is locked.
type invoices struct {
	refused *deadletter.Queue
	locks   sync.Map
}

// response reports some failures by itself, with no error.
type response struct {
	OK      bool
	Problem string
}

func (s *invoices) SetTotal(ctx context.Context, id string, total int) (response, error) {
	if _, locked := s.locks.LoadOrStore(id, true); locked {
		_, err := s.refused.Enqueue(ctx, deadletter.Write{
			Entity: "invoice", ResourceID: id, Operation: "set-total",
			Payload: total, Reason: errLocked.Error(),
		})
		return response{}, errors.Join(errLocked, err) // queued or not, it has not happened
	}
	defer s.locks.Delete(id)
	if total < 0 {
		return response{Problem: "a total cannot be negative"}, nil
	}
	fmt.Println("invoice", id, "is now", total)
	return response{OK: true}, nil
}

// Two writes are refused. Both are retried; then one succeeds and the other is
// abandoned.
func Example() {
	ctx := context.Background()
	j, err := memjournal.New(nil) // an app opens a file journal
	if err != nil {
		log.Fatal(err)
	}
	queue, err := deadletter.New(j, &deadletter.Options{MaxAttempts: 2})
	if err != nil {
		log.Fatal(err)
	}
	service := &invoices{refused: queue}
	queue.Handle("set-total", func(ctx context.Context, e deadletter.Entry) error {
		var total int
		if err := json.Unmarshal(e.Payload, &total); err != nil {
			return err
		}
		// Call the service, which takes its lock again, and pass ctx on.
		resp, err := service.SetTotal(ctx, e.ResourceID, total)
		if err == nil && !resp.OK {
			// Returning nil here would settle the entry and lose the write.
			return errors.New(resp.Problem)
		}
		return err
	})
	replay := func() {
		report, err := queue.Replay(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("replayed", len(report.Replayed), "retried", len(report.Retried), "abandoned", len(report.Abandoned))
	}

	service.locks.Store("A", true)
	service.locks.Store("B", true)
	_, err = service.SetTotal(ctx, "A", 120)
	fmt.Println("the caller gets:", err)
	_, err = service.SetTotal(ctx, "B", -5)
	fmt.Println("the caller gets:", err)

	replay()
	service.locks.Clear()
	replay()

	for e, err := range queue.List(ctx, nil) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s %s after %d attempts %q\n", e.ResourceID, e.State, e.Attempts, e.LastError)
	}
	// Output:
	// the caller gets: the invoice is locked
	// the caller gets: the invoice is locked
	// replayed 0 retried 2 abandoned 0
	// invoice A is now 120
	// replayed 1 retried 0 abandoned 1
	// A settled after 2 attempts ""
	// B abandoned after 2 attempts "a total cannot be negative"
}

func ExampleReplayer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	j, err := memjournal.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	queue, err := deadletter.New(j, nil)
	if err != nil {
		log.Fatal(err)
	}
	queue.Handle("archive", func(context.Context, deadletter.Entry) error {
		stop() // so that the example ends
		return nil
	})
	if _, err := queue.Enqueue(ctx, deadletter.Write{ID: "w1", Entity: "invoice", ResourceID: "A", Operation: "archive"}); err != nil {
		log.Fatal(err)
	}

	replayer, err := deadletter.NewReplayer(queue, &deadletter.ReplayerOptions{
		Interval: 10 * time.Second,
		OnReport: func(r deadletter.Report) { fmt.Println("replayed:", r.Replayed) },
		OnError:  func(err error) { fmt.Println("the pass failed:", err) },
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := replayer.Run(ctx); err != nil { // until ctx ends
		log.Fatal(err)
	}
	// Output: replayed: [w1]
}
