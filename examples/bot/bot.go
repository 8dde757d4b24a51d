package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/engine"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
)

type bot struct {
	journal *events.Journal
	engine  *engine.Engine
	api     *telegram
	admins  []int64
	log     *slog.Logger
}

func newBot(journal *events.Journal, api *telegram, limits throttle.Options, s settings) (*bot, error) {
	backend, err := durability.New(journal, nil)
	if err != nil {
		return nil, err
	}
	b := &bot{journal: journal, api: api, admins: s.admins, log: s.log}
	b.engine, err = engine.New(backend.Scope("telegram-"+api.botID), engine.Config{
		// Telegram lets one process poll, so one name will do. With it, a restart takes
		// its predecessor's work back at once.
		InstanceID: "poller",
		Platform:   "telegram",
		Provider:   api,
		Handler:    b.handle,
		Throttle:   limits,
		Logger:     s.log,
		// /status reads differently each time, which must not make a replay answer again.
		SkipDiverged: true,
	})
	return b, err
}

// run polls and answers until ctx ends, or either cannot go on.
func (b *bot) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	polled := make(chan error, 1)
	go func() {
		polled <- b.poll(ctx)
		stop()
	}()
	err := b.engine.Run(ctx)
	stop()
	return errors.Join(err, <-polled)
}

// poll moves the offset past an update only once it is on disk. After a crash,
// Telegram delivers the unconfirmed ones again, and Receive knows them by their keys.
func (b *bot) poll(ctx context.Context) error {
	var offset int64
	for ctx.Err() == nil {
		updates, err := b.api.updates(ctx, offset)
		if err == nil {
			offset = 0 // it has been confirmed, and after a quiet week ids can start lower
		}
		for i := 0; i < len(updates) && err == nil; i++ {
			if err = b.receive(ctx, updates[i]); err == nil {
				offset = updates[i].ID + 1
			}
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		failure := throttle.Classify(err)
		if failure.Class == throttle.Permanent {
			return fmt.Errorf("polling was refused; check the token, and that the bot has no webhook or other poller: %w", failure)
		}
		b.log.Warn("polling failed", "error", failure)
		select {
		case <-time.After(max(failure.RetryAfter, time.Second)):
		case <-ctx.Done():
		}
	}
	return nil
}

func (b *bot) receive(ctx context.Context, u update) error {
	var m message
	if json.Unmarshal(u.Message, &m) != nil || m.Chat.ID == 0 {
		b.log.Warn("skipped an update that is not a message", "update", u.ID)
		return nil
	}
	return b.engine.Receive(ctx, engine.Inbound{
		Key:     strconv.FormatInt(u.ID, 10),
		ChatID:  strconv.FormatInt(m.Chat.ID, 10),
		UserID:  strconv.FormatInt(m.From.ID, 10),
		Payload: u.Message,
	})
}
