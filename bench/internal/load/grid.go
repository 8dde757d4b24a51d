package load

import (
	"context"
	"errors"
	"fmt"

	"github.com/eventjournal/eventjournal/bench/internal/queue"
)

// Grid is the samples of some systems in some cells.
type Grid struct {
	Cells []Cell
	Rows  []Row
}

// Row is one system's part of a [Grid], with an entry for each cell.
type Row struct {
	queue.Label
	Entries []Entry
}

// Entry is a system's samples in a cell. It has none if the system cannot run there.
type Entry struct {
	Samples []Sample
	// Failed says that a sample failed, so that the others must not be used.
	Failed bool
}

// Compare samples every system in every cell. In each round and cell the systems
// take turns, and another goes first each round. A sample that fails does not stop
// the rest: the error comes with the grid.
func (l *Lab) Compare(ctx context.Context, systems []queue.System, cells []Cell) (grid Grid, failures error) {
	grid.Cells = cells
	for _, system := range systems {
		grid.Rows = append(grid.Rows, Row{system.Label, make([]Entry, len(cells))})
	}
	for round := range l.Rounds {
		for c, cell := range cells {
			for turn := range systems {
				s := (turn + round) % len(systems)
				system, entry := systems[s], &grid.Rows[s].Entries[c]
				if entry.Failed || system.OneProcess && cell.Processes > 1 {
					continue
				}
				sample, err := l.Take(ctx, system, cell)
				if ctx.Err() != nil {
					return grid, ctx.Err()
				}
				if err != nil {
					*entry = Entry{Failed: true}
					err = fmt.Errorf("%s, %v: %w", system.Name, cell, err)
					failures = errors.Join(failures, err)
					l.Logf("%v", err)
					continue
				}
				entry.Samples = append(entry.Samples, sample)
				l.Logf("round %d/%d  %-12v  %-14s %8.0f jobs/s", round+1, l.Rounds, cell, system.Name, sample.Total())
			}
		}
	}
	return grid, failures
}
