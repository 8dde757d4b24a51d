package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/events"
)

func (a *app) cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel FILE [ID...]",
		Short: "Finish events without running them",
		Long: `Finish waiting or dead events without running them. Each becomes done, with the
error "cancelled", and keeps its idempotency key. Replay undoes that.

Name them, or select them with filters. A bulk cancel shows its count and asks.
An event with a live lease must be released first.`,
		Example: `  journalctl cancel events.json order-1042
  journalctl cancel events.json --type newsletter.send --state pending --yes`,
	}
	c := change[events.Record]{
		subject: a.recordSubject(cmd), verb: "cancel", past: "cancelled", usual: []string{"pending", "failed", "dead", "processing"},
		refuse: func(r events.Record, now time.Time) error {
			switch {
			case leased(r, now):
				return errors.New("it is leased; wait for its handler, or release it first")
			case r.State == events.Done && !isCancelled(r):
				return errors.New("it has already run")
			}
			return nil
		},
		apply: applyToRecords(func(ctx context.Context, tx *events.Tx, r events.Record) error {
			return tx.Cancel(ctx, r.Envelope.ID)
		}),
	}
	return c.bind(a, cmd)
}

func isCancelled(r events.Record) bool { return r.State == events.Done && r.LastError == "cancelled" }
