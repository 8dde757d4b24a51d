package redisstore_test

import (
	"context"
	"log"
	"log/slog"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/redisstore"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
)

func ExampleOpen() {
	ctx := context.Background()
	journal, err := sharedjournal.Open(ctx, "bot.json", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = journal.Close() }()

	store, err := redisstore.Open(ctx, os.Getenv("REDIS_URL"), &redisstore.Options{Logger: slog.Default()})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close() }()

	limits := throttle.Telegram()
	limits.Store = store // for engine.Config.Throttle
	backend, err := durability.New(journal, &durability.Options{Outbox: store})
	if err != nil {
		log.Fatal(err)
	}

	for send, err := range backend.Outbox().List(ctx, &durability.OutboxListOptions{State: durability.Unknown}) {
		if err != nil {
			log.Fatal(err)
		}
		log.Println("may not have gone out:", send.Key)
	}
}

func ExampleNew() {
	ctx := context.Background()

	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"redis-1:6379", "redis-2:6379"}})
	defer func() { _ = client.Close() }()
	store, err := redisstore.New(ctx, client, &redisstore.Options{Prefix: "shop", Logger: slog.Default()})
	if err != nil {
		log.Fatal(err)
	}
	log.Println(store.Scopes(ctx))
}
