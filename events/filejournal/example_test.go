//go:build linux || darwin

package filejournal_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/filejournal"
)

// One process has the file. Others may look, but not write.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary folder
	path := filepath.Join(dir, "events.json")

	j, err := filejournal.Open(ctx, path, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer j.Close() //nolint:errcheck // every acknowledged write is on disk already
	if _, _, err := j.Append(ctx, events.Envelope{ID: "order-1", Type: "order.placed"}, nil); err != nil {
		log.Fatal(err)
	}

	_, err = filejournal.Open(ctx, path, nil)
	fmt.Println("locked:", errors.Is(err, events.ErrLocked))

	reader, err := filejournal.Open(ctx, path, &filejournal.Options{ReadOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close() //nolint:errcheck // it only reads
	rec, err := reader.Get(ctx, "order-1")
	fmt.Println(rec.State, err)
	// Output:
	// locked: true
	// pending <nil>
}
