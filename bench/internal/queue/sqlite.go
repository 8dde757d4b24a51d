package queue

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/mattn/go-sqlite3"
)

// Baseline is the name of the system that the floors are multiples of.
const Baseline = "sqlite"

var sqliteTuned = System{
	Label: Label{Baseline, "tuned SQLite", Peer,
		"mattn/go-sqlite3 without database/sql, WAL, one connection a process, prepared statements, a partial index on due jobs, claim by `UPDATE … RETURNING`; `synchronous=FULL` for fsync and `NORMAL` for NoSync. It flushes with " + sqliteFlush + "."},
	Seed: seedSQLite, Count: countSQLiteJobs,
	Open: func(_ context.Context, cfg Config) (Queue, error) {
		q, err := openSQLiteQueue(cfg)
		if err != nil {
			return nil, err
		}
		return newLoop(q, cfg)
	},
}

var sqliteGrouped = System{
	Label: Label{"sqlite-group", "SQLite, group commit", Peer, "the same, and a process's concurrent calls share one transaction."},
	Seed:  seedSQLite, Count: countSQLiteJobs,
	Open: func(_ context.Context, cfg Config) (Queue, error) {
		q, err := openSQLiteQueue(cfg)
		if err != nil {
			return nil, err
		}
		q.do = (&group[func() error]{commit: q.transact, crowded: cfg.Goroutines > 1}).do
		return newLoop(q, cfg)
	},
}

// A claimed job's due time is the end of its lease, so one index finds both the
// waiting jobs and the expired leases.
const sqliteSchema = `
CREATE TABLE jobs (
	id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, due INTEGER NOT NULL,
	token INTEGER NOT NULL DEFAULT 0, finished INTEGER, payload BLOB NOT NULL
);
CREATE INDEX jobs_due ON jobs (due) WHERE finished IS NULL`

var countSQLiteJobs = countSQLite(`SELECT count(finished), count(*) - count(finished) FROM jobs`)

func seedSQLite(ctx context.Context, dir string, want Census) error {
	return withSQLite(ctx, dir, func(db *sql.DB) error {
		if _, err := db.ExecContext(ctx, sqliteSchema+"; BEGIN"); err != nil {
			return err
		}
		for i := range want.Finished {
			if _, err := db.Exec(`INSERT INTO jobs (key, due, token, finished, payload) VALUES (?1, ?2, 1, ?2, ?3)`,
				SeedKey(i), time.Now().UnixMilli(), []byte(Payload)); err != nil {
				return err
			}
		}
		_, err := db.ExecContext(ctx, "COMMIT")
		return err
	})
}

type sqliteQueue struct {
	conn driver.Conn
	// do runs one call's statement with the connection to itself, and commits it.
	do                                                        func(func() error) error
	insert, take, finish, beginStmt, commitStmt, rollbackStmt *sqlite3.SQLiteStmt
}

type sqliteTicket struct{ id, token driver.Value }

func openSQLiteQueue(cfg Config) (*sqliteQueue, error) {
	conn, err := sqliteDriver.Open(sqliteDSN(cfg.Place, cfg.NoSync))
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	q := &sqliteQueue{conn: conn, do: func(call func() error) error {
		mu.Lock()
		defer mu.Unlock()
		return call()
	}}
	for field, query := range map[**sqlite3.SQLiteStmt]string{
		&q.insert: `INSERT INTO jobs (key, due, payload) VALUES (?, ?, ?) ON CONFLICT (key) DO NOTHING`,
		&q.take: `UPDATE jobs SET due = ?, token = token + 1
			WHERE id = (SELECT id FROM jobs WHERE finished IS NULL AND due <= ? ORDER BY due, id LIMIT 1)
			RETURNING id, token, payload`,
		&q.finish:    `UPDATE jobs SET finished = ? WHERE id = ? AND token = ? AND finished IS NULL`,
		&q.beginStmt: `BEGIN IMMEDIATE`, &q.commitStmt: `COMMIT`, &q.rollbackStmt: `ROLLBACK`,
	} {
		stmt, err := conn.Prepare(query)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		*field = stmt.(*sqlite3.SQLiteStmt)
	}
	return q, nil
}

func (q *sqliteQueue) transact(calls []func() error) error {
	if len(calls) == 1 {
		return calls[0]()
	}
	if _, err := q.beginStmt.Exec(nil); err != nil {
		return err
	}
	for _, call := range calls {
		if err := call(); err != nil {
			_, rollbackErr := q.rollbackStmt.Exec(nil)
			return errors.Join(err, rollbackErr)
		}
	}
	_, err := q.commitStmt.Exec(nil)
	return err
}

// change runs a statement, and reports whether it changed a row.
func (q *sqliteQueue) change(stmt *sqlite3.SQLiteStmt, args ...driver.Value) (changed bool, err error) {
	err = q.do(func() error {
		result, err := stmt.Exec(args)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		changed = n == 1
		return err
	})
	return changed, err
}

func (q *sqliteQueue) append(key string) (bool, error) {
	return q.change(q.insert, key, time.Now().UnixMilli(), []byte(Payload))
}

func (q *sqliteQueue) claim() (ticket sqliteTicket, payload []byte, ok bool, err error) {
	err = q.do(func() error {
		now := time.Now()
		rows, err := q.take.Query([]driver.Value{now.Add(lease).UnixMilli(), now.UnixMilli()})
		if err != nil {
			return err
		}
		// The statement commits only when it is read to its end.
		row := make([]driver.Value, 3)
		for err = rows.Next(row); err == nil; err = rows.Next(row) {
			ticket = sqliteTicket{row[0], row[1]}
			payload, ok = row[2].([]byte)
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return errors.Join(err, rows.Close())
	})
	return ticket, payload, ok, err
}

func (q *sqliteQueue) ack(t sqliteTicket) error {
	changed, err := q.change(q.finish, time.Now().UnixMilli(), t.id, t.token)
	if err == nil && !changed {
		return errStale
	}
	return err
}

func (q *sqliteQueue) Close() error {
	return errors.Join(q.insert.Close(), q.take.Close(), q.finish.Close(),
		q.beginStmt.Close(), q.commitStmt.Close(), q.rollbackStmt.Close(), q.conn.Close())
}
