package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/events"
)

func (a *app) releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release FILE [ID...]",
		Short: "Take back the leases of a worker that is gone",
		Long: `End the leases on events, so that they can be claimed at once. The attempt is
given back, and whatever the old holder reports later is refused as stale.

Name the events, or select them with filters. A bulk release shows its count
and asks.`,
		Example: `  journalctl release events.json order-1042
  journalctl release events.json --owner host-a/mailer --yes`,
	}
	c := change[events.Record]{
		subject: a.recordSubject(cmd), verb: "release", past: "released", usual: []string{"processing"},
		caution: "If a holder is still running, its event may run twice.",
		refuse: func(r events.Record, _ time.Time) error {
			if r.State != events.Processing {
				return fmt.Errorf("it is %s, so nobody holds it", r.State)
			}
			return nil
		},
		apply: applyToRecords(func(ctx context.Context, tx *events.Tx, r events.Record) error {
			return tx.Release(ctx, events.Override(r.Envelope.ID), nil)
		}),
	}
	return c.bind(a, cmd)
}
