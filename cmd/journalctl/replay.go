package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/events"
)

func (a *app) replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay FILE [ID...]",
		Short: "Run events again",
		Long: `Make events pending again, due now and with no attempts used.

Name them, or select them with filters. A bulk replay shows its count and asks.
It takes dead and failed events, unless --state names another state.`,
		Example: `  journalctl replay events.json order-1042
  journalctl replay events.json --state dead --error timeout --dry-run
  journalctl replay events.json --state dead --since 2h --yes`,
	}
	return a.bindReplay(cmd, a.recordSubject(cmd))
}

func (a *app) bindReplay(cmd *cobra.Command, records subject[events.Record]) *cobra.Command {
	var opts events.ReplayOptions
	c := change[events.Record]{
		subject: records, verb: "replay", past: "replayed", usual: []string{"dead", "failed"},
		refuse: func(r events.Record, now time.Time) error {
			if leased(r, now) && !opts.Force {
				return errors.New("it is leased; wait for its handler, or pass --force to run it again beside that")
			}
			return nil
		},
		apply: applyToRecords(func(ctx context.Context, tx *events.Tx, r events.Record) error {
			return tx.Replay(ctx, r.Envelope.ID, &opts)
		}),
	}
	c.bind(a, cmd)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "take a leased event from under its running handler")
	return cmd
}
