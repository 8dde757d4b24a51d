// Bench measures eventjournal beside other queues, and against its own targets.
// See README.md for the method, and run it with -h for the commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/eventjournal/eventjournal/bench/internal/child"
)

func main() {
	child.Main()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// run writes Markdown to out. A missed target is a result, not an error, and a
// command that fails does not stop the next.
func run(ctx context.Context, args []string, out, progress io.Writer) (err error) {
	b := &bench{out: out}
	b.lab.Progress = progress
	commands, err := b.parse(args)
	if err != nil {
		return err
	}
	if err := b.prepare(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.lab.Close(ctx)) }()
	for _, c := range commands {
		if failure := c.run(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.name, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return err
}
