package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/crashtest"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/worker"
)

func TestAMessageIsStoredInTheDocumentedFormAndHandledOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.newBot(engine.Config{}, "shop é").run()
		for range 2 {
			require.NoError(w, b.Receive(w.Context(), engine.Inbound{Key: "7", ChatID: "c", Payload: json.RawMessage(`{"n":1e400,"s":"<\ud83d"}`)}))
			w.settle()
		}
		rec := b.record("7")
		require.Equal(w, events.Done, rec.State)
		require.Equal(w, []string{"inbox:shop%20%C3%A9:7", `["shop é","c"]`, "botwa:durable"}, []string{rec.Envelope.ID, rec.Envelope.PartitionKey, rec.Channel})
		require.Equal(w, `{"id":"7","kind":"message","payload":{"n":1e400,"s":"<\ud83d"},"idempotencyKey":"7"}`, string(rec.Envelope.Payload))
		require.Equal(w, "7", b.stored("7:0").CausationID)
		require.Equal(w, []string{"7"}, w.delivered())
		m := b.Metrics()
		require.Equal(w, []int64{1, 1, 1, 0}, []int64{m.InboundJournaled, m.InboundDuplicates, m.InboundDone, m.InboundReplayed})

		b.receive("", "c")
		b.receive("", "c")
		w.settle()
		require.Len(w, w.delivered(), 3)
	})
}

func TestTwoBotsOnOneJournalEachHandleTheSameUpdate(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, scope := range []string{"shop", "support"} {
			w.newBot(engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
				_, err := m.Reply(ctx, scope)
				return err
			}}, scope).run().receive("7", "c")
		}
		w.settle()
		require.ElementsMatch(w, []string{"shop", "support"}, w.delivered())
	})
}

func TestAMessageThatCannotBeRecordedIsNotRemembered(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{})
		w.disk.full.Store(true)
		require.ErrorIs(w, b.Receive(w.Context(), engine.Inbound{Key: "7", ChatID: "c"}), errDiskFull)
		w.pass(time.Second)
		require.Empty(w, w.delivered())
		w.disk.full.Store(false)
		b.receive("7", "c")
		w.pass(10 * time.Second)
		require.Equal(w, []string{"7"}, w.delivered())
	})
}

func TestFailOpenAnswersWithoutTheJournal(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.start(engine.Config{FailOpen: true})
		require.ErrorIs(w, b.Receive(w.Context(), engine.Inbound{ChatID: "c", Payload: json.RawMessage("{")}), events.ErrInvalid)
		w.disk.down.Store(true)
		b.receive("7", "c")
		require.Equal(w, []string{"7"}, w.delivered())
		require.Equal(w, []int64{1, 1}, []int64{b.Metrics().InboundUnrecorded, b.Metrics().OutboxBypassed})
	})
}

// unsureStore reports its next write as unknown, having stored it.
type unsureStore struct {
	events.Store
	armed atomic.Bool
}

func (s *unsureStore) Update(ctx context.Context, fn func(driver.Tx) error) error {
	err := s.Store.Update(ctx, fn)
	if s.armed.Swap(false) {
		return events.ErrOutcomeUnknown
	}
	return err
}

func TestAMessageWhoseWriteGotNoAnswerIsHandledOnce(t *testing.T) {
	for _, failOpen := range []bool{true, false} {
		inWorld(t, func(w *world) {
			disk := &unsureStore{Store: w.disk.Store}
			w.disk.Store = disk
			var loaded list[string]
			b := w.newBot(engine.Config{FailOpen: failOpen, Handler: func(ctx context.Context, m *engine.Message) error {
				data, err := m.Media.Load(ctx)
				loaded.add(string(data))
				return err
			}}, "")
			disk.armed.Store(true)
			media := &engine.Media{Load: func(context.Context) ([]byte, error) { return []byte("photo"), nil }}
			require.NoError(w, b.Receive(w.Context(), engine.Inbound{ChatID: "c", Media: media}))
			b.run()
			w.pass(time.Minute)
			require.Equal(w, []string{"photo"}, loaded.all())
			require.EqualValues(w, 1, b.Metrics().InboundJournaled)
		})
	}
}

func TestAChatRunsInOrderAcrossReplicasWhileOthersGoOn(t *testing.T) {
	inWorld(t, func(w *world) {
		handler := func(ctx context.Context, m *engine.Message) error {
			if time.Sleep(time.Second); m.Key == "a1" && m.Attempt < 3 {
				return errors.New("not yet")
			}
			return echo(ctx, m)
		}
		one, two := w.start(engine.Config{Handler: handler}), w.start(engine.Config{InstanceID: "two", Handler: handler})
		one.receive("a1", "a")
		two.receive("a2", "a")
		one.receive("a3", "a")
		two.receive("b1", "b")
		w.pass(time.Minute)
		require.Equal(w, []string{"b1", "a1", "a2", "a3"}, w.delivered())
	})
}

func TestAFailingMessageDiesAfterFiveAttemptsAndCanBeReplayed(t *testing.T) {
	inWorld(t, func(w *world) {
		var dead list[durability.Entry]
		var problems list[error]
		b := w.start(engine.Config{OnDead: dead.add, OnError: problems.add, Handler: func(ctx context.Context, m *engine.Message) error {
			if m.Key == "hopeless" {
				return worker.Permanent(errors.New("no"))
			}
			if err := echo(ctx, m); err != nil || time.Since(w.began) >= time.Minute {
				return err
			}
			panic("oops")
		}})
		b.receive("hopeless", "c")
		b.receive("7", "c")
		w.pass(time.Minute)
		require.Len(w, dead.all(), 2)
		require.Equal(w, []int{1, 5}, []int{dead.all()[0].Record.Attempts, dead.all()[1].Record.Attempts})
		require.Len(w, problems.all(), 6)
		m := b.Metrics()
		require.Equal(w, []int64{2, 6, 4}, []int64{m.InboundDead, m.HandlerErrors, m.InboundReplayed})

		require.NoError(w, w.newBot(engine.Config{InstanceID: "operator"}, "").ReplayInbound(w.Context(), "7"))
		w.settle()
		require.Equal(w, events.Done, b.record("7").State)
		require.Equal(w, []string{"7"}, w.delivered())
	})
}

func TestAMessageThatKeepsKillingTheProcessDies(t *testing.T) {
	inWorld(t, func(w *world) {
		var b *bot
		lives := 0
		for ; lives < 10; lives++ {
			var this *bot
			this = w.newBot(engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
				if m.Key == "poison" {
					this.Kill()
				}
				return echo(ctx, m)
			}}, "")
			b = this
			b.receive("poison", "c")
			b.receive("next", "c")
			b.run()
			if w.pass(time.Second); len(w.delivered()) > 0 {
				break
			}
		}
		require.Equal(w, 5, lives)
		require.Equal(w, events.Dead, b.record("poison").State)
		require.Equal(w, []string{"next"}, w.delivered())
	})
}

func TestAReplayGoesOnPastASendThatDied(t *testing.T) {
	inWorld(t, func(w *world) {
		w.platform.Fail(crashtest.Status(400))
		b := w.start(engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
			ref, err := m.Reply(ctx, "refused")
			assert.Equal(w, engine.Dead, ref.Delivery)
			if assert.Equal(w, !m.IsReplay(), errors.Is(err, engine.ErrDead)); err != nil {
				return err
			}
			return echo(ctx, m)
		}})
		b.receive("7", "c")
		w.pass(time.Minute)
		require.Equal(w, []string{"7"}, w.delivered())
		require.Equal(w, 2, w.platform.Calls())
	})
}

func TestAReplayThatSendsOtherContentDiverges(t *testing.T) {
	for skip, want := range map[bool][]string{false: {"a", "b"}, true: {"a"}} {
		inWorld(t, func(w *world) {
			var b *bot
			var refs list[engine.Ref]
			b = w.start(engine.Config{SkipDiverged: skip, MaxAttempts: 3, Handler: func(ctx context.Context, m *engine.Message) error {
				ref, err := b.Send(ctx, "c", []string{"a", "b", "b"}[m.Attempt-1], nil)
				refs.add(ref)
				return errors.Join(err, errors.New("again"))
			}})
			b.receive("7", "c")
			w.pass(time.Minute)
			require.Equal(w, want, w.delivered())
			require.EqualValues(w, 2, b.Metrics().OutboxDiverged)
			if last := refs.all()[2]; skip {
				require.Equal(w, engine.Skipped, last.Delivery)
			} else {
				require.Equal(w, "7:0~"+b.stored(last.Key).Fingerprint[:12], last.Key)
			}
		})
	}
}

func TestAMessageIsNotDoneUntilItsSendsAreRecorded(t *testing.T) {
	for _, triesAgain := range []bool{false, true} {
		inWorld(t, func(w *world) {
			b := w.start(engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
				w.disk.full.Store(!m.IsReplay())
				_ = echo(ctx, m)
				if w.disk.full.Store(false); triesAgain {
					return echo(ctx, m)
				}
				return nil
			}})
			b.receive("7", "c")
			w.pass(time.Minute)
			require.Equal(w, []string{"7"}, w.delivered())
			require.Equal(w, "7:0", w.platform.Sent()[0].Key)
			require.Equal(w, events.Done, b.record("7").State)
		})
	}
}

func TestOnAckRejectsAStaleUpdate(t *testing.T) {
	inWorld(t, func(w *world) {
		var b *bot
		read := func(ctx context.Context) (row events.Row) {
			assert.NoError(w, b.Engine.Backend().Journal().View(ctx, func(ctx context.Context, tx *events.Tx) error {
				row, _ = tx.Table("app", "state").Get(ctx, "total")
				return nil
			}))
			return row
		}
		b = w.newBot(engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
			row := read(ctx)
			time.Sleep(time.Second)
			row.Value = fmt.Append(nil, row.Version+1)
			m.OnAck(func(ctx context.Context, tx *events.Tx) error {
				_, err := tx.Table("app", "state").Put(ctx, row)
				return err
			})
			return nil
		}}, "")
		b.receive("1", "a")
		b.receive("2", "b")
		b.run()
		w.pass(time.Minute)
		require.Equal(w, "2", string(read(w.Context()).Value))
		require.Equal(w, 3, b.record("1").Attempts+b.record("2").Attempts)
	})
}

// keeper saves an attachment's name, and restores it as its bytes.
type keeper struct {
	*crashtest.Provider
	saveErr, restoreErr error
}

func (k keeper) SaveMedia(_ context.Context, in engine.Inbound) (engine.MediaRef, error) {
	return engine.MediaRef{Version: 2, Data: fmt.Appendf(nil, "%q", in.Media.Filename)}, k.saveErr
}

func (k keeper) RestoreMedia(_ context.Context, ref engine.MediaRef) ([]byte, error) {
	return fmt.Appendf(nil, "v%d %s", ref.Version, ref.Data), k.restoreErr
}

func TestMediaIsRestoredOrSaysWhyNot(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		before, after engine.Config
		restart       bool
		want          string
	}{
		{want: "live"},
		{restart: true, want: "not-durable"},
		{engine.Config{Provider: keeper{}}, engine.Config{Provider: keeper{}}, true, `v2 "a.png"`},
		{engine.Config{Provider: keeper{saveErr: broken}}, engine.Config{Provider: keeper{}}, true, "not-durable"},
		{engine.Config{Provider: keeper{}}, engine.Config{Provider: keeper{}, Platform: "other"}, true, "provider-mismatch"},
		{engine.Config{Provider: keeper{}}, engine.Config{Provider: keeper{restoreErr: broken}}, true, "rehydrate-failed"},
	} {
		inWorld(t, func(w *world) {
			var got list[string]
			c.before.Handler = func(ctx context.Context, m *engine.Message) error {
				assert.Equal(w, "image image/png a.png 4", fmt.Sprint(m.Media.Kind, " ", m.Media.MIMEType, " ", m.Media.Filename, " ", m.Media.Size))
				data, err := m.Media.Load(ctx)
				if failure, ok := errors.AsType[*engine.MediaError](err); ok {
					data = []byte(failure.Reason)
				}
				got.add(string(data))
				return nil
			}
			c.after.Handler = c.before.Handler
			b := w.newBot(c.before, "")
			for range 2 {
				require.NoError(w, b.Receive(w.Context(), engine.Inbound{Key: "7", ChatID: "c", Media: &engine.Media{
					Kind: "image", MIMEType: "image/png", Filename: "a.png", Size: 4,
					Load: func(context.Context) ([]byte, error) { return []byte("live"), nil },
				}}))
			}
			if c.restart {
				b = w.newBot(c.after, "")
			}
			b.run()
			w.settle()
			require.Equal(w, []string{c.want}, got.all())
		})
	}
}

func TestNoSendOvertakesOrReplacesOneThatWasNotRecorded(t *testing.T) {
	for _, skip := range []bool{false, true} {
		inWorld(t, func(w *world) {
			var b *bot
			b = w.start(engine.Config{SkipDiverged: skip, Handler: func(ctx context.Context, m *engine.Message) error {
				w.disk.full.Store(!m.IsReplay())
				_, _ = m.Reply(ctx, "one")
				w.disk.full.Store(false)
				_, err := m.Reply(ctx, "two")
				assert.Equal(w, !m.IsReplay(), errors.Is(err, errDiskFull))
				_, err = b.Send(ctx, "elsewhere", "three", nil)
				return err
			}})
			b.receive("7", "c")
			w.pass(time.Minute)
			require.Equal(w, []string{"three", "one", "two"}, w.delivered())
			require.Equal(w, events.Done, b.record("7").State)
			require.Zero(w, b.Metrics().OutboxDiverged)
		})
	}
}

func TestASendThatCanNeverBeRecordedHoldsNoOtherBack(t *testing.T) {
	inWorld(t, func(w *world) {
		var b *bot
		b = w.start(engine.Config{Handler: func(ctx context.Context, m *engine.Message) error {
			_, err := b.Send(ctx, "c", "lost", &engine.SendOptions{Key: strings.Repeat("k", 2000)})
			assert.ErrorIs(w, err, events.ErrTooLarge)
			_, err = m.Reply(ctx, "sorry")
			return err
		}})
		b.receive("7", "c")
		w.pass(time.Minute)
		require.Equal(w, []string{"sorry"}, w.delivered())
		require.Equal(w, events.Dead, b.record("7").State)
	})
}

func TestARedeliveryThatWinsTheRaceKeepsItsMedia(t *testing.T) {
	inWorld(t, func(w *world) {
		var got list[string]
		j, err := events.New(&lateStore{Store: w.disk}, nil)
		require.NoError(w, err)
		backend, err := durability.New(j, nil)
		require.NoError(w, err)
		e, err := engine.New(backend, engine.Config{Provider: w.platform, Handler: func(ctx context.Context, m *engine.Message) error {
			data, err := m.Media.Load(ctx)
			got.add(string(data))
			return err
		}})
		require.NoError(w, err)
		for range 2 {
			go func() {
				assert.NoError(w, e.Receive(w.Context(), engine.Inbound{Key: "7", ChatID: "c", Media: &engine.Media{
					Load: func(context.Context) ([]byte, error) { return []byte("live"), nil },
				}}))
			}()
			w.settle()
		}
		w.pass(time.Second)
		run(w.T, e)
		w.settle()
		require.Equal(w, []string{"live"}, got.all())
	})
}

// lateStore starts its first write a second late.
type lateStore struct {
	events.Store
	began atomic.Bool
}

func (s *lateStore) Update(ctx context.Context, fn func(driver.Tx) error) error {
	if !s.began.Swap(true) {
		time.Sleep(time.Second)
	}
	return s.Store.Update(ctx, fn)
}

func TestFailOpenReturnsNoTokenFromOnAck(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.newBot(engine.Config{FailOpen: true, Handler: func(_ context.Context, m *engine.Message) error {
			w.disk.full.Store(false)
			m.OnAck(func(context.Context, *events.Tx) error { return errors.New("https://chat.invalid/SECRET") })
			return nil
		}}, "")
		w.disk.full.Store(true)
		require.EqualError(w, b.Receive(w.Context(), engine.Inbound{Key: "7", ChatID: "c"}), "https://chat.invalid/[redacted]")
	})
}
