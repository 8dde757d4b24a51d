package main

import (
	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/events"
)

var recordStates = []string{"pending", "processing", "failed", "done", "dead"}

// filterFlags defines the flags with which list and the bulk changes select records.
func filterFlags(cmd *cobra.Command, o *events.ListOptions) {
	stateFlag(cmd, &o.State, recordStates)
	parsedFlag(cmd, &o.Channel, "channel", "text", `only this channel; "" is the events that have none`, func(text string) (string, error) {
		o.NoChannel = text == ""
		return text, nil
	})
	textFlag(cmd, &o.Type, "type", "only this event type")
	textFlag(cmd, &o.PartitionKey, "partition", "only this partition")
	textFlag(cmd, &o.Owner, "owner", "only events leased by this owner")
	textFlag(cmd, &o.ErrorContains, "error", "only events whose last error contains this text")
	pastFlag(cmd, &o.Since, "since", "only events that occurred at or after this: 2h, 7d, yesterday, 14:30, 2026-03-01")
	pastFlag(cmd, &o.Until, "until", "only events that occurred before this")
	countFlag(cmd, &o.Limit, "limit", 0, "only the oldest so many (default all)")
}

// checkFilter refuses a range of time that nothing can be in.
func checkFilter(o *events.ListOptions) error {
	if !o.Since.IsZero() && !o.Until.IsZero() && !o.Since.Before(o.Until) {
		return usagef("--since (%s) must be before --until (%s)", timeText(o.Since), timeText(o.Until))
	}
	return nil
}
