package measure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eventjournal/eventjournal/bench/internal/child"
	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/report"
	"github.com/eventjournal/eventjournal/worker"
)

// The pace is fixed, so that the number of jobs within the retention is too.
const (
	retentionTick        = 100 * time.Millisecond
	retentionJobsPerTick = 500
)

// retention feeds a worker that purges what it has finished. The heap falls at each
// purge, to what is never freed, so it compares the lows of the run's middle and
// last thirds. The first third is for filling up.
func retention(ctx context.Context, lab *load.Lab) ([]Finding, error) {
	seed, err := keptSeed(ctx, lab, 0)
	if err != nil {
		return nil, err
	}
	length := max(4*time.Duration(lab.Rounds)*lab.Sample, 3*time.Second) // a worker purges once a second at most
	order := retentionOrder{Ticks: int(length / retentionTick), Jobs: lab.Size(retentionJobsPerTick)}
	var heaps []float64
	if err := lab.WithCopy(seed, func(dir string) (err error) {
		order.Dir = dir
		heaps, err = retainer.Run(ctx, lab.Profiles, order)
		return err
	}); err != nil {
		return nil, err
	}
	third := len(heaps) / 3
	middle, last := slices.Min(heaps[third:2*third]), slices.Min(heaps[2*third:])
	return []Finding{{
		fmt.Sprintf("Live heap over %s jobs in %v, with a retention of 1 s", report.Count(int64(order.Ticks)*order.Jobs), length),
		fmt.Sprintf("%.2f×: a low of %s MB in the last third, against %s MB in the middle", last/middle, report.Number(last/1e6), report.Number(middle/1e6)),
		"flat (within 1.1×)", last <= 1.1*middle,
	}}, nil
}

type retentionOrder struct {
	Dir   string
	Ticks int
	Jobs  int64
}

// retainer answers with the live heap at each tick.
var retainer = child.NewRole("retention", func(ctx context.Context, parent *child.Parent, o retentionOrder) ([]float64, error) {
	j, w, err := openWorker(ctx, o.Dir, &worker.Options{Retention: time.Second}, doNothing)
	if err != nil {
		return nil, err
	}
	endProfile, err := parent.Profile("retention")
	if err != nil {
		return nil, err
	}
	stop, heaps, ticks := runWorker(ctx, w), make([]float64, o.Ticks), time.Tick(retentionTick)
	for i := range heaps {
		for range o.Jobs {
			if err := add(ctx, j, newJob()); err != nil {
				return nil, err
			}
		}
		<-ticks
		heaps[i] = liveHeap()
	}
	if err := errors.Join(endProfile(), stop()); err != nil {
		return nil, err
	}
	stats := w.Metrics()
	if stats.Purged == 0 {
		return nil, errors.New("the worker purged nothing")
	}
	return heaps, checkDone(ctx, j, stats.Done-stats.Purged)
})
