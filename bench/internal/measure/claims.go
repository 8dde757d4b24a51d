package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/eventjournal/eventjournal/bench/internal/load"
	"github.com/eventjournal/eventjournal/bench/internal/queue"
	"github.com/eventjournal/eventjournal/bench/internal/report"
	"github.com/eventjournal/eventjournal/events"
)

// claims does jobs in a small database and a large one by turns, and times only
// their claims.
func claims(ctx context.Context, lab *load.Lab) ([]Finding, error) {
	base := lab.Size(load.Kept)
	sizes := [2]int64{base, 100 * base}
	var journals [2]*events.Journal
	for i, n := range sizes {
		url, err := lab.Database(ctx, fmt.Sprintf("claims-%d", n), func(url string) error {
			if err := seedKept(ctx, url, base); err != nil {
				return err
			}
			return load.Connect(ctx, url, func(conn *pgx.Conn) error { return multiply(ctx, conn, n/base) })
		})
		if err != nil {
			return nil, err
		}
		if journals[i], err = queue.OpenJournal(ctx, url, false); err != nil {
			return nil, err
		}
		defer func() { _ = journals[i].Close() }() // its database is about to be dropped
	}
	lab.Checkpoint(ctx)

	var medians [2][]float64
	var jobs int64
	for round := -1; round < lab.Rounds; round++ { // the first warms up
		var times [2][]float64
		for end := time.Now().Add(lab.Sample); len(times[0]) == 0 || time.Now().Before(end); jobs++ {
			for i, j := range journals {
				s, err := doJob(ctx, j, newJob(), nil)
				if err != nil {
					return nil, err
				}
				times[i] = append(times[i], micros(s.claim))
			}
		}
		for i := range medians {
			if round >= 0 {
				medians[i] = append(medians[i], report.Median(times[i]))
			}
		}
	}
	if err := errors.Join(checkDone(ctx, journals[0], sizes[0]+jobs), checkDone(ctx, journals[1], sizes[1]+jobs)); err != nil {
		return nil, err
	}
	what := fmt.Sprintf("A claim in PostgreSQL with %s rows kept against %s", report.Count(sizes[1]), report.Count(sizes[0]))
	return []Finding{ratio(what, medians[1], medians[0], 1.1)}, nil
}

// multiply copies pgjournal's rows inside the server, under new ids and keys, until
// there are factor times as many. Appending a million would take minutes.
func multiply(ctx context.Context, conn *pgx.Conn, factor int64) error {
	changed := map[string]string{
		"seq": "nextval('eventjournal.append_order')",
		"id":  "id || suffix", "id_key": "id_key || suffix",
		"idempotency_key": "idempotency_key || suffix", "dedupe_key": "dedupe_key || suffix",
		"envelope": `convert_to(replace(replace(encode(envelope, 'escape'),
			encode(id, 'escape'), encode(id || suffix, 'escape')),
			encode(idempotency_key, 'escape'), encode(idempotency_key || suffix, 'escape')), 'UTF8')`,
	}
	rows, _ := conn.Query(ctx, `SELECT attname::text FROM pg_attribute
		WHERE attrelid = 'eventjournal.records'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`)
	columns, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for i, column := range columns {
		columns[i] = cmp.Or(changed[column], column)
	}
	_, err = conn.Exec(ctx, `INSERT INTO eventjournal.records SELECT `+strings.Join(columns, ", ")+`
		FROM (SELECT * FROM eventjournal.records ORDER BY seq) AS seed,
		LATERAL (SELECT convert_to('-' || n, 'UTF8') AS suffix FROM generate_series(1001, 999 + $1::int) AS n WHERE seed.seq IS NOT NULL OFFSET 0) AS copies`, factor)
	return err
}
