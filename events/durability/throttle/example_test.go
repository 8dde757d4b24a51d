package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/eventjournal/eventjournal/events/durability/throttle"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func ExampleLimiter() {
	ctx := context.Background()
	journal, err := memjournal.New(nil)
	if err != nil {
		log.Fatal(err)
	}

	limits := throttle.Telegram()
	limits.Shared = true // replicas on this journal share the 25 a second
	limiter, err := throttle.New(journal, &limits)
	if err != nil {
		log.Fatal(err)
	}
	for _, chat := range []string{"alice", "bob"} {
		if err := limiter.Wait(ctx, chat); err != nil {
			log.Fatal(err)
		}
		fmt.Println("send to", chat)
	}
	// Output:
	// send to alice
	// send to bob
}

func ExampleLimiter_Pause() {
	ctx := context.Background()
	journal, _ := memjournal.New(nil)
	one, _ := throttle.New(journal, nil)
	another, _ := throttle.New(journal, nil)

	if err := one.Pause(ctx, "alice", time.Hour); err != nil {
		log.Fatal(err)
	}
	for _, chat := range []string{"alice", "bob"} {
		wait, err := another.Take(ctx, chat)
		fmt.Println(chat, wait.Round(time.Hour), err)
	}
	// Output:
	// alice 1h0m0s <nil>
	// bob 0s <nil>
}

func ExampleDo() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"ok":false,"description":"slow down","parameters":{"retry_after":90.5}}`)
	}))
	defer server.Close()
	req, _ := http.NewRequest(http.MethodPost, server.URL, nil)

	body, err := throttle.Do(http.DefaultClient, req)
	if failure := throttle.Classify(err); failure != nil {
		fmt.Println(failure.Class, failure.Code, failure.RetryAfter)
		return
	}
	fmt.Printf("%s\n", body)
	// Output: rate limited 429 1m30.5s
}

func ExampleRedact() {
	fmt.Println(throttle.Redact(`Post "https://api.telegram.org/bot123:secret/sendMessage": EOF`))
	// Output: Post "https://api.telegram.org/[redacted]": EOF
}

func ExampleBreaker() {
	ctx := context.Background()
	askModel := func(context.Context) error { return errors.New("the model is down") }

	breaker, err := throttle.NewBreaker(&throttle.BreakerOptions{Failures: 2, Cooldown: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	apologise := func(context.Context, error) error {
		fmt.Println("Sorry, I can't answer right now.")
		return nil
	}
	for range 3 {
		if err := breaker.Do(ctx, askModel, apologise); err != nil {
			fmt.Println("failed:", err)
		}
	}
	// Output:
	// failed: the model is down
	// failed: the model is down
	// Sorry, I can't answer right now.
}
