//go:build linux || darwin

package sharedjournal_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
)

// Two handles, which could be in two processes, work on one journal.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary folder
	path := filepath.Join(dir, "events.json")

	producer, err := sharedjournal.Open(ctx, path, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close() //nolint:errcheck // every acknowledged write is on disk already
	consumer, err := sharedjournal.Open(ctx, path, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer consumer.Close() //nolint:errcheck // as above

	if _, _, err := producer.Append(ctx, events.Envelope{ID: "order-1", Type: "order.placed"}, nil); err != nil {
		log.Fatal(err)
	}
	records, err := consumer.Claim(ctx, 10, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, rec := range records {
		fmt.Println("handling", rec.Envelope.ID)
		if err := consumer.Ack(ctx, rec.Lease()); err != nil {
			log.Fatal(err)
		}
	}
	// Output: handling order-1
}
