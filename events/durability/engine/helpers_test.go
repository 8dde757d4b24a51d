package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/crashtest"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

// world is a disk and a chat platform, in fake time.
type world struct {
	*testing.T
	disk     *flakyStore
	platform *crashtest.Provider
	began    time.Time
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(&world{T: t, disk: &flakyStore{Store: memjournal.NewStore(nil)}, platform: new(crashtest.Provider), began: time.Now()})
	})
}

// pass lets time go by, and everything that falls due in it happen.
func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle passes the few milliseconds that the engine rests between looks.
func (w *world) settle() { w.pass(50 * time.Millisecond) }

func (w *world) delivered() (texts []string) {
	for _, out := range w.platform.Sent() {
		var text string
		require.NoError(w, json.Unmarshal(out.Content, &text))
		texts = append(texts, text)
	}
	return texts
}

// bot is one life of a replica.
type bot struct {
	*engine.Engine
	*crashtest.Process
	w    *world
	stop func()
}

func echo(ctx context.Context, m *engine.Message) error {
	_, err := m.Reply(ctx, m.Key)
	return err
}

func (w *world) newBot(cfg engine.Config, scope string) *bot {
	if cfg.Provider == nil {
		cfg.Provider = w.platform
	}
	if cfg.Handler == nil {
		cfg.Handler = echo
	}
	if cfg.InstanceID == "" {
		cfg.InstanceID = "bot"
	}
	p, err := crashtest.Start(w.disk, cfg.Provider, nil)
	require.NoError(w, err)
	cfg.Provider = p.Provider
	e, err := engine.New(p.Backend.Scope(scope), cfg)
	require.NoError(w, err)
	return &bot{Engine: e, Process: p, w: w}
}

func (w *world) start(cfg engine.Config) *bot { return w.newBot(cfg, "").run() }

func (b *bot) run() *bot {
	b.stop = run(b.w.T, b.Engine)
	return b
}

func run(t testing.TB, e *engine.Engine) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := e.Run(ctx); !errors.Is(err, crashtest.ErrCrashed) {
			assert.NoError(t, err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (b *bot) receive(key, chat string) {
	b.w.Helper()
	require.NoError(b.w, b.Receive(b.w.Context(), engine.Inbound{Key: key, ChatID: chat}))
}

// send sends a text under its own name as the key.
func (b *bot) send(text, chat string) engine.Delivery {
	b.w.Helper()
	ref, err := b.Send(b.w.Context(), chat, text, &engine.SendOptions{Key: text})
	require.NoError(b.w, err)
	return ref.Delivery
}

func (b *bot) enqueue(text, chat string, dueAt time.Time) {
	b.w.Helper()
	ref, err := b.Enqueue(b.w.Context(), chat, text, &engine.SendOptions{Key: text, DueAt: dueAt})
	require.NoError(b.w, err)
	require.Equal(b.w, engine.Deferred, ref.Delivery)
}

func (b *bot) stored(key string) durability.Send {
	b.w.Helper()
	send, err := b.Engine.Backend().Outbox().Get(b.w.Context(), key)
	require.NoError(b.w, err)
	return send
}

func (b *bot) record(id string) events.Record {
	b.w.Helper()
	entry, err := b.Engine.Backend().Inbox().Get(b.w.Context(), id)
	require.NoError(b.w, err)
	return entry.Record
}

type providerFunc func(context.Context, engine.Outbound) (engine.Ref, error)

func (f providerFunc) Send(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
	return f(ctx, out)
}

// list collects values from several goroutines.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

var errDiskFull = errors.New("the disk is full")

// flakyStore fails when told to.
type flakyStore struct {
	events.Store
	full, down atomic.Bool
	// unsure is how many more row writes are stored, but reported as unknown.
	unsure  atomic.Int32
	updates atomic.Int32
	// stall is how long the next row write takes to return, once it is stored.
	stall atomic.Int64
	// late is how many more row writes are reported as unknown while still on their way,
	// as to a server. Each is stored a millisecond later, unless another has come first.
	late atomic.Int32
}

type rowSpy struct {
	driver.Tx
	wrote bool
	table driver.TableID
	row   driver.Row
}

func (s *rowSpy) PutRow(t driver.TableID, r *driver.Row) error {
	s.wrote, s.table, s.row = true, t, *r
	return s.Tx.PutRow(t, r)
}

func (s *rowSpy) storeLate(tx driver.Tx) error {
	if old, err := tx.Row(s.table, s.row.ID); err != nil || old != nil && old.Version >= s.row.Version {
		return err
	}
	return tx.PutRow(s.table, &s.row)
}

func (s *flakyStore) Update(ctx context.Context, fn func(driver.Tx) error) error {
	if s.updates.Add(1); s.full.Load() || s.down.Load() {
		return errDiskFull
	}
	var spy rowSpy
	err := s.Store.Update(ctx, func(tx driver.Tx) error {
		spy.Tx = tx
		if err := fn(&spy); err != nil || !spy.wrote || s.late.Load() == 0 {
			return err
		}
		s.late.Add(-1)
		time.AfterFunc(time.Millisecond, func() { _ = s.Store.Update(context.Background(), spy.storeLate) })
		return events.ErrOutcomeUnknown
	})
	if spy.wrote {
		time.Sleep(time.Duration(s.stall.Swap(0)))
	}
	if err == nil && spy.wrote && s.unsure.Load() > 0 {
		s.unsure.Add(-1)
		return events.ErrOutcomeUnknown
	}
	return err
}

func (s *flakyStore) View(ctx context.Context, fn func(driver.Tx) error) error {
	if s.down.Load() {
		return errDiskFull
	}
	return s.Store.View(ctx, fn)
}

func needFiles(t testing.TB) {
	if runtime.GOOS == "windows" {
		t.Skip("the file journals do not run on Windows")
	}
}

// patience is how long a test in real time waits for what should take moments.
const patience = 2 * time.Minute

func waitUntilIdle(t *testing.T, e *engine.Engine) {
	t.Helper()
	require.Eventually(t, func() bool {
		status, err := e.Status(t.Context())
		return err == nil && status.Inbox.Depth+status.Outbox.Depth == 0
	}, patience, 10*time.Millisecond)
}
