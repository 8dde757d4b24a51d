package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/events"
)

func (a *app) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge FILE [ID...]",
		Short: "Remove finished events for good",
		Long: `Remove finished events for good. That frees their ids and idempotency keys, so
a duplicate that arrives later is run.

Name them, or select them with filters. A bulk purge shows its count and asks.
It takes done events, and dead ones only with --state dead.`,
		Example: `  journalctl purge events.json --until 30d --dry-run
  journalctl purge events.json --state dead --type report.build --yes`,
	}
	c := change[events.Record]{
		subject: a.recordSubject(cmd), verb: "purge", past: "purged", usual: []string{"done"},
		caution: "A purge cannot be undone.",
		refuse: func(r events.Record, _ time.Time) error {
			if r.State != events.Done && r.State != events.Dead {
				return fmt.Errorf("it is %s, not finished; cancel it first", r.State)
			}
			return nil
		},
		apply: applyToRecords(func(ctx context.Context, tx *events.Tx, r events.Record) error {
			return tx.Delete(ctx, r.Envelope.ID)
		}),
	}
	return c.bind(a, cmd)
}
