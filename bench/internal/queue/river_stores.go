package queue

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
)

var riverSQLite = System{
	Label:     Label{"river", "River on SQLite", Peer, "on the same SQLite settings; " + riverNote + " It fetches at most once a millisecond, which bounds a process with one goroutine."},
	SlowStart: true,
	Count:     countSQLite(riverCount),
	Seed: func(ctx context.Context, dir string, want Census) error {
		return withSQLite(ctx, dir, func(db *sql.DB) error { return seedRiver(ctx, riversqlite.New(db), want) })
	},
	Open: func(ctx context.Context, cfg Config) (Queue, error) {
		db, err := openSQLite(ctx, cfg.Place, cfg.NoSync)
		if err != nil {
			return nil, err
		}
		return openRiver(riversqlite.New(db), cfg, db.Close)
	},
}

var riverPostgres = System{
	Label:    Label{"river-postgres", "River", Peer, "riverpgxv5; " + riverNote},
	Postgres: true, SlowStart: true,
	Count: func(ctx context.Context, url string) (n Census, err error) {
		pool, err := pgxpool.New(ctx, url)
		if err != nil {
			return n, err
		}
		defer pool.Close()
		err = pool.QueryRow(ctx, riverCount).Scan(&n.Finished, &n.Unfinished)
		return n, err
	},
	Seed: func(ctx context.Context, url string, want Census) error {
		pool, err := pgxpool.New(ctx, url)
		if err != nil {
			return err
		}
		defer pool.Close()
		return seedRiver(ctx, riverpgxv5.New(pool), want)
	},
	Open: func(ctx context.Context, cfg Config) (Queue, error) {
		pool, err := pgxpool.New(ctx, cfg.Place)
		if err != nil {
			return nil, err
		}
		return openRiver(riverpgxv5.New(pool), cfg, func() error { pool.Close(); return nil })
	},
}
