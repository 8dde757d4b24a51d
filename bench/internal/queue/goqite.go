package queue

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"maragu.dev/goqite"
)

var goqiteQueue = System{
	Label: Label{"goqite", "goqite", Peer,
		"on the same SQLite settings, with cached statements. **It does less than the job:** it cannot deduplicate, and its ack deletes the message, so it keeps nothing and starts empty."},
	Forgets: true,
	Seed:    seedGoqite,
	Count:   countSQLite(`SELECT 0, count(*) FROM goqite`),
	Open: func(ctx context.Context, cfg Config) (Queue, error) {
		db, err := openSQLite(ctx, cfg.Place, cfg.NoSync)
		if err != nil {
			return nil, err
		}
		return newLoop(goqiteCalls{db, goqite.New(goqite.NewOpts{DB: db, Name: JobType, Timeout: lease})}, cfg)
	},
}

// seedGoqite runs the schema in goqite's module, which its API does not offer.
func seedGoqite(ctx context.Context, dir string, _ Census) error {
	module, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "maragu.dev/goqite").Output()
	if err != nil {
		return fmt.Errorf("find goqite's schema with go list; run the benchmark in its own folder: %w", err)
	}
	schema, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "schema_sqlite.sql"))
	if err != nil {
		return err
	}
	return withSQLite(ctx, dir, func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, string(schema))
		return err
	})
}

type goqiteCalls struct {
	*sql.DB
	queue *goqite.Queue
}

func (q goqiteCalls) append(string) (bool, error) {
	return true, q.queue.Send(context.Background(), goqite.Message{Body: Payload})
}

func (q goqiteCalls) claim() (goqite.ID, []byte, bool, error) {
	m, err := q.queue.Receive(context.Background())
	if m == nil {
		return "", nil, false, err
	}
	return m.ID, m.Body, true, err
}

func (q goqiteCalls) ack(id goqite.ID) error { return q.queue.Delete(context.Background(), id) }
