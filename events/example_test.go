package events_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

// open returns a journal in memory that holds these events. An app calls
// sharedjournal.Open instead.
func open(envelopes ...events.Envelope) *events.Journal {
	j, err := memjournal.New(nil)
	check(err)
	for _, env := range envelopes {
		_, _, err := j.Append(context.Background(), env, nil)
		check(err)
	}
	return j
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	j, err := memjournal.New(nil)
	check(err)
	defer func() { check(j.Close()) }()

	env, err := events.NewEnvelope("order.paid", map[string]int{"order": 1042})
	check(err)
	_, _, err = j.Append(ctx, env, nil)
	check(err)

	records, err := j.Claim(ctx, 10, nil)
	check(err)
	for _, rec := range records {
		fmt.Println(rec.Envelope.Type, string(rec.Envelope.Payload))
		check(j.Ack(ctx, rec.Lease()))
	}
	// Output: order.paid {"order":1042}
}

// A webhook that is delivered twice is stored once.
func ExampleJournal_Append() {
	ctx, j := context.Background(), open()
	for range 2 {
		_, added, err := j.Append(ctx, events.Envelope{Type: "order.paid", IdempotencyKey: "payment-77"}, nil)
		check(err)
		fmt.Println("added:", added)
	}
	// Output:
	// added: true
	// added: false
}

func ExampleJournal_Append_scheduled() {
	ctx, j := context.Background(), open()
	_, _, err := j.Append(ctx, events.Envelope{Type: "cart.remind"}, &events.AppendOptions{DueAt: time.Now().Add(time.Hour)})
	check(err)
	records, err := j.Claim(ctx, 10, nil)
	check(err)
	fmt.Println("due now:", len(records))
	// Output: due now: 0
}

// Ann's second message waits for her first, and Bob waits for neither.
func ExampleJournal_Claim_ordered() {
	ctx, j := context.Background(), open(
		events.Envelope{ID: "ann-1", Type: "message", PartitionKey: "ann"},
		events.Envelope{ID: "ann-2", Type: "message", PartitionKey: "ann"},
		events.Envelope{ID: "bob-1", Type: "message", PartitionKey: "bob"},
	)
	records, err := j.Claim(ctx, 10, &events.ClaimOptions{Lease: events.LeaseOptions{Ordered: true}})
	check(err)
	for _, rec := range records {
		fmt.Println(rec.Envelope.ID)
	}
	// Output:
	// ann-1
	// bob-1
}

// A dead letter stays in the journal until it is replayed.
func ExampleJournal_Fail() {
	ctx, j := context.Background(), open(events.Envelope{ID: "mail-1", Type: "mail.send"})
	rec, _, err := j.ClaimOne(ctx, "mail-1", nil)
	check(err)
	check(j.Fail(ctx, rec.Lease(), errors.New("no such mailbox"), &events.FailOptions{Dead: true}))

	for rec, err := range j.List(ctx, &events.ListOptions{State: events.Dead}) {
		check(err)
		fmt.Println(rec.Envelope.ID, "is dead:", rec.LastError)
		check(j.Replay(ctx, rec.Envelope.ID, nil))
	}
	stats, err := j.Stats(ctx)
	check(err)
	fmt.Println("pending:", stats.Total.Pending)
	// Output:
	// mail-1 is dead: no such mailbox
	// pending: 1
}

// A holder that was replaced can no longer finish the record.
func ExampleLease() {
	ctx, j := context.Background(), open(events.Envelope{ID: "job", Type: "report"})
	first, _, err := j.ClaimOne(ctx, "job", nil)
	check(err)
	check(j.Release(ctx, events.Override("job"), nil))
	second, _, err := j.ClaimOne(ctx, "job", nil)
	check(err)

	fmt.Println(errors.Is(j.Ack(ctx, first.Lease()), events.ErrStaleLease))
	fmt.Println(j.Ack(ctx, second.Lease()))
	// Output:
	// true
	// <nil>
}

func ExampleJournal_Wait() {
	ctx, j := context.Background(), open()
	go func() {
		_, _, err := j.Append(ctx, events.Envelope{Type: "order.paid"}, nil)
		check(err)
	}()
	check(j.Wait(ctx, nil))
	records, err := j.Claim(ctx, 1, nil)
	check(err)
	fmt.Println(records[0].Envelope.Type)
	// Output: order.paid
}

// The acknowledgement, the next event and the app's own state are stored together,
// or not at all.
func ExampleJournal_Update() {
	ctx, j := context.Background(), open(events.Envelope{ID: "paid-1042", Type: "order.paid"})
	rec, _, err := j.ClaimOne(ctx, "paid-1042", nil)
	check(err)

	err = j.Update(ctx, func(ctx context.Context, tx *events.Tx) error {
		if _, _, err := tx.Append(ctx, events.Envelope{Type: "order.ship", CausationID: rec.Envelope.ID}, nil); err != nil {
			return err
		}
		if err := tx.SetSidecar(ctx, "last-order", json.RawMessage(`1042`)); err != nil {
			return err
		}
		return tx.Ack(ctx, rec.Lease())
	})
	check(err)

	for rec, err := range j.List(ctx, nil) {
		check(err)
		fmt.Println(rec.Envelope.Type, rec.State)
	}
	// Output:
	// order.paid done
	// order.ship pending
}

// A row keeps one chat's state, whatever the number of chats.
func ExampleTable() {
	ctx, j := context.Background(), open()
	for _, step := range []string{`"asked for a size"`, `"ordered"`} {
		var row events.Row
		err := j.Update(ctx, func(ctx context.Context, tx *events.Tx) (err error) {
			chats := tx.Table("shop", "chats")
			if row, err = chats.Get(ctx, "ann"); err != nil && !errors.Is(err, events.ErrNotFound) {
				return err
			}
			row.Value = json.RawMessage(step)
			row, err = chats.Put(ctx, row)
			return err
		})
		check(err)
		fmt.Println(row.Version, string(row.Value))
	}
	// Output:
	// 1 "asked for a size"
	// 2 "ordered"
}

func ExampleJournal_Purge() {
	ctx, j := context.Background(), open(events.Envelope{ID: "a", Type: "report"}, events.Envelope{ID: "b", Type: "report"})
	check(j.Cancel(ctx, "a"))
	n, err := j.Purge(ctx, time.Now().Add(time.Minute), nil)
	check(err)
	fmt.Println("purged:", n)
	// Output: purged: 1
}

func ExampleCopy() {
	ctx := context.Background()
	src, dst := open(events.Envelope{ID: "job", Type: "report"}), open()
	_, err := src.Claim(ctx, 1, nil)
	check(err)

	check(events.Copy(ctx, dst, src))
	rec, err := dst.Get(ctx, "job")
	check(err)
	fmt.Println(rec.State, rec.FencingToken)
	// Output: processing 1
}

// Changes follows what Wait does not, such as a sidecar that another process writes.
func ExampleJournal_Changes() {
	ctx, j := context.Background(), open()
	go func() {
		check(j.Update(ctx, func(ctx context.Context, tx *events.Tx) error {
			return tx.SetSidecar(ctx, "paused", json.RawMessage(`true`))
		}))
	}()
	for err := range j.Changes(ctx) {
		check(err)
		var paused json.RawMessage
		if j.View(ctx, func(ctx context.Context, tx *events.Tx) (err error) {
			paused, err = tx.Sidecar(ctx, "paused")
			return err
		}) == nil {
			fmt.Println("paused:", string(paused))
			break
		}
	}
	// Output: paused: true
}
