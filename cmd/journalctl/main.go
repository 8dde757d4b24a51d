// Journalctl inspects, works and repairs an event journal, while the apps that
// use it keep running.
//
// Run "journalctl help" for its commands. docs/journalctl.md is the reference.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// version is set by a release build, with -ldflags "-X main.version=v1.2.3".
var version string

func main() {
	// A closed pipe becomes an error from Write, so the journal is still closed
	// properly. Ignoring the signal would make the children of work ignore it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// The first signal asks the command to stop. A second one ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
