package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/internal/jsonx"
)

// recordSubject defines list's filters on cmd, and returns the records they select.
func (a *app) recordSubject(cmd *cobra.Command) subject[events.Record] {
	var filter events.ListOptions
	filterFlags(cmd, &filter)
	return subject[events.Record]{
		noun: "event",
		find: findRecord,
		list: func(ctx context.Context, j *events.Journal) iter.Seq2[events.Record, error] {
			all := filter
			all.Limit = 0
			return j.List(ctx, &all)
		},
		limit: &filter.Limit,
		ref:   recordRef,
		state: func(r events.Record) string { return string(r.State) },
		print: a.printRecords,
	}
}

func recordRef(r events.Record) []byte { return object{}.str("eventId", r.Envelope.ID).json() }

// findRecord returns the record with this id, which may be written with the
// escapes that a table shows. If there is none, it says what may have been meant.
func findRecord(ctx context.Context, j *events.Journal, id string) (events.Record, error) {
	r, err := j.Get(ctx, id)
	if !errors.Is(err, events.ErrNotFound) {
		return r, err
	}
	if plain := unescaped(id); plain != id {
		if r, err := j.Get(ctx, plain); !errors.Is(err, events.ErrNotFound) {
			return r, err
		}
	}
	if r, keyErr := j.GetByKey(ctx, id); keyErr == nil {
		return events.Record{}, fmt.Errorf("%w; that is the idempotency key of event %s", err, r.Envelope.ID)
	}
	var near []string
	if prefix := strings.TrimSuffix(id, "…"); prefix != "" {
		for r, listErr := range j.List(ctx, &events.ListOptions{IDPrefix: prefix, Limit: 3}) {
			if listErr == nil {
				near = append(near, r.Envelope.ID)
			}
		}
	}
	if len(near) > 0 {
		return r, fmt.Errorf("%w; did you mean %s?", err, strings.Join(near, " or "))
	}
	return r, err
}

// unescaped returns the text that a table would show as id, or else id.
func unescaped(id string) string {
	quoted, _, err := jsonx.Compact(`"` + strings.ReplaceAll(id, `"`, `\"`) + `"`)
	if err != nil {
		return id
	}
	plain, _ := jsonx.String(quoted)
	return plain
}

func leased(r events.Record, now time.Time) bool {
	return r.State == events.Processing && r.LeaseUntil.After(now)
}

// applyToRecords returns a change's apply, which makes one transaction of a batch.
func applyToRecords(edit func(context.Context, *events.Tx, events.Record) error) func(context.Context, *events.Journal, []events.Record) ([]events.Record, error) {
	return func(ctx context.Context, j *events.Journal, batch []events.Record) (changed []events.Record, err error) {
		err = j.Update(ctx, func(ctx context.Context, tx *events.Tx) error {
			changed = nil
			for _, seen := range batch {
				r, err := tx.Get(ctx, seen.Envelope.ID)
				// A lease that was only extended is still the one that was counted.
				if err == nil && (r.State != seen.State || r.FencingToken != seen.FencingToken || !r.Envelope.OccurredAt.Equal(seen.Envelope.OccurredAt)) {
					continue
				}
				if err == nil {
					err = edit(ctx, tx, r)
				}
				if err == nil {
					changed = append(changed, r)
				} else if !movedOn(err) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		return changed, nil
	}
}
