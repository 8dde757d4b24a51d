package queue

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"

	"github.com/mattn/go-sqlite3"
)

// sqliteDriver serves every peer that runs on SQLite. Fullfsync matters on macOS
// only, where it is the flush that the journal uses.
var sqliteDriver = &sqlite3.SQLiteDriver{ConnectHook: func(c *sqlite3.SQLiteConn) error {
	_, err := c.Exec(`PRAGMA temp_store = MEMORY; PRAGMA fullfsync = ON`, nil)
	return err
}}

func init() { sql.Register("tuned-sqlite", sqliteDriver) }

func sqliteDSN(dir string, noSync bool) string {
	synchronous := "FULL"
	if noSync {
		synchronous = "NORMAL"
	}
	return filepath.Join(dir, "queue.db") + "?_journal_mode=WAL&_synchronous=" + synchronous +
		"&_busy_timeout=60000&_txlock=immediate&_cache_size=-65536&_stmt_cache_size=64&_mutex=no"
}

// openSQLite opens a pool of one connection.
func openSQLite(ctx context.Context, dir string, noSync bool) (*sql.DB, error) {
	db, err := sql.Open("tuned-sqlite", sqliteDSN(dir, noSync))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if err := db.PingContext(ctx); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func withSQLite(ctx context.Context, dir string, fn func(*sql.DB) error) error {
	db, err := openSQLite(ctx, dir, true)
	if err != nil {
		return err
	}
	return errors.Join(fn(db), db.Close())
}

// countSQLite counts with a query for the finished and the unfinished jobs.
func countSQLite(query string) func(context.Context, string) (Census, error) {
	return func(ctx context.Context, dir string) (n Census, err error) {
		err = withSQLite(ctx, dir, func(db *sql.DB) error {
			return db.QueryRowContext(ctx, query).Scan(&n.Finished, &n.Unfinished)
		})
		return n, err
	}
}

// SQLiteVersion returns the version of the SQLite that the peers run on.
func SQLiteVersion() string {
	version, _, _ := sqlite3.Version()
	return version
}
