package engine_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/crashtest"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
	"github.com/eventjournal/eventjournal/worker"
)

func openShared(t testing.TB, path string) *durability.Backend {
	needFiles(t)
	j, err := sharedjournal.Open(t.Context(), path, &sharedjournal.Options{NoSync: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, j.Close()) })
	b, err := durability.New(j, nil)
	require.NoError(t, err)
	return b
}

func openInMemory(t testing.TB, opts *durability.Options) *durability.Backend {
	j, err := memjournal.New(nil)
	require.NoError(t, err)
	b, err := durability.New(j, opts)
	require.NoError(t, err)
	return b
}

func TestABadConfigNamesItsField(t *testing.T) {
	for field, change := range map[string]func(*engine.Config){
		"Provider":        func(c *engine.Config) { c.Provider = nil },
		"Handler":         func(c *engine.Config) { c.Handler = nil },
		"Lease":           func(c *engine.Config) { c.Lease = 19 * time.Millisecond },
		"NodeIDs":         func(c *engine.Config) { c.NodeIDs.BotID = "only one" },
		"InstanceID":      func(c *engine.Config) { c.InstanceID = "\xff" },
		"Concurrency":     func(c *engine.Config) { c.Concurrency = -1 },
		"SendConcurrency": func(c *engine.Config) { c.SendConcurrency = -1 },
		"SendTimeout":     func(c *engine.Config) { c.SendTimeout = -1 },
		"MaxContentBytes": func(c *engine.Config) { c.MaxContentBytes = -1 },
		"Throttle":        func(c *engine.Config) { c.Throttle.Global.PerSecond = -1 },
	} {
		cfg := engine.Config{Provider: new(crashtest.Provider), Handler: echo}
		change(&cfg)
		_, err := engine.New(openInMemory(t, nil), cfg)
		require.ErrorIs(t, err, events.ErrInvalid)
		require.ErrorContains(t, err, "Config."+field)
	}
}

func TestTheDefaultInstanceIDIsStableOnlyWhereThatIsSafe(t *testing.T) {
	id := func(b *durability.Backend) string {
		e, err := engine.New(b, engine.Config{Provider: new(crashtest.Provider), Handler: echo})
		require.NoError(t, err)
		status, err := e.Status(t.Context())
		require.NoError(t, err)
		return status.InstanceID
	}
	host, err := os.Hostname()
	require.NoError(t, err)
	require.Equal(t, host+"/shop/line", id(openInMemory(t, &durability.Options{Context: events.Context{BotID: "shop", ConnectionID: "line"}})))
	shared := openShared(t, filepath.Join(t.TempDir(), "events.json"))
	require.Contains(t, id(shared), host+"/botwa/botwa/")
	require.NotEqual(t, id(shared), id(shared))
}

func TestAnIdleEngineWritesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{})
		b.receive("7", "c")
		b.enqueue("later", "c", w.began.Add(time.Hour))
		w.settle()
		writes, updates := len(b.Writes()), w.disk.updates.Load()
		w.pass(59 * time.Second)
		require.Equal(w, updates, w.disk.updates.Load())
		w.pass(5 * time.Minute)
		require.Len(w, b.Writes(), writes)
	})
}

func TestOldWorkIsPurgedButNotTheSendsOfADeadMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		cfg := engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
			if err := echo(ctx, m); err != nil || m.Key == "done" {
				return err
			}
			return worker.Permanent(errors.New("no"))
		}}
		b := w.start(cfg)
		b.receive("done", "c")
		b.receive("dead", "c")
		for i := range 300 {
			b.send(fmt.Sprint(i), "d")
		}
		w.settle()
		count := func(after time.Duration) (entries, sends int) {
			b.stop()
			w.pass(after)
			b = w.start(cfg)
			w.settle()
			for _, err := range b.Engine.Backend().Inbox().List(w.Context(), nil) {
				require.NoError(w, err)
				entries++
			}
			for _, err := range b.Engine.Backend().Outbox().List(w.Context(), nil) {
				require.NoError(w, err)
				sends++
			}
			return entries, sends
		}
		require.Equal(w, "2 302", fmt.Sprint(count(7*24*time.Hour-time.Minute)))
		require.Equal(w, "1 1", fmt.Sprint(count(time.Minute)))
		require.Equal(w, durability.Sent, b.stored("dead:0").State)
	})
}

func TestStoppingLetsWorkFinishAndReleasesTheRest(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{Provider: w.slowProvider(2 * time.Second), Handler: func(ctx context.Context, m *engine.Message) error {
			switch m.Key {
			case "stuck":
				<-ctx.Done()
				return ctx.Err()
			case "late":
				time.Sleep(4 * time.Second)
			}
			return errors.Join(echo(ctx, m), ctx.Err())
		}})
		for _, key := range []string{"quick", "stuck", "late"} {
			b.receive(key, key)
		}
		w.settle()
		require.ErrorIs(w, b.Run(w.Context()), events.ErrInvalid)
		b.stop()
		require.Less(w, time.Since(w.began), 6*time.Second)
		require.Equal(w, events.Done, b.record("quick").State)
		require.Equal(w, events.Pending, b.record("stuck").State)
		require.Zero(w, b.record("stuck").Attempts)
		require.Equal(w, durability.Unknown, b.stored("late:0").State)

		b.run().receive("again", "c")
		w.pass(3 * time.Second)
		require.Equal(w, []string{"quick", "again"}, w.delivered())
	})
}

func TestStoppingDoesNotWaitForARetry(t *testing.T) {
	inWorld(t, func(w *world) {
		w.platform.Fail(crashtest.RateLimit(10 * time.Second))
		b := w.start(engine.Config{})
		b.receive("7", "c")
		w.settle()
		b.stop()
		require.Less(w, time.Since(w.began), time.Second)
		require.Equal(w, events.Done, b.record("7").State)
		require.Equal(w, durability.Failed, b.stored("7:0").State)
	})
}

func TestStatusAndAppCounters(t *testing.T) {
	inWorld(t, func(w *world) {
		w.platform.Fail(crashtest.RateLimit(time.Hour))
		b := w.start(engine.Config{Version: "1.2", Handler: func(context.Context, *engine.Message) error { return worker.Snooze(time.Hour) }})
		b.receive("1", "c")
		w.pass(time.Second)
		b.receive("2", "c")
		b.send("held", "c")
		b.enqueue("later", "c", w.began.Add(time.Hour))
		w.pass(2 * time.Second)
		status, err := b.Status(w.Context())
		require.NoError(w, err)
		require.Equal(w, engine.Status{
			Version: "1.2", InstanceID: "bot", Uptime: 3 * time.Second, Scheduled: 1,
			Inbox: engine.Queue{Depth: 2, OldestAge: 3 * time.Second}, Outbox: engine.Queue{Depth: 1, OldestAge: 2 * time.Second},
		}, status)

		b.Count("ai_tokens", 40)
		snapshot := b.Metrics()
		b.Count("ai_tokens", 2)
		require.Equal(w, []int64{40, 42}, []int64{snapshot.App["ai_tokens"], b.Metrics().App["ai_tokens"]})
	})
}

func TestTheTokenAndTheMessageReachNoFileOrLog(t *testing.T) {
	const token = "123456:SECRET-token_0123456789abcdefghijk"
	leak := &url.Error{Op: "Post", URL: "https://chat.invalid/bot" + token + "/sendMessage", Err: errors.New("broken")}
	dir := t.TempDir()
	var logs bytes.Buffer
	var output list[string]
	platform := new(crashtest.Provider)
	platform.Fail(crashtest.Fault{Err: leak}, crashtest.Fault{Err: &throttle.Error{Class: throttle.Permanent, Err: leak}})
	e, err := engine.New(openShared(t, filepath.Join(dir, "events.json")), engine.Config{
		Provider: platform, Platform: "telegram", MaxAttempts: 4, Backoff: func(int) time.Duration { return time.Millisecond },
		Logger: slog.New(slog.NewJSONHandler(&logs, nil)), LogKey: []byte("key"), OnError: func(err error) { output.add(err.Error()) },
		Handler: func(ctx context.Context, m *engine.Message) error {
			switch m.Attempt {
			case 1:
				_, _ = m.Reply(ctx, "private reply")
				_, err := m.Reply(ctx, "private reply")
				output.add(fmt.Sprintf("%+v", err))
				return err
			case 2:
				panic(leak)
			case 3:
				m.OnAck(func(context.Context, *events.Tx) error { return leak })
				return nil
			}
			return fmt.Errorf("%s: %w", m.Payload, leak)
		},
	})
	require.NoError(t, err)
	stop := run(t, e)
	require.NoError(t, e.Receive(t.Context(), engine.Inbound{Key: "7", ChatID: "private chat", UserID: "private user", Payload: json.RawMessage(`"private text"`)}))
	waitUntilIdle(t, e)
	stop()

	files, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	var stored []byte
	for _, file := range files {
		data, _ := os.ReadFile(file) // a folder has nothing to read
		stored = append(stored, data...)
	}
	require.Contains(t, string(stored), "https://chat.invalid/[redacted]")
	require.Len(t, output.all(), 5)
	require.NotContains(t, fmt.Sprint(string(stored), output.all(), logs.String()), "SECRET")
	require.NotContains(t, logs.String(), "private")
	require.Regexp(t, `"platform":"telegram","event_id":"inbox::7","handler":"[^"]+TestTheToken[^"]+","kind":"message","attempt":4,"result":"dead","latency":\d+,"user":"[0-9a-f]{16}"`, logs.String())
}

// BenchmarkReply handles a message with one reply, beside many sends that are kept.
func BenchmarkReply(b *testing.B) {
	for _, kept := range []int{1_000, 100_000} {
		b.Run(fmt.Sprint(kept, " kept"), func(b *testing.B) {
			replied := make(chan error)
			e, err := engine.New(openShared(b, filepath.Join(b.TempDir(), "events.json")), engine.Config{
				Provider: providerFunc(func(context.Context, engine.Outbound) (engine.Ref, error) { return engine.Ref{ID: "1"}, nil }),
				Handler: func(ctx context.Context, m *engine.Message) error {
					replied <- echo(ctx, m)
					return nil
				},
			})
			require.NoError(b, err)
			for range kept {
				_, err := e.Send(b.Context(), "c", "kept", nil)
				require.NoError(b, err)
			}
			require.NoError(b, e.Backend().Journal().Compact(b.Context()))
			defer run(b, e)()
			for b.Loop() {
				require.NoError(b, e.Receive(b.Context(), engine.Inbound{ChatID: "c"}))
				require.NoError(b, <-replied)
			}
		})
	}
}

type readOnlyStore struct{ events.Store }

func (readOnlyStore) Update(context.Context, func(driver.Tx) error) error { return events.ErrReadOnly }

func TestAReadOnlyJournalEndsRun(t *testing.T) {
	inWorld(t, func(w *world) {
		journal, err := events.New(readOnlyStore{w.disk}, nil)
		require.NoError(w, err)
		backend, err := durability.New(journal, nil)
		require.NoError(w, err)
		e, err := engine.New(backend, engine.Config{Provider: w.platform, Handler: echo})
		require.NoError(w, err)
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(w, e.Run(ctx), events.ErrReadOnly)
	})
}
