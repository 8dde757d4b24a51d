package memjournal_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

// A test moves the journal's clock, and so need not wait.
func Example() {
	ctx, now := context.Background(), time.Now()
	j, err := memjournal.New(&memjournal.Options{Now: func() time.Time { return now }})
	if err != nil {
		log.Fatal(err)
	}
	if _, _, err := j.Append(ctx, events.Envelope{Type: "trial.ended"}, &events.AppendOptions{DueAt: now.Add(time.Hour)}); err != nil {
		log.Fatal(err)
	}
	for range 2 {
		due, err := j.Claim(ctx, 10, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(due), "due")
		now = now.Add(2 * time.Hour)
	}
	// Output:
	// 0 due
	// 1 due
}

// fullDisk is a store that refuses every write.
type fullDisk struct{ events.Store }

func (fullDisk) Update(context.Context, func(driver.Tx) error) error {
	return errors.New("no space left on device")
}

func ExampleNewStore() {
	j, err := events.New(fullDisk{memjournal.NewStore(nil)}, nil)
	if err != nil {
		log.Fatal(err)
	}
	_, _, err = j.Append(context.Background(), events.Envelope{Type: "order.paid"}, nil)
	fmt.Println(err)
	// Output: no space left on device
}
