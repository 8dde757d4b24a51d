package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
)

// telegram is a client of the Bot API, and the engine's provider.
type telegram struct {
	client *http.Client
	botID  string // the public part of the token
	base   string // holds the token
}

var tokenForm = regexp.MustCompile(`^(\d+):[\w-]+$`)

func newTelegram(client *http.Client, api, token string) (*telegram, error) {
	parts := tokenForm.FindStringSubmatch(token)
	if parts == nil {
		return nil, errors.New("TELEGRAM_BOT_TOKEN is not a token; BotFather gives digits, a colon and a secret")
	}
	if !strings.HasPrefix(api, "https://") && !strings.HasPrefix(api, "http://") {
		return nil, errors.New("-api must start with https:// or http://")
	}
	return &telegram{client: client, botID: parts[1], base: strings.TrimSuffix(api, "/") + "/bot" + token + "/"}, nil
}

// call returns a *throttle.Error or nil, so the token is in no error's text.
func (t *telegram) call(ctx context.Context, method string, params, result any) error {
	body, err := json.Marshal(params)
	if err != nil {
		return &throttle.Error{Class: throttle.Permanent, Err: err}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, t.base+method, bytes.NewReader(body))
	if err != nil {
		return &throttle.Error{Class: throttle.Permanent, Err: err}
	}
	req.Header.Set("Content-Type", "application/json")
	if body, err = throttle.Do(t.client, req); err != nil {
		return err
	}
	answer := struct {
		OK     bool `json:"ok"`
		Result any  `json:"result"`
	}{Result: result}
	if err := json.Unmarshal(body, &answer); err != nil || !answer.OK {
		return &throttle.Error{Class: throttle.Ambiguous, Err: fmt.Errorf("%s succeeded, but its answer is not Telegram's", method)}
	}
	return nil
}

// Send delivers a send whose content is a JSON string.
func (t *telegram) Send(ctx context.Context, out engine.Outbound) (engine.Ref, error) {
	var sent struct {
		ID int64 `json:"message_id"`
	}
	err := t.call(ctx, "sendMessage", map[string]any{"chat_id": out.ChatID, "text": out.Content}, &sent)
	if failure := throttle.Classify(err); failure != nil {
		// A 429 does not say which limit was hit. Groups, whose ids are negative, have a
		// slower one of their own; for any other chat, assume the bot's.
		failure.Global = !strings.HasPrefix(out.ChatID, "-")
		if failure.Code == "401" { // the token was revoked; the send can go out with the next one
			failure.Class = throttle.Retryable
		}
		return engine.Ref{}, failure
	}
	return engine.Ref{ID: strconv.FormatInt(sent.ID, 10)}, nil
}

// update is what getUpdates returns. The message is recorded whole.
type update struct {
	ID      int64           `json:"update_id"`
	Message json.RawMessage `json:"message"`
}

// message has the parts of a Telegram message that this bot reads.
type message struct {
	From, Chat struct{ ID int64 }
	Text       string
}

const longPoll = 30 * time.Second

// updates confirms those before offset, and waits a while for later ones.
func (t *telegram) updates(ctx context.Context, offset int64) ([]update, error) {
	ctx, cancel := context.WithTimeout(ctx, longPoll+15*time.Second)
	defer cancel()
	var updates []update
	err := t.call(ctx, "getUpdates", map[string]any{
		"offset": offset, "timeout": int(longPoll.Seconds()), "allowed_updates": []string{"message"},
	}, &updates)
	return updates, err
}
