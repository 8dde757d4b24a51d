package engine_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/engine"
)

func (w *world) slowProvider(d time.Duration) engine.Provider {
	return providerFunc(func(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
		select {
		case <-time.After(d):
			return w.platform.Send(ctx, out)
		case <-ctx.Done():
			return engine.Ref{}, ctx.Err()
		}
	})
}

func TestACallerThatGivesUpDoesNotCutTheCallShort(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{Provider: w.slowProvider(10 * time.Second)})
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		ref, err := b.Send(ctx, "c", "hi", nil)
		require.NoError(w, err)
		require.Equal(w, engine.Deferred, ref.Delivery)
		require.Equal(w, time.Second, time.Since(w.began))
		w.pass(10 * time.Second)
		require.Equal(w, durability.Sent, b.stored(ref.Key).State)
	})
}

func TestNobodyTakesBackASendThatIsBeingMade(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.newBot(engine.Config{Lease: time.Second, Provider: w.slowProvider(20 * time.Second)}, "")
		var ref engine.Ref
		done := make(chan error)
		go func() {
			var err error
			ref, err = b.Send(w.Context(), "c", "hi", nil)
			done <- err
		}()
		w.settle()
		b.run()
		w.start(engine.Config{InstanceID: "other"})
		require.NoError(w, <-done)
		require.Equal(w, durability.Sent, b.stored(ref.Key).State)
		require.EqualValues(w, 1, b.stored(ref.Key).FencingToken)
	})
}

func TestASupersededCompletionIsRejectedAndCounted(t *testing.T) {
	inWorld(t, func(w *world) {
		var b *bot
		b = w.newBot(engine.Config{Provider: providerFunc(func(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
			_, _, err := b.Engine.Backend().Outbox().Take(ctx, b.stored("hi"), &events.LeaseOptions{Owner: "usurper"})
			assert.NoError(w, err)
			return w.platform.Send(ctx, out)
		})}, "")
		b.send("hi", "c")
		require.Equal(w, "usurper", b.stored("hi").Owner)
		require.EqualValues(w, 1, b.Metrics().StaleLeases)
	})
}

func TestAnOutcomeIsRecordedOnceTheDiskIsBack(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{Provider: providerFunc(func(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
			w.disk.full.Store(true)
			return w.platform.Send(ctx, out)
		})})
		require.Equal(w, engine.Sent, b.send("hi", "c"))
		_, err := b.Send(w.Context(), "d", "unrecorded", nil)
		require.ErrorIs(w, err, errDiskFull)
		w.pass(2 * time.Minute)
		w.disk.full.Store(false)
		w.pass(10 * time.Second)
		require.Equal(w, durability.Sent, b.stored("hi").State)
		require.Equal(w, []string{"hi"}, w.delivered())
	})
}

func TestWritesOfUnknownOutcomeLoseNoSend(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{})
		for _, unsure := range []int32{1, 0} {
			w.disk.unsure.Store(unsure)
			require.Equal(w, engine.Sent, b.send(fmt.Sprint("put ", unsure), "c"))
		}
		b.enqueue("begin", "c", time.Now().Add(time.Second))
		w.disk.unsure.Store(1)
		w.pass(2 * time.Second)
		require.Equal(w, []string{"put 1", "put 0", "begin"}, w.delivered())

		b = w.newBot(engine.Config{InstanceID: "b", Provider: providerFunc(func(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
			w.disk.unsure.Store(1)
			return w.platform.Send(ctx, out)
		})}, "")
		require.Equal(w, engine.Sent, b.send("markSent", "c"))
		w.pass(time.Second)
		require.Equal(w, []int64{1, 0}, []int64{b.Metrics().OutboxSent, b.Metrics().StaleLeases})
	})
}

func TestAReplicaThatStalledPastItsLeaseDoesNotCallTheProvider(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start(engine.Config{InstanceID: "other", ResendAmbiguous: true})
		stalled := w.newBot(engine.Config{}, "")
		w.disk.stall.Store(int64(2 * time.Minute))
		require.Equal(w, engine.Sent, stalled.send("hi", "c"))
		require.Equal(w, []string{"hi"}, w.delivered())
		require.EqualValues(w, 1, stalled.Metrics().StaleLeases)
	})
}
