package deadletter_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/worker/deadletter"
)

var errDisk = errors.New("the disk is unwell")

type handler = func(context.Context, deadletter.Entry) error

// rig is a journal in fake time, and its store, which runs every transaction twice as
// a database may, and fails on demand.
type rig struct {
	events.Store
	t       *testing.T
	journal *events.Journal
	skew    atomic.Int64
	fault   atomic.Pointer[func(commit func() error) error]
}

func (r *rig) Update(ctx context.Context, fn func(driver.Tx) error) error {
	commit := func() error {
		_ = r.Store.Update(ctx, func(tx driver.Tx) error { return errors.Join(fn(tx), errDisk) })
		return r.Store.Update(ctx, fn)
	}
	if fault := r.fault.Load(); fault != nil {
		return (*fault)(commit)
	}
	return commit()
}

func (r *rig) intercept(fault func(commit func() error) error) { r.fault.Store(&fault) }
func (r *rig) heal()                                           { r.fault.Store(nil) }

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.Store = memjournal.NewStore(&memjournal.Options{Now: func() time.Time { return time.Now().Add(time.Duration(r.skew.Load())) }})
		var err error
		r.journal, err = events.New(r, nil)
		require.NoError(t, err)
		test(t, r)
	})
}

func (r *rig) queue(opts *deadletter.Options, update handler) *deadletter.Queue {
	return newQueue(r.t, r.journal, opts, update)
}

func newQueue(t *testing.T, j *events.Journal, opts *deadletter.Options, update handler) *deadletter.Queue {
	t.Helper()
	q, err := deadletter.New(j, opts)
	require.NoError(t, err)
	if update != nil {
		q.Handle("update", update)
	}
	return q
}

// write is an update of the resource that the id's first letter names.
func write(id string) deadletter.Write {
	return deadletter.Write{ID: id, Entity: "doc", ResourceID: id[:1], Operation: "update"}
}

func enqueue(t *testing.T, q *deadletter.Queue, ids ...string) {
	t.Helper()
	for _, id := range ids {
		_, err := q.Enqueue(t.Context(), write(id))
		require.NoError(t, err)
	}
}

func replay(t *testing.T, q *deadletter.Queue) deadletter.Report {
	t.Helper()
	report, err := q.Replay(t.Context())
	require.NoError(t, err)
	return report
}

func get(t *testing.T, q *deadletter.Queue, id string) deadletter.Entry {
	t.Helper()
	e, err := q.Get(t.Context(), id)
	require.NoError(t, err)
	return e
}

func listed(t *testing.T, q *deadletter.Queue, opts *deadletter.ListOptions) (ids []string) {
	t.Helper()
	for e, err := range q.List(t.Context(), opts) {
		require.NoError(t, err)
		ids = append(ids, e.ID)
	}
	return ids
}

func ids(ids ...string) []string { return ids }

func succeed(context.Context, deadletter.Entry) error { return nil }
func refuse(context.Context, deadletter.Entry) error  { return errLocked }

func untilCancelled(ctx context.Context, _ deadletter.Entry) error {
	<-ctx.Done()
	return context.Cause(ctx)
}
