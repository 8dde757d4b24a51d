package outboxtest

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/events/durability"
)

const racers = 6

func race(run func(racer int)) {
	var wg sync.WaitGroup
	for i := range racers {
		wg.Go(func() { run(i) })
	}
	wg.Wait()
}

func concurrentPuts(f *fixture) {
	for round := range 10 {
		var winners atomic.Int32
		race(func(racer int) {
			_, added, err := f.box.Put(f.Context(), newSend(fmt.Sprint(round), fmt.Sprint(racer)), nil)
			if assert.NoError(f, err) && added {
				winners.Add(1)
			}
		})
		require.EqualValues(f, 1, winners.Load())
	}
}

func concurrentOrderedPuts(f *fixture) {
	for round := range 10 {
		chat := fmt.Sprint("chat ", round)
		race(func(racer int) {
			_, _, err := f.box.Put(f.Context(), newSend(fmt.Sprint(chat, "/", racer), chat), &durability.PutOptions{Lease: ordered()})
			assert.NoError(f, err)
		})
		require.Len(f, f.list(&durability.OutboxListOptions{ChatID: chat, State: durability.Sending}), 1)
		require.Len(f, f.list(&durability.OutboxListOptions{ChatID: chat}), racers)
	}
}

func concurrentRetries(f *fixture) {
	f.markFailed(f.putLeased("revived", "a"), durability.FailOptions{Dead: true})
	for i := range 80 {
		f.put(fmt.Sprint(i), "a", nil)
	}
	for round := range 30 {
		race(func(racer int) {
			key := fmt.Sprint(round)
			if racer == 1 {
				key = "revived"
				assert.NoError(f, f.box.Retry(f.Context(), key, nil))
			}
			_, _, err := f.box.Begin(f.Context(), key, ordered())
			assert.NoError(f, err)
		})
		sending := f.list(&durability.OutboxListOptions{State: durability.Sending})
		require.Len(f, sending, 1)
		f.markFailed(sending[0], durability.FailOptions{Dead: true})
		f.markFailed(f.claim(map[bool]string{true: fmt.Sprint(round), false: "revived"}[sending[0].Key == "revived"])[0], durability.FailOptions{Dead: true})
	}
}

func concurrentClaims(f *fixture) {
	want, got := map[string][]string{}, map[string][]string{}
	for i := range 40 {
		key, chat := fmt.Sprint(i), fmt.Sprint(i%5)
		f.put(key, chat, nil)
		want[chat] = append(want[chat], key)
	}
	var mu sync.Mutex
	drain := func(int) {
		for {
			sends, err := f.box.ClaimDue(f.Context(), 2, &durability.ClaimOptions{Lease: *ordered()})
			if !assert.NoError(f, err) || len(sends) == 0 {
				return
			}
			for _, send := range sends {
				mu.Lock()
				got[send.ChatID] = append(got[send.ChatID], send.Key)
				mu.Unlock()
				_, err := f.box.MarkSent(f.Context(), send.Lease(), nil)
				assert.NoError(f, err)
			}
		}
	}
	race(drain)
	drain(0) // a claim may pass over a send that another was changing
	require.Equal(f, want, got)
}
