package pgjournal_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/pgjournal"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
)

func Example() {
	ctx := context.Background()
	journal, err := pgjournal.Open(ctx, os.Getenv("DATABASE_URL"), &pgjournal.Options{Name: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = journal.Close() }()

	if _, _, err := journal.Append(ctx, events.Envelope{Type: "order.placed", IdempotencyKey: "order-17"}, nil); err != nil {
		log.Fatal(err)
	}
	claimed, err := journal.Claim(ctx, 1, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, rec := range claimed {
		fmt.Println(rec.Envelope.IdempotencyKey, journal.Ack(ctx, rec.Lease()))
	}
}

func ExampleAppendTx() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	journal, err := pgjournal.OpenPool(ctx, pool, &pgjournal.Options{Name: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = journal.Close() }()

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders (id) VALUES (18)"); err != nil {
			return err
		}
		_, _, err := pgjournal.AppendTx(ctx, journal, tx, events.Envelope{Type: "order.placed", IdempotencyKey: "order-18"}, nil)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Stop the processes that write to the file first: the copy is of one moment.
func Example_moveFromFiles() {
	ctx := context.Background()
	file, err := sharedjournal.Open(ctx, "events.json", &sharedjournal.Options{ReadOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	database, err := pgjournal.Open(ctx, os.Getenv("DATABASE_URL"), &pgjournal.Options{Name: "bot"})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = database.Close() }()

	if err := events.Copy(ctx, database, file); err != nil {
		log.Fatal(err)
	}
}
