package durability_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func exampleBackend() *durability.Backend {
	journal, err := memjournal.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	backend, err := durability.New(journal, nil)
	if err != nil {
		log.Fatal(err)
	}
	return backend
}

func ExampleInbox() {
	ctx, backend := context.Background(), exampleBackend()
	for _, bot := range []string{"shop", "shop", "support"} {
		entry, added, err := backend.Scope(bot).Inbox().Append(ctx, durability.NewEntry{ID: "7", ChatID: "42"}, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(entry.Record.Envelope.ID, added)
	}
	// Output:
	// inbox:shop:7 true
	// inbox:shop:7 false
	// inbox:support:7 true
}

func ExampleOutbox() {
	ctx, outbox := context.Background(), exampleBackend().Outbox()
	send, _, err := outbox.Put(ctx,
		durability.NewSend{Key: "welcome:42", ChatID: "42", Content: json.RawMessage(`"Hello"`)},
		&durability.PutOptions{Lease: &events.LeaseOptions{Ordered: true}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(send.State)

	// Call the provider here, and record what it answered.
	send, err = outbox.MarkSent(ctx, send.Lease(), json.RawMessage(`{"id":"901","chatId":"42"}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(send.State, string(send.Ref))
	// Output:
	// sending
	// sent {"id":"901","chatId":"42"}
}

func ExampleOutbox_Discard() {
	ctx, outbox := context.Background(), exampleBackend().Outbox()
	seen, _, err := outbox.Put(ctx, durability.NewSend{Key: "offer:42", ChatID: "42", Content: json.RawMessage(`"Half price"`)}, nil)
	if err != nil {
		log.Fatal(err)
	}

	// While an operator decides to discard the pending send, a bot takes it up.
	if _, err := outbox.ClaimDue(ctx, 1, nil); err != nil {
		log.Fatal(err)
	}
	err = outbox.Discard(ctx, seen.Key, &durability.DiscardOptions{Seen: &seen})
	fmt.Println("too late:", errors.Is(err, events.ErrConflict))
	// Output: too late: true
}
