package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/queue"
)

func TestTheTablesHoldOursToTheFloorsAndTheBestPeer(t *testing.T) {
	entry := func(samples ...load.Sample) load.Entry { return load.Entry{Samples: samples} }
	row := func(name string, kind queue.Kind, entries ...load.Entry) load.Row {
		return load.Row{Label: queue.Label{Name: name, Title: name, Kind: kind}, Entries: entries}
	}
	out := Run{Grid: load.Grid{
		Cells: []load.Cell{{Processes: 1, Goroutines: 1}, {Processes: 4, Goroutines: 1, NoSync: true}},
		Rows: []load.Row{
			row("ours", queue.Ours, entry(load.Sample{900}, load.Sample{740}, load.Sample{800}), entry(load.Sample{3000, 3000, 3000, 3345})),
			row(queue.Baseline, queue.Peer, entry(load.Sample{1000}), entry(load.Sample{10_000})),
			row("other", queue.Peer, entry(load.Sample{1600}), load.Entry{Failed: true}),
			row("disk", queue.Limit, entry(load.Sample{9000}), entry()),
		},
	}}.Markdown()
	for _, line := range []string{
		"| jobs a second | fsync 1×1 | NoSync 4×1 |",
		"| ours | 800 ±10% | 12,300 |",
		"| other | 1,600 | **failed** |",
		"| disk | 9,000 | – |",
		"| ours | 0.80 met | 1.23 **missed** |\n| floor | 0.7 | 1.3 |",
		"| ours | 0.50 **missed** | 1.23 (a peer failed) |\n| best peer | other | sqlite |",
	} {
		assert.Contains(t, out, line+"\n")
	}
}
