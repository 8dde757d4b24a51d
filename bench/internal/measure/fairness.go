package measure

import (
	"context"
	"fmt"
	"slices"

	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/bench/internal/report"
)

// fairness takes the journal's samples in the cells of 4 processes, and one of the
// baseline in each for scale.
func fairness(ctx context.Context, lab *load.Lab) (findings []Finding, _ error) {
	ours := queue.Files[slices.IndexFunc(queue.Files, func(s queue.System) bool { return s.Kind == queue.Ours })]
	baseline := queue.Files[slices.IndexFunc(queue.Files, func(s queue.System) bool { return s.Name == queue.Baseline })]
	for _, noSync := range []bool{false, true} {
		for _, goroutines := range []int{1, 16} {
			cell := load.Cell{Processes: 4, Goroutines: goroutines, NoSync: noSync}
			var shares []float64
			for range lab.Rounds {
				sample, err := lab.Take(ctx, ours, cell)
				if err != nil {
					return findings, err
				}
				shares = append(shares, 100*sample.Fairness())
			}
			theirs, err := lab.Take(ctx, baseline, cell)
			if err != nil {
				return findings, err
			}
			share := report.Median(shares)
			findings = append(findings, Finding{
				fmt.Sprintf("The slowest process's jobs as a share of the fastest's, %v", cell),
				fmt.Sprintf("%.1f%% (from %.0f to %.0f; tuned SQLite, once: %.0f%%)", share, slices.Min(shares), slices.Max(shares), 100*theirs.Fairness()),
				"at least 70%", share >= 70,
			})
		}
	}
	return findings, nil
}
