package crashtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/eventjournal/eventjournal/events/durability/crashtest"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	handle := func(ctx context.Context, m *engine.Message) error {
		if _, err := m.Reply(ctx, "Looking it up"); err != nil {
			return err
		}
		if _, err := m.Reply(ctx, "It ships today"); err != nil {
			return err
		}
		stop()
		return nil
	}

	disk, platform := memjournal.NewStore(nil), new(crashtest.Provider)
	for _, crash := range []crashtest.Crash{{At: crashtest.OutboxMarkSent}, {}} {
		process, err := crashtest.Start(disk, platform, &crashtest.Options{Crash: crash})
		if err != nil {
			log.Fatal(err)
		}
		bot, err := engine.New(process.Backend, engine.Config{InstanceID: "bot", Provider: process.Provider, Handler: handle})
		if err != nil {
			log.Fatal(err)
		}
		if err := bot.Receive(ctx, engine.Inbound{Key: "update-7", ChatID: "42"}); err != nil {
			log.Fatal(err)
		}
		fmt.Println("crashed:", errors.Is(bot.Run(ctx), crashtest.ErrCrashed))
	}
	for _, sent := range platform.Sent() {
		fmt.Println(string(sent.Content))
	}
	// Output:
	// crashed: true
	// crashed: false
	// "Looking it up"
	// "It ships today"
}
