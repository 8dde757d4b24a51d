package measure

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/eventjournal/eventjournal/bench/internal/child"
	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/bench/internal/report"
)

// open times Open in a new process each round, with the file in the page cache.
func open(ctx context.Context, lab *load.Lab) ([]Finding, error) {
	small, err := openings(ctx, lab, lab.Size(100_000))
	if err != nil {
		return nil, err
	}
	large, err := openings(ctx, lab, lab.Size(1_000_000))
	if err != nil {
		return nil, err
	}
	speed := report.Median(small.speeds)
	growth := speed / report.Median(large.speeds)
	return []Finding{
		{"`Open` at " + small.String(), report.Spread(small.speeds, "MB/s"), "at least 150 MB/s", speed >= 150},
		{
			"`Open` at " + large.String(), fmt.Sprintf("%s: %.2f× the time per byte", report.Spread(large.speeds, "MB/s"), growth),
			"linear (within 1.25×)", growth <= 1.25,
		},
		small.heap(), large.heap(),
	}, nil
}

// opened is the openings of one journal.
type opened struct {
	records, bytes int64
	speeds, heaps  []float64
}

func (o opened) String() string {
	return fmt.Sprintf("%s records (%s MB)", report.Count(o.records), report.Number(float64(o.bytes)/1e6))
}

func (o opened) heap() Finding {
	multiple := report.Median(o.heaps) / float64(o.bytes)
	return Finding{"Live heap after `Open` at " + o.String(), fmt.Sprintf("%.2f× the file", multiple), "at most 2×", multiple <= 2}
}

func openings(ctx context.Context, lab *load.Lab, n int64) (o opened, _ error) {
	seed, err := keptSeed(ctx, lab, n)
	if err != nil {
		return o, err
	}
	info, err := os.Stat(queue.JournalPath(seed))
	if err != nil {
		return o, err
	}
	o.records, o.bytes = n, info.Size()
	err = lab.WithCopy(seed, func(dir string) error {
		for range lab.Rounds {
			result, err := opener.Run(ctx, lab.Profiles, openOrder{dir, n})
			if err != nil {
				return err
			}
			o.speeds, o.heaps = append(o.speeds, float64(o.bytes)/micros(result.Took)), append(o.heaps, result.Heap)
		}
		return nil
	})
	return o, err
}

type openOrder struct {
	Dir  string
	Size int64
}

type opening struct {
	Took time.Duration
	Heap float64
}

var opener = child.NewRole("open", func(ctx context.Context, parent *child.Parent, o openOrder) (result opening, _ error) {
	before := liveHeap()
	endProfile, err := parent.Profile(fmt.Sprintf("open-%d", o.Size))
	if err != nil {
		return result, err
	}
	start := time.Now()
	j, err := queue.OpenJournal(ctx, o.Dir, false)
	result.Took = time.Since(start)
	if err := errors.Join(err, endProfile()); err != nil {
		return result, err
	}
	result.Heap = liveHeap() - before
	return result, errors.Join(checkDone(ctx, j, o.Size), j.Close())
})

// liveHeap returns the bytes that survive a collection.
func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
