package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/eventjournal/eventjournal/events"
)

// subject is what a change needs to know of the things that it changes: events,
// inbox entries or sends.
type subject[T any] struct {
	noun string
	// find returns the one that an argument names.
	find func(ctx context.Context, j *events.Journal, id string) (T, error)
	// list yields those that the filters select, whatever the limit.
	list func(ctx context.Context, j *events.Journal) iter.Seq2[T, error]
	// limit is the --limit flag.
	limit *int
	// ref is the JSON object that identifies one, and state is its state.
	ref   func(T) []byte
	state func(T) string
	print func(iter.Seq2[T, error]) error
}

// change is a command that changes things, by id or in bulk.
//
// It selects first and writes afterwards, since a person may be asked in between.
// So it changes only what it counted, and of that only what has not moved on.
type change[T any] struct {
	subject[T]
	verb, past string
	// usual lists the states that a bulk change takes unless --state names one.
	usual []string
	// refuse says why one cannot be changed, or returns nil.
	refuse func(item T, now time.Time) error
	// apply changes those of a batch that are still as they were, and returns them.
	// It may return some together with an error.
	apply func(ctx context.Context, j *events.Journal, batch []T) ([]T, error)
	// caution, if set, is said before a bulk change is confirmed.
	caution string

	yes, dryRun bool
}

// bind completes cmd, which has its filters and no other flags yet.
func (c *change[T]) bind(a *app, cmd *cobra.Command) *cobra.Command {
	var filters []*pflag.Flag
	cmd.Flags().VisitAll(func(f *pflag.Flag) { filters = append(filters, f) })
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask before a bulk change")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would change, and change nothing")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usagef("missing FILE")
		}
		if cmd.Flags().Changed("limit") && *c.limit == 0 { // to list, 0 means all
			return usagef("--limit must be 1 or more; leave it out to %s all that match", c.verb)
		}
		for _, f := range filters {
			if f.Changed && len(args) > 1 && f.Name != "scope" {
				return usagef("name the %ss or select them with filters, not both; found %q and --%s", c.noun, args[1], f.Name)
			}
		}
		if len(args) == 1 && !slices.ContainsFunc(filters, func(f *pflag.Flag) bool { return f.Changed }) {
			return usagef("name the %ss to %s, or select them with a filter such as --state %s", c.noun, c.verb, c.usual[0])
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		mode := writable
		if c.dryRun {
			mode = readOnly
		}
		return a.withJournal(cmd.Context(), args[0], mode, func(j *events.Journal) error {
			return c.run(cmd.Context(), a, j, args[1:], cmd.Flags().Changed("state"))
		})
	}
	return cmd
}

func (c *change[T]) run(ctx context.Context, a *app, j *events.Journal, ids []string, anyState bool) error {
	now, err := journalTime(ctx, j)
	if err != nil {
		return err
	}
	var items []T
	if len(ids) > 0 {
		items, err = c.named(ctx, j, ids, now)
	} else {
		items, err = c.selected(ctx, a, j, anyState, now)
	}
	if err != nil {
		return err
	}
	if c.dryRun {
		return c.report(a, items, 0)
	}
	if len(ids) == 0 && len(items) > 0 && !c.yes {
		if c.caution != "" {
			a.err.Line("%s", c.caution)
		}
		question := fmt.Sprintf("%s%s %s (%s)?", strings.ToUpper(c.verb[:1]), c.verb[1:], plural(len(items), c.noun), c.byState(items))
		if err := a.confirm(ctx, question); err != nil {
			return err
		}
	}
	changed, err := c.applyAll(ctx, a, j, items)
	if err != nil {
		return fmt.Errorf("%w; %s %d of %s before that", err, c.past, len(changed), plural(len(items), c.noun))
	}
	moved := len(items) - len(changed)
	if err := c.report(a, changed, moved); err != nil || moved == 0 {
		return err
	}
	err = fmt.Errorf("left out %s that changed in the meantime", plural(moved, c.noun))
	if len(ids) > 0 {
		return err
	}
	a.err.Line("%v", err)
	return nil
}

// named returns what the arguments name, unless any of it cannot be changed.
func (c *change[T]) named(ctx context.Context, j *events.Journal, ids []string, now time.Time) (items []T, err error) {
	seen := map[string]bool{}
	for _, id := range ids {
		item, err := c.find(ctx, j, id)
		if err != nil {
			return nil, fmt.Errorf("nothing was changed: %w", err)
		}
		if err := c.refuse(item, now); err != nil {
			return nil, fmt.Errorf("nothing was changed: cannot %s %s %q: %w", c.verb, c.noun, id, err)
		}
		if ref := string(c.ref(item)); !seen[ref] {
			items, seen[ref] = append(items, item), true
		}
	}
	return items, nil
}

// selected returns what the filters select, and says what it left out and why.
func (c *change[T]) selected(ctx context.Context, a *app, j *events.Journal, anyState bool, now time.Time) (items []T, err error) {
	var left tally
	for item, err := range c.list(ctx, j) {
		if err != nil {
			return nil, err
		}
		refusal := c.refuse(item, now)
		if state := c.state(item); !anyState && !slices.Contains(c.usual, state) {
			if refusal != nil {
				continue // nobody expects a purge to take pending events
			}
			refusal = fmt.Errorf("it is %s, and a bulk %s takes that state only with --state %[1]s", state, c.verb)
		}
		if refusal != nil {
			left.add(refusal.Error())
		} else if items = append(items, item); len(items) == *c.limit {
			break
		}
	}
	for _, reason := range left.keys {
		a.err.Line("left out %s, each because %s", plural(left.counts[reason], c.noun), reason)
	}
	return items, nil
}

func (c *change[T]) applyAll(ctx context.Context, a *app, j *events.Journal, items []T) (changed []T, err error) {
	progress := a.err.Progress(c.past, len(items))
	defer progress.Stop()
	for batch := range slices.Chunk(items, batchItems) {
		done, err := c.apply(ctx, j, batch)
		if changed = append(changed, done...); err != nil {
			return changed, err
		}
		progress.Add(len(batch))
	}
	return changed, nil
}

func (c *change[T]) report(a *app, items []T, moved int) error {
	switch {
	case a.json:
		refs := make([][]byte, len(items))
		for i, item := range items {
			refs[i] = c.ref(item)
		}
		return a.out.JSON(object{}.flag("dryRun", c.dryRun).num("count", int64(len(items))).num("skipped", int64(moved)).list("changed", refs).json())
	case !c.dryRun:
		a.out.Line("%s %s", c.past, plural(len(items), c.noun))
		return nil
	case len(items) > 0:
		if err := c.print(each(items)); err != nil {
			return err
		}
	}
	a.out.Line("would %s %s; nothing was changed", c.verb, plural(len(items), c.noun))
	return nil
}

// byState returns a text like "3 failed, 9 dead".
func (c *change[T]) byState(items []T) string {
	var states tally
	for _, item := range items {
		states.add(c.state(item))
	}
	parts := make([]string, len(states.keys))
	for i, state := range states.keys {
		parts[i] = fmt.Sprintf("%d %s", states.counts[state], state)
	}
	return strings.Join(parts, ", ")
}

// tally counts texts, and keeps the order in which they were first seen.
type tally struct {
	keys   []string
	counts map[string]int
}

func (t *tally) add(key string) {
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	if t.counts[key]++; t.counts[key] == 1 {
		t.keys = append(t.keys, key)
	}
}

// movedOn reports whether an error only means that another process came first.
func movedOn(err error) bool {
	return errors.Is(err, events.ErrNotFound) || errors.Is(err, events.ErrConflict) || errors.Is(err, events.ErrStaleLease)
}
