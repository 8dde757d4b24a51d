package pgjournal_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/pgjournal"
	"github.com/eventjournal/eventjournal/worker"
)

// With these variables set, the test binary is a worker or a bot.
const (
	roleVariable       = "PGJOURNAL_TEST_ROLE"
	journalVariable    = "PGJOURNAL_TEST_JOURNAL"
	transcriptVariable = "PGJOURNAL_TEST_TRANSCRIPT"
)

const replicaLease = time.Second

func TestMain(m *testing.M) {
	role := map[string]func(context.Context, *events.Journal) error{"worker": runWorker, "bot": runBot}[os.Getenv(roleVariable)]
	if role == nil {
		os.Exit(m.Run())
	}
	go func() { // it does not outlive the test
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	for {
		if j, err := pgjournal.Open(context.Background(), os.Getenv(journalVariable), nil); err == nil {
			fmt.Fprintln(os.Stderr, "the replica gave up:", role(context.Background(), j))
			os.Exit(1)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func quickly(int) time.Duration { return 20 * time.Millisecond }

// runWorker notes each event in its partition's row, and emits a follow-up.
func runWorker(ctx context.Context, j *events.Journal) error {
	w, err := worker.New(j, &worker.Options{Ordered: true, Lease: replicaLease, MaxAttempts: -1, Backoff: quickly})
	if err != nil {
		return err
	}
	w.Handle("job", func(_ context.Context, job *worker.Job) error {
		time.Sleep(5 * time.Millisecond)
		job.Emit(events.Envelope{Type: "follow-up"}, &events.AppendOptions{Channel: "follow-ups"})
		job.OnAck(func(ctx context.Context, tx *events.Tx) error {
			return change(ctx, tx.Table("test", "handled"), job.Envelope.PartitionKey, func(ids []string) []string { return append(ids, job.Envelope.ID) })
		})
		return nil
	})
	return w.Run(ctx)
}

// transcript is a chat platform that writes down what it is sent.
type transcript struct{ file *os.File }

func (p transcript) Send(_ context.Context, out engine.Outbound) (engine.Ref, error) {
	_, err := fmt.Fprintln(p.file, out.ChatID, strings.Trim(string(out.Content), `"`))
	return engine.Ref{ID: out.Key, ChatID: out.ChatID}, err
}

// newBot returns a bot that answers each message twice.
func newBot(j *events.Journal, provider engine.Provider) (*engine.Engine, error) {
	b, err := durability.New(j, nil)
	if err != nil {
		return nil, err
	}
	return engine.New(b, engine.Config{
		Provider: provider, Lease: replicaLease, MaxAttempts: -1, Backoff: quickly,
		Handler: func(ctx context.Context, m *engine.Message) error {
			if _, err := m.Reply(ctx, m.Key+"/1"); err != nil {
				return err
			}
			_, err := m.Reply(ctx, m.Key+"/2")
			return err
		},
	})
}

func runBot(ctx context.Context, j *events.Journal) error {
	file, err := os.OpenFile(os.Getenv(transcriptVariable), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	bot, err := newBot(j, transcript{file})
	if err != nil {
		return err
	}
	return bot.Run(ctx)
}

// startReplica returns a function that kills the replica, which must still be running.
func startReplica(t *testing.T, role, url, transcript string) (kill func()) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	var stderr logBuffer
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, journalVariable+"="+url, transcriptVariable+"="+transcript)
	cmd.Stderr = &stderr
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		assert.Empty(t, stderr.String(), "a %s ended by itself, or raced", role)
	})
	t.Cleanup(kill)
	return kill
}
