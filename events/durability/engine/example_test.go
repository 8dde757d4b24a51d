package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/crashtest"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

// console is a platform that prints what it is sent.
type console struct{}

func (console) Send(_ context.Context, out engine.Outbound) (engine.Ref, error) {
	fmt.Printf("to %s: %s\n", out.ChatID, out.Content)
	return engine.Ref{ID: "901"}, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newBackend() *durability.Backend {
	journal, err := memjournal.New(nil)
	check(err)
	backend, err := durability.New(journal, nil)
	check(err)
	return backend
}

// drain runs a bot until it has nothing left to do for now.
func drain(bot *engine.Engine) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		for ; ; time.Sleep(time.Millisecond) {
			status, err := bot.Status(ctx)
			if check(err); status.Inbox.Depth+status.Outbox.Depth == 0 {
				return
			}
		}
	}()
	check(bot.Run(ctx))
}

func Example() {
	ctx := context.Background()
	bot, err := engine.New(newBackend(), engine.Config{
		Provider: console{},
		Handler: func(ctx context.Context, m *engine.Message) error {
			_, err := m.Reply(ctx, m.Payload)
			return err
		},
	})
	check(err)

	update := engine.Inbound{Key: "update-7", ChatID: "42", Payload: json.RawMessage(`"hello"`)}
	check(bot.Receive(ctx, update))
	check(bot.Receive(ctx, update)) // a redelivery
	drain(bot)
	fmt.Println("duplicates:", bot.Metrics().InboundDuplicates)
	// Output:
	// to 42: "hello"
	// duplicates: 1
}

func ExampleMessage_OnAck() {
	backend := newBackend()
	journal := backend.Journal()
	handle := func(ctx context.Context, m *engine.Message) error {
		var row events.Row
		err := journal.View(ctx, func(ctx context.Context, tx *events.Tx) (err error) {
			row, err = tx.Table("shop", "carts").Get(ctx, m.ChatID)
			return err
		})
		var cart []json.RawMessage
		if err == nil {
			err = json.Unmarshal(row.Value, &cart)
		}
		if err != nil && !errors.Is(err, events.ErrNotFound) {
			return err
		}

		cart = append(cart, m.Payload)
		if row.Value, err = json.Marshal(cart); err != nil {
			return err
		}
		m.OnAck(func(ctx context.Context, tx *events.Tx) error {
			_, err := tx.Table("shop", "carts").Put(ctx, row) // ErrConflict if it has changed
			return err
		})
		_, err = m.Reply(ctx, cart)
		return err
	}

	bot, err := engine.New(backend, engine.Config{Provider: console{}, Handler: handle})
	check(err)
	for _, item := range []string{`"pears"`, `"plums"`} {
		check(bot.Receive(context.Background(), engine.Inbound{ChatID: "42", Payload: json.RawMessage(item)}))
	}
	drain(bot)
	// Output:
	// to 42: ["pears"]
	// to 42: ["pears","plums"]
}

func ExampleEngine_Enqueue() {
	ctx := context.Background()
	bot, err := engine.New(newBackend(), engine.Config{Provider: console{}, Handler: echo})
	check(err)

	tomorrow := &engine.SendOptions{Key: "reminder:order-17", DueAt: time.Now().Add(24 * time.Hour)}
	_, err = bot.Enqueue(ctx, "42", "Your order arrives today", tomorrow)
	check(err)
	_, err = bot.Enqueue(ctx, "42", "Thank you for your order", nil)
	check(err)

	drain(bot)
	status, err := bot.Status(ctx)
	check(err)
	fmt.Println("scheduled:", status.Scheduled)
	// Output:
	// to 42: "Thank you for your order"
	// scheduled: 1
}

func ExampleEngine_Unrecorded() {
	bot, err := engine.New(newBackend(), engine.Config{Provider: console{}, Handler: echo})
	check(err)
	check(bot.Unrecorded(context.Background(), "42", func(context.Context) error {
		fmt.Println("typing…")
		return nil
	}))
	// Output: typing…
}

func ExampleFinder() {
	platform := new(crashtest.Provider)
	for _, provider := range []engine.Provider{platform, platform.WithFinder()} {
		bot, err := engine.New(newBackend(), engine.Config{Provider: provider, Handler: echo})
		check(err)
		platform.Fail(crashtest.Timeout(true)) // it arrives, but the answer is lost
		ref, err := bot.Send(context.Background(), "42", "hello", nil)
		check(err)
		fmt.Println(ref.Delivery)
	}
	// Output:
	// unknown
	// sent
}

func ExampleMediaError() {
	bot, err := engine.New(newBackend(), engine.Config{Provider: console{}, Handler: func(ctx context.Context, m *engine.Message) error {
		_, err := m.Media.Load(ctx)
		if lost, ok := errors.AsType[*engine.MediaError](err); ok && lost.Reason != engine.RehydrateFailed {
			_, err = m.Reply(ctx, "Please send that photo again")
		}
		return err
	}})
	check(err)
	check(bot.Receive(context.Background(), engine.Inbound{ChatID: "42", Media: &engine.Media{Kind: "image"}}))
	drain(bot)
	// Output: to 42: "Please send that photo again"
}

func ExampleNodeMessage() {
	ctx := context.Background()
	ids := events.Context{TenantID: "acme", EnvironmentID: "test", BotID: "orchard", ProviderID: "mock", ConnectionID: "line-1"}
	bot, err := engine.New(newBackend(), engine.Config{NodeIDs: ids, Provider: console{}, Handler: func(_ context.Context, m *engine.Message) error {
		message, err := engine.ParseNodeMessage(m.Payload)
		fmt.Println(m.Key, message.Body)
		return err
	}})
	check(err)
	update := engine.NodeMessage{ID: "m4", ChatID: "chat-2", SenderID: "user-1", Type: "text", Body: "cancel"}
	check(bot.Receive(ctx, update.Inbound()))
	drain(bot)
	// Output: m:6:chat-2:m4|11:179ra6g cancel
}

func ExampleEngine_RetrySend() {
	ctx, platform := context.Background(), new(crashtest.Provider)
	platform.Fail(crashtest.Status(403))
	bot, err := engine.New(newBackend(), engine.Config{
		Provider:   platform,
		Handler:    func(context.Context, *engine.Message) error { return nil },
		OnDeadSend: func(s durability.Send) { fmt.Println("gave up on", s.Key) },
	})
	check(err)
	ref, err := bot.Enqueue(ctx, "42", "Your order has shipped", &engine.SendOptions{Key: "shipped:17"})
	check(err)
	drain(bot)

	check(bot.RetrySend(ctx, ref.Key)) // once the cause is put right
	drain(bot)
	fmt.Println("delivered:", len(platform.Sent()))
	// Output:
	// gave up on shipped:17
	// delivered: 1
}

func ExampleEngine_Status() {
	ctx := context.Background()
	bot, err := engine.New(newBackend(), engine.Config{
		Provider: console{},
		Handler:  func(context.Context, *engine.Message) error { return nil },
	})
	check(err)
	check(bot.Receive(ctx, engine.Inbound{Key: "update-7", ChatID: "42"}))
	bot.Count("ai_tokens", 120)

	status, err := bot.Status(ctx)
	check(err)
	fmt.Println(status.Inbox.Depth, "waiting;", bot.Metrics().App["ai_tokens"], "tokens")
	// Output: 1 waiting; 120 tokens
}
