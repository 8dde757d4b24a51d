package measure

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/eventjournal/eventjournal/bench/internal/child"
	"github.com/eventjournal/eventjournal/bench/internal/disk"
	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/bench/internal/report"
	"github.com/eventjournal/eventjournal/events/filejournal"
)

// rewrite takes turns between an append to a filejournal and a bare replacement of a
// file with the bytes that the journal has just written.
func rewrite(ctx context.Context, lab *load.Lab) ([]Finding, error) {
	n := lab.Size(load.Kept)
	seed, err := keptSeed(ctx, lab, n)
	if err != nil {
		return nil, err
	}
	var times rewrites
	if err := lab.WithCopy(seed, func(dir string) (err error) {
		times, err = rewriter.Run(ctx, lab.Profiles, rewriteOrder{dir, lab.Sample, lab.Rounds})
		return err
	}); err != nil {
		return nil, err
	}
	what := "A write of filejournal at " + report.Count(n) + " records against a bare write, flush, rename and sync of the folder"
	return []Finding{ratio(what, times.Journal, times.Bare, 1.5)}, nil
}

type rewriteOrder struct {
	Dir    string
	Sample time.Duration
	Rounds int
}

// rewrites has each round's median, in microseconds.
type rewrites struct{ Journal, Bare []float64 }

var rewriter = child.NewRole("rewrite", func(ctx context.Context, parent *child.Parent, o rewriteOrder) (medians rewrites, _ error) {
	path := queue.JournalPath(o.Dir)
	j, err := filejournal.Open(ctx, path, nil)
	if err != nil {
		return medians, err
	}
	endProfile, err := parent.Profile("rewrite")
	if err != nil {
		return medians, err
	}
	for range o.Rounds {
		var journal, bare []float64
		for end := time.Now().Add(o.Sample); len(bare) == 0 || time.Now().Before(end); {
			start := time.Now()
			if err := add(ctx, j, newJob()); err != nil {
				return medians, err
			}
			journal = append(journal, micros(time.Since(start)))
			data, err := os.ReadFile(path)
			if err != nil {
				return medians, err
			}
			start = time.Now()
			if err := disk.Replace(filepath.Join(o.Dir, "bare"), bytes.NewReader(data)); err != nil {
				return medians, err
			}
			bare = append(bare, micros(time.Since(start)))
		}
		medians.Journal, medians.Bare = append(medians.Journal, report.Median(journal)), append(medians.Bare, report.Median(bare))
	}
	return medians, errors.Join(endProfile(), j.Close())
})
