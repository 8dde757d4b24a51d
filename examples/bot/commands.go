package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/worker"
)

func (b *bot) handle(ctx context.Context, m *engine.Message) error {
	var in message
	if err := json.Unmarshal(m.Payload, &in); err != nil {
		return worker.Permanent(err)
	}
	answer, err := b.answer(ctx, m, in)
	if err != nil {
		return err
	}
	if _, err := m.Reply(ctx, answer); !errors.Is(err, engine.ErrDead) { // a user may block the bot
		return err
	}
	return nil
}

func (b *bot) answer(ctx context.Context, m *engine.Message, in message) (string, error) {
	var word string
	if words := strings.Fields(in.Text); len(words) > 0 {
		word = words[0]
	}
	command, _, _ := strings.Cut(word, "@") // in a group it is /status@name_of_bot
	switch {
	case command == "/start":
		m.OnAck(func(ctx context.Context, tx *events.Tx) error { return b.subscribe(ctx, tx, m.ChatID) })
		return "Hello! I repeat what you say, and pass on announcements.", nil
	case command != "/status" && command != "/broadcast":
		return cmp.Or(in.Text, "I can only read text."), nil
	case !slices.Contains(b.admins, in.From.ID):
		return "Only an administrator can do that.", nil
	case command == "/status":
		return b.status(ctx)
	}
	_, text, _ := strings.Cut(in.Text, word)
	return b.broadcast(ctx, m, strings.TrimSpace(text))
}

func (b *bot) status(ctx context.Context) (string, error) {
	s, err := b.engine.Status(ctx)
	counts := b.engine.Metrics()
	return fmt.Sprintf("Version %s, up %v\nInbox: %d, oldest %v\nOutbox: %d, oldest %v\nSent %d, dead %d, ambiguous %d, rate limited %d",
		s.Version, s.Uptime.Round(time.Second),
		s.Inbox.Depth, s.Inbox.OldestAge.Round(time.Second), s.Outbox.Depth, s.Outbox.OldestAge.Round(time.Second),
		counts.OutboxSent, counts.OutboxDead, counts.OutboxAmbiguous, counts.RateLimited), err
}

// subscribers has a row for each chat that said /start. Its value is a random name,
// which stands for the chat in keys: those are logged, and a chat's id is its user's.
func (b *bot) subscribers(tx *events.Tx) events.Table {
	return tx.Table("bot", "subscribers-"+b.api.botID)
}

func (b *bot) subscribe(ctx context.Context, tx *events.Tx, chat string) error {
	row, err := b.subscribers(tx).Get(ctx, chat)
	if errors.Is(err, events.ErrNotFound) {
		row.Value = json.RawMessage(`"` + rand.Text() + `"`)
		_, err = b.subscribers(tx).Put(ctx, row)
	}
	return err
}

func (b *bot) broadcast(ctx context.Context, m *engine.Message, text string) (string, error) {
	if text == "" {
		return "Say /broadcast and then the announcement.", nil
	}
	var chats []events.Row
	if err := b.journal.View(ctx, func(ctx context.Context, tx *events.Tx) error {
		chats = nil
		for row, err := range b.subscribers(tx).List(ctx, nil) {
			if err != nil {
				return err
			}
			chats = append(chats, row)
		}
		return nil
	}); err != nil {
		return "", err
	}
	for _, chat := range chats {
		// The key names the chat, so a replay skips those that it has reached, even if
		// the list has changed.
		key := m.ID + ":to:" + strings.Trim(string(chat.Value), `"`)
		if _, err := b.engine.Enqueue(ctx, chat.ID, text, &engine.SendOptions{Key: key}); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("Announcing to %d chats.", len(chats)), nil
}
