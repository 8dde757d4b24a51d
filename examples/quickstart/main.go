// Quickstart shows work surviving a killed process. It appends five orders to a
// journal in a temporary folder, starts a worker process, kills it in the middle of
// the third order, and starts another, which finishes the rest.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
	"github.com/eventjournal/eventjournal/worker"
)

type order struct {
	Number int `json:"number"`
}

func main() {
	path := flag.String("work", "", "be a worker on the journal at this `path`")
	stall := flag.Int("stall", 0, "as a worker, get stuck in the order with this `number`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var err error
	if *path != "" {
		err = work(ctx, *path, *stall)
	} else {
		err = demonstrate(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// work is the worker process: the part that an app would have.
func work(ctx context.Context, path string, stall int) (err error) {
	j, err := sharedjournal.Open(ctx, path, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.Close()) }()

	w, err := worker.New(j, &worker.Options{
		Owner:   "packer", // a restart under the same name takes back its work at once
		Ordered: true,
		Drain:   true, // return when nothing is left
	})
	if err != nil {
		return err
	}
	w.Handle("order.placed", worker.Typed(func(_ context.Context, job *worker.Job, o order) error {
		fmt.Printf("packing order %d (attempt %d)\n", o.Number, job.Attempts)
		receipt, err := events.NewEnvelope("receipt", o)
		if err != nil {
			return err
		}
		job.Emit(receipt, nil) // stored with the ack: once, or not at all
		if o.Number == stall {
			time.Sleep(time.Minute)
		}
		return nil
	}))
	return w.Run(ctx)
}

func demonstrate(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "eventjournal-quickstart-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "events.json")
	j, err := sharedjournal.Open(ctx, path, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.Close()) }()

	fmt.Println("Appending 5 orders to", path)
	for n := 1; n <= 5; n++ {
		env, err := events.NewEnvelope("order.placed", order{n})
		if err != nil {
			return err
		}
		if _, _, err := j.Append(ctx, env, nil); err != nil {
			return err
		}
	}
	fmt.Println("\nStarting a worker process")
	if err := runWorker(ctx, "packing order 3 (attempt 1)", "-work", path, "-stall", "3"); err != nil {
		return err
	}
	if err := show(ctx, j); err != nil {
		return err
	}
	fmt.Println("\nStarting another")
	if err := runWorker(ctx, "", "-work", path); err != nil {
		return err
	}
	return show(ctx, j)
}

// runWorker runs this program again, and kills it if it prints the line killAt.
func runWorker(ctx context.Context, killAt string, args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Stderr = os.Stderr
	var out io.Reader
	if out, err = cmd.StdoutPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		fmt.Println(" ", lines.Text())
		if lines.Text() == killAt {
			err := cmd.Process.Kill()
			fmt.Printf("Killed it in the middle of that order (%v)\n", cmd.Wait())
			return err
		}
	}
	return cmd.Wait()
}

// show prints what the journal holds.
func show(ctx context.Context, j *events.Journal) error {
	receipts := map[string]int{}
	for rec, err := range j.List(ctx, &events.ListOptions{Type: "receipt"}) {
		if err != nil {
			return err
		}
		receipts[rec.Envelope.CausationID]++
	}
	fmt.Println("\nThe journal holds:")
	for rec, err := range j.List(ctx, &events.ListOptions{Type: "order.placed"}) {
		if err != nil {
			return err
		}
		fmt.Printf("  %s  %-10s  attempts %d  receipts %d\n", rec.Envelope.Payload, rec.State, rec.Attempts, receipts[rec.Envelope.ID])
	}
	return nil
}
