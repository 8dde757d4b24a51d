package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/events/sharedjournal"
	"github.com/eventjournal/eventjournal/examples/bot/internal/simulator"
)

var realTime = flag.Bool("realtime", false, "also broadcast over loopback to a journal on disk, at the real rates (40 s)")

const (
	secret = "AAsimulated-secret_0123456789abcdefg"
	token  = "4200001:" + secret
	admin  = 1
)

// inProcess is a client that calls h with no network, which fake time needs.
type inProcess struct{ h http.Handler }

func (p inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	p.h.ServeHTTP(w, req)
	return w.Result(), nil
}

func direct(t *testing.T, h http.Handler) *telegram {
	api, err := newTelegram(&http.Client{Transport: inProcess{h}}, "http://127.0.0.1", token)
	require.NoError(t, err)
	return api
}

func inMemory(t *testing.T) *events.Journal {
	j, err := memjournal.New(nil)
	require.NoError(t, err)
	return j
}

// start runs a bot until stop is called or the test ends.
func start(t *testing.T, j *events.Journal, api *telegram, limits throttle.Options) (b *bot, stop func()) {
	b, err := newBot(j, api, limits, settings{admins: []int64{admin}, log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, b.run(ctx))
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return b, stop
}

func sent(t *testing.T, sim *simulator.Server, n int) []simulator.Message {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	messages := sim.Sent(ctx, n)
	require.Len(t, messages, n)
	return messages
}

func TestOnlyAnAdministratorGetsTheStatusOrBroadcasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := simulator.New(token)
		start(t, inMemory(t), direct(t, sim), throttle.Telegram())
		for i, turn := range []struct {
			from       int64
			text, want string
		}{
			{2, "hello", "^hello$"},
			{2, "", "only read text"},
			{2, "/status", "^Only an administrator"},
			{2, " /status@some_bot", "^Only an administrator"},
			{2, "/broadcast hi", "^Only an administrator"},
			{admin, "/broadcast", "^Say /broadcast"},
			{admin, "/status", `up \d+s\nInbox: 1, oldest 0s\nOutbox: 0, oldest 0s\nSent 6, dead 0`},
		} {
			sim.Say(turn.from, turn.text)
			answer := sent(t, sim, i+1)[i]
			assert.Equal(t, turn.from, answer.ChatID)
			assert.Regexp(t, turn.want, answer.Text)
			time.Sleep(time.Second)
		}
	})
}

func TestARedeliveryAfterARestartIsNotAnsweredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, j := simulator.New(token), inMemory(t)
		sim.Say(2, "one")
		var polls atomic.Int64
		_, stop := start(t, j, direct(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if filepath.Base(r.URL.Path) == "getUpdates" && polls.Add(1) > 1 { // nothing is ever confirmed
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			sim.ServeHTTP(w, r)
		})), throttle.Telegram())
		time.Sleep(time.Minute)
		stop()

		b, _ := start(t, j, direct(t, sim), throttle.Telegram())
		sim.Say(2, "two")
		time.Sleep(time.Minute)
		messages := sent(t, sim, 2)
		assert.Equal(t, []string{"one", "two"}, []string{messages[0].Text, messages[1].Text})
		assert.EqualValues(t, 1, b.engine.Metrics().InboundDuplicates)
	})
}

func TestAStatusThatIsHandledAgainIsNotAnsweredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := simulator.New(token)
		b, _ := start(t, inMemory(t), direct(t, sim), throttle.Telegram())
		sim.Say(admin, "/status")
		time.Sleep(time.Minute)
		for entry, err := range b.engine.Backend().Inbox().List(t.Context(), nil) {
			require.NoError(t, err)
			require.NoError(t, b.engine.ReplayInbound(t.Context(), entry.ID))
		}
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, b.engine.Metrics().OutboxDiverged)
		sent(t, sim, 1)
	})
}

func TestABroadcastLogsNoUsersID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const user = 7654321
		var logs bytes.Buffer
		sim := simulator.New(token)
		b, err := newBot(inMemory(t), direct(t, sim), throttle.Telegram(), settings{admins: []int64{admin}, log: slog.New(slog.NewTextHandler(&logs, nil))})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		sim.Say(user, "/start")
		time.AfterFunc(time.Second, func() { sim.Say(admin, "/broadcast hi") })
		require.NoError(t, b.run(ctx))
		sent(t, sim, 3)
		assert.Contains(t, logs.String(), ":to:")
		assert.NotContains(t, logs.String(), fmt.Sprint(user))
	})
}

func TestARevokedTokenKillsNoSend(t *testing.T) {
	_, err := direct(t, simulator.New("4200001:newer")).Send(t.Context(), engine.Outbound{ChatID: "2", Content: []byte(`"hi"`)})
	require.ErrorContains(t, err, "401")
	assert.Equal(t, throttle.Retryable, throttle.Classify(err).Class)
}

// announce broadcasts to n chats and one that has blocked the bot, checks that each
// of the n got it once, and returns the time from the first message to the last.
func announce(t *testing.T, sim *simulator.Server, b *bot, n int) time.Duration {
	require.NoError(t, b.journal.Update(t.Context(), func(ctx context.Context, tx *events.Tx) error {
		for i := range n + 1 {
			if err := b.subscribe(ctx, tx, fmt.Sprint(100+i)); err != nil {
				return err
			}
		}
		return nil
	}))
	sim.Block(100)
	sim.Say(admin, "/broadcast We open at nine.")
	messages := sent(t, sim, n+1)
	want, got := map[int64]string{admin: fmt.Sprintf("Announcing to %d chats.", n+1)}, map[int64]string{}
	for i := range n {
		want[int64(101+i)] = "We open at nine."
	}
	for _, m := range messages {
		got[m.ChatID] += m.Text
	}
	require.Equal(t, want, got)
	return messages[n].At.Sub(messages[0].At)
}

func TestABroadcastToAThousandChatsDrawsNo429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := simulator.New(token)
		b, _ := start(t, inMemory(t), direct(t, sim), throttle.Telegram())
		took := announce(t, sim, b, 1000)
		assert.Zero(t, sim.Refused())
		assert.InDelta(t, 40, took.Seconds(), 1, "25 a second, in fake time")
		time.Sleep(time.Hour)
		sent(t, sim, 1001)
		assert.EqualValues(t, 1, b.engine.Metrics().OutboxDead)
	})
}

// stallingStore holds its writes back for the first half of every third second, as a
// busy disk might, and then lets them all through.
type stallingStore struct{ events.Store }

func (s stallingStore) Update(ctx context.Context, fn func(driver.Tx) error) error {
	time.Sleep(time.Until(time.Now().Truncate(3 * time.Second).Add(500 * time.Millisecond)))
	return s.Store.Update(ctx, fn)
}

func TestAStallingDiskDrawsNo429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := simulator.New(token)
		j, err := events.New(stallingStore{memjournal.NewStore(nil)}, nil)
		require.NoError(t, err)
		b, _ := start(t, j, direct(t, sim), throttle.Telegram())
		announce(t, sim, b, 200)
		assert.Zero(t, sim.Refused())
	})
}

func TestWithoutTheLimiterABroadcastDraws429sAndStillArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := simulator.New(token)
		b, _ := start(t, inMemory(t), direct(t, sim), throttle.Options{})
		announce(t, sim, b, 300)
		assert.Positive(t, sim.Refused())
	})
}

func TestABroadcastInRealTime(t *testing.T) {
	if !*realTime {
		t.Skip("pass -realtime to run it")
	}
	sim := simulator.New(token)
	server := httptest.NewServer(sim)
	t.Cleanup(server.Close)
	api, err := newTelegram(server.Client(), server.URL, token)
	require.NoError(t, err)
	j, err := sharedjournal.Open(t.Context(), filepath.Join(t.TempDir(), "bot.json"), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, j.Close()) })

	b, _ := start(t, j, api, throttle.Telegram())
	t.Log("1,000 chats took", announce(t, sim, b, 1000), "and drew", sim.Refused(), "429s")
	assert.Zero(t, sim.Refused())
}
