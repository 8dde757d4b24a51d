package load

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// poolSize is the most connections that a process's pool opens, for every system,
// unless the server's URL has a pool_max_conns.
const poolSize = "10"

// Connect calls fn with a connection to a database.
func Connect(ctx context.Context, address string, fn func(*pgx.Conn) error) error {
	cfg, err := pgx.ParseConfig(address)
	if err != nil {
		return err
	}
	delete(cfg.RuntimeParams, "pool_max_conns")
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return err
	}
	return errors.Join(fn(conn), conn.Close(ctx))
}

func execute(ctx context.Context, address, statement string) error {
	return Connect(ctx, address, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statement)
		return err
	})
}

// createDatabase copies a database, and returns the copy's name and URL.
func (l *Lab) createDatabase(ctx context.Context, template string) (name, address string, err error) {
	u, err := url.Parse(l.Postgres)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		return "", "", errors.New("the server's address must be a postgres:// URL")
	}
	name = "eventjournal_bench_" + strings.ToLower(rand.Text())
	query := u.Query()
	query.Del("dbname") // it would win over the path
	if !query.Has("pool_max_conns") {
		query.Set("pool_max_conns", poolSize)
	}
	u.Path, u.RawQuery = "/"+name, query.Encode()
	return name, u.String(), execute(ctx, l.Postgres, "CREATE DATABASE "+name+" TEMPLATE "+template)
}

func (l *Lab) dropDatabase(ctx context.Context, name string) error {
	return execute(context.WithoutCancel(ctx), l.Postgres, "DROP DATABASE "+name+" WITH (FORCE)")
}

// database is a seed in PostgreSQL.
type database struct{ name, url string }

// Database returns the URL of the seed with this name, which it builds if need be.
func (l *Lab) Database(ctx context.Context, seed string, build func(url string) error) (string, error) {
	if db, ok := l.databases[seed]; ok {
		return db.url, nil
	}
	start := time.Now()
	name, address, err := l.createDatabase(ctx, "template0")
	if err != nil {
		return "", err
	}
	if err = build(address); err == nil {
		err = execute(ctx, address, "VACUUM ANALYZE")
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("build the seed %s: %w", seed, err), l.dropDatabase(ctx, name))
	}
	if l.databases == nil {
		l.databases = map[string]database{}
	}
	l.databases[seed] = database{name, address}
	l.Logf("built the seed %s in %.1f s", seed, time.Since(start).Seconds())
	return address, nil
}

// withDatabaseCopy calls fn with the URL of a fresh copy of a seed.
func (l *Lab) withDatabaseCopy(ctx context.Context, seed string, build, fn func(url string) error) error {
	if _, err := l.Database(ctx, seed, build); err != nil {
		return err
	}
	name, address, err := l.createDatabase(ctx, l.databases[seed].name)
	if err != nil {
		return err
	}
	l.Checkpoint(ctx)
	return errors.Join(fn(address), l.dropDatabase(ctx, name))
}

// Checkpoint has the server write out what a seed or a copy left in its buffers.
func (l *Lab) Checkpoint(ctx context.Context) {
	if err := execute(ctx, l.Postgres, "CHECKPOINT"); err != nil {
		l.Logf("the server may write in the background of the next sample: %v", err)
	}
}

// Server returns the server's version and the settings that decide its durability.
func (l *Lab) Server(ctx context.Context) (text string, err error) {
	err = Connect(ctx, l.Postgres, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT format('PostgreSQL %s (fsync %s, synchronous_commit %s, shared_buffers %s)',
			split_part(current_setting('server_version'), ' ', 1), current_setting('fsync'),
			current_setting('synchronous_commit'), current_setting('shared_buffers'))`).Scan(&text)
	})
	return text, err
}
