package worker_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/worker"
)

// No test here is parallel: an attempt that runs alone stops every worker in the
// process.

var (
	errBoom  = errors.New("boom")
	errDisk  = errors.New("the disk is unwell")
	errRerun = errors.New("run it again")
)

// testStore is a store in memory that runs every transaction twice, as a database
// does after a conflict, and that a test can make fail.
type testStore struct {
	events.Store
	updates  atomic.Int64
	rehearse atomic.Bool // run transactions, but commit none
	fault    atomic.Pointer[func(commit func() error) error]
}

func (s *testStore) Update(ctx context.Context, fn func(driver.Tx) error) error {
	s.updates.Add(1)
	commit := func() error {
		if err := s.Store.Update(ctx, func(tx driver.Tx) error { return errors.Join(fn(tx), errRerun) }); s.rehearse.Load() {
			return err
		}
		return s.Store.Update(ctx, fn)
	}
	if fault := s.fault.Load(); fault != nil {
		return (*fault)(commit)
	}
	return commit()
}

func (s *testStore) failWith(err error) { s.intercept(func(func() error) error { return err }) }
func (s *testStore) heal()              { s.fault.Store(nil) }

func (s *testStore) intercept(fault func(commit func() error) error) { s.fault.Store(&fault) }

// rig is a journal in fake time. Workers reach it through store, and the test
// through the embedded handle, which never fails.
type rig struct {
	*events.Journal
	t      *testing.T
	store  *testStore
	faulty *events.Journal
	began  time.Time
	skew   atomic.Int64 // added to the journal's clock

	outcomes list[worker.Outcome]
	dead     list[events.Record]
	errs     list[error]
}

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, began: time.Now()}
		store := memjournal.NewStore(&memjournal.Options{Now: func() time.Time { return time.Now().Add(time.Duration(r.skew.Load())) }})
		r.store = &testStore{Store: store}
		var err error
		r.Journal, err = events.New(store, nil)
		require.NoError(t, err)
		r.faulty, err = events.New(r.store, nil)
		require.NoError(t, err)
		test(t, r)
	})
}

// worker returns a worker that reports to the rig, with h as its fallback.
func (r *rig) worker(opts worker.Options, h worker.Handler) *worker.Worker {
	r.t.Helper()
	if opts.OnOutcome == nil {
		opts.OnOutcome = r.outcomes.add
	}
	opts.OnDead, opts.OnError = r.dead.add, r.errs.add
	w, err := worker.New(r.faulty, &opts)
	require.NoError(r.t, err)
	if h != nil {
		w.HandleFallback(h)
	}
	return w
}

// start runs w until it is idle, and returns a function that stops it.
func (r *rig) start(w *worker.Worker) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- w.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	r.t.Cleanup(func() { _ = stop() })
	synctest.Wait()
	return stop
}

// drain runs a worker until nothing is left for it.
func (r *rig) drain(opts worker.Options, h worker.Handler) *worker.Worker {
	r.t.Helper()
	opts.Drain = true
	w := r.worker(opts, h)
	r.finish(w)
	return w
}

func (r *rig) finish(w *worker.Worker) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Hour)
	defer cancel()
	require.NoError(r.t, w.Run(ctx))
	require.NoError(r.t, ctx.Err(), "the worker never drained")
}

func (r *rig) add(ids ...string) {
	r.t.Helper()
	for _, id := range ids {
		r.put(events.Envelope{ID: id, Type: "job", PartitionKey: id[:1]}, nil)
	}
}

func (r *rig) put(env events.Envelope, opts *events.AppendOptions) {
	r.t.Helper()
	_, added, err := r.Append(r.t.Context(), env, opts)
	require.NoError(r.t, err)
	require.True(r.t, added)
}

// crash leaves an event leased, as a process that died would.
func (r *rig) crash(id, owner string, lease time.Duration) events.Record {
	r.t.Helper()
	rec, ok, err := r.ClaimOne(r.t.Context(), id, &events.LeaseOptions{Owner: owner, Duration: lease})
	require.NoError(r.t, err)
	require.True(r.t, ok)
	return rec
}

func (r *rig) get(id string) events.Record {
	r.t.Helper()
	rec, err := r.Get(r.t.Context(), id)
	require.NoError(r.t, err)
	return rec
}

func (r *rig) records(opts *events.ListOptions) []events.Record {
	r.t.Helper()
	return listAll(r.t, r.Journal, opts)
}

func listAll(t testing.TB, j *events.Journal, opts *events.ListOptions) (records []events.Record) {
	t.Helper()
	for rec, err := range j.List(context.Background(), opts) {
		require.NoError(t, err)
		records = append(records, rec)
	}
	return records
}

func idsOf(records []events.Record) (ids []string) {
	for _, rec := range records {
		ids = append(ids, rec.Envelope.ID)
	}
	return ids
}

func (r *rig) results() (results []worker.Result) {
	for _, o := range r.outcomes.all() {
		results = append(results, o.Result)
	}
	return results
}

func (r *rig) elapsed() time.Duration { return time.Since(r.began) }

// pass lets time go by, and everything that it wakes come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func succeed(context.Context, *worker.Job) error { return nil }

func untilCancelled(ctx context.Context, _ *worker.Job) error {
	<-ctx.Done()
	return ctx.Err()
}

// list is a slice for many goroutines.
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
