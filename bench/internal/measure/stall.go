package measure

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/eventjournal/eventjournal/bench/internal/child"
	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/bench/internal/report"
)

// stall does jobs without a pause while the journal compacts by itself.
func stall(ctx context.Context, lab *load.Lab) (findings []Finding, _ error) {
	n := lab.Size(100_000)
	seed, err := keptSeed(ctx, lab, n)
	if err != nil {
		return nil, err
	}
	for _, noSync := range []bool{false, true} {
		var stalls []float64
		for range lab.Rounds {
			if err := lab.WithCopy(seed, func(dir string) error {
				longest, err := staller.Run(ctx, lab.Profiles, stallOrder{dir, noSync})
				stalls = append(stalls, longest.Seconds()*1e3)
				return err
			}); err != nil {
				return findings, err
			}
		}
		worst := slices.Max(stalls)
		findings = append(findings, Finding{
			fmt.Sprintf("The longest call during a compaction at %s records, %s", report.Count(n), load.Cell{NoSync: noSync}.Mode()),
			fmt.Sprintf("%s ms, the worst of %d compactions (median %s)", report.Number(worst), len(stalls), report.Number(report.Median(stalls))),
			"under 50 ms", worst < 50,
		})
	}
	return findings, nil
}

type stallOrder struct {
	Dir    string
	NoSync bool
}

// staller answers with its longest call, from its second job until a little after
// the snapshot was replaced: the old files are freed after the swap.
var staller = child.NewRole("stall", func(ctx context.Context, parent *child.Parent, o stallOrder) (longest time.Duration, _ error) {
	j, err := queue.OpenJournal(ctx, o.Dir, o.NoSync)
	if err != nil {
		return 0, err
	}
	if _, err := doJob(ctx, j, newJob(), nil); err != nil {
		return 0, err
	}
	first, err := os.Stat(queue.JournalPath(o.Dir))
	if err != nil {
		return 0, err
	}
	runtime.GC()
	endProfile, err := parent.Profile("stall")
	if err != nil {
		return 0, err
	}
	replaced := false
	for end := time.Now().Add(time.Minute); time.Now().Before(end); {
		s, err := doJob(ctx, j, newJob(), nil)
		if err != nil {
			return 0, err
		}
		longest = max(longest, s.append, s.claim, s.ack)
		now, err := os.Stat(queue.JournalPath(o.Dir))
		if err != nil {
			return 0, err
		}
		if !replaced && !os.SameFile(first, now) {
			replaced, end = true, time.Now().Add(250*time.Millisecond)
		}
	}
	if !replaced {
		return 0, errors.New("the journal did not compact in a minute")
	}
	return longest, endProfile()
})
