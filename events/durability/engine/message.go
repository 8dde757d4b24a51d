package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/internal/guard"
	"github.com/eventjournal/eventjournal/internal/misuse"
	"github.com/eventjournal/eventjournal/worker"
)

// Message is one attempt at a message or an interaction. Its methods may be called
// from many goroutines, but sends keep their keys across attempts only if they are
// made in the same order each time.
type Message struct {
	// ID identifies it in the inbox. Its sends' keys are "<ID>:0", "<ID>:1" and so on.
	ID string
	// These are as in [Inbound]. For a Node bot's message, UserID and Media are read
	// from the payload.
	Key, ChatID, UserID string
	Kind                durability.Kind
	Payload             json.RawMessage
	Media               *Media
	// ReceivedAt is when it was recorded.
	ReceivedAt time.Time
	// Attempt counts from 1.
	Attempt int

	engine           *Engine
	id               string
	replay, failOpen bool

	mu         sync.Mutex
	effects    []effect
	next       int              // the number in the next derived key
	recording  int              // sends that are not recorded yet
	recorded   chan struct{}    // closed when recording falls to 0
	unrecorded map[string]error // by key
}

// effect is a change that commits with the ack.
type effect = func(context.Context, *events.Tx) error

// messageKey finds, in a handler's context, the message that one engine gave it.
type messageKey struct{ engine *Engine }

func (e *Engine) newMessage(entry durability.Entry) *Message {
	return &Message{
		ID: entry.ID, Key: entry.Key, ChatID: entry.ChatID, UserID: userOf(entry), Kind: entry.Kind, Payload: entry.Payload,
		Media: e.restoreMedia(entry), ReceivedAt: entry.Record.Envelope.OccurredAt, Attempt: entry.Record.Attempts,
		engine: e, id: entry.ID,
	}
}

// IsReplay reports whether the message has been leased before, so that some of its
// work may have been done.
func (m *Message) IsReplay() bool { return m.replay }

// Reply sends content to the message's chat. It is [Engine.Send], with a key derived
// from the message.
func (m *Message) Reply(ctx context.Context, content any) (Ref, error) {
	if m.engine == nil {
		return Ref{}, misuse.Errorf("the Message was not made by an engine; test a handler with package crashtest")
	}
	return m.engine.submit(ctx, &request{message: m, chatID: m.ChatID, value: content})
}

// OnAck runs fn in the transaction that makes the message done. Its changes are
// stored once if the attempt succeeds, and otherwise not at all. It is the place for
// conversation state: [events.Table.Put] rejects a row that has changed since it was
// read, which fails the attempt, and the next one reads it afresh.
//
// The rules for fn are those of [events.Journal.Update]: it may run more than once,
// and must be quick and do no I/O.
func (m *Message) OnAck(fn func(context.Context, *events.Tx) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.effects = append(m.effects, fn)
}

func apply(ctx context.Context, tx *events.Tx, effects []effect) error {
	for _, fn := range effects {
		if fn == nil {
			return misuse.Errorf("OnAck was given a nil function")
		}
		if err := fn(ctx, tx); err != nil {
			return err
		}
	}
	return nil
}

// handle is the worker's handler.
func (e *Engine) handle(ctx context.Context, job *worker.Job) error {
	entry, ok := durability.ParseEntry(job.Record)
	if !ok {
		return worker.Permanent(misuse.Errorf("the event is not an inbox entry"))
	}
	m := e.newMessage(entry)
	if m.replay = job.IsReplay(); m.replay {
		e.counters.add(&e.counters.InboundReplayed)
	}
	effects, err := m.run(ctx)
	if len(effects) > 0 {
		job.OnAck(func(ctx context.Context, tx *events.Tx) error {
			return redact(guard.Call(func() error { return apply(ctx, tx, effects) }))
		})
	}
	return err
}

// run calls the handler. The attempt fails if one of its sends was not recorded, even
// if the handler ignored that.
func (m *Message) run(ctx context.Context) ([]effect, error) {
	e := m.engine
	err := guard.Call(func() error { return e.cfg.Handler(context.WithValue(ctx, messageKey{e}, m), m) })
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.recording > 0 && ctx.Err() == nil {
		recorded := m.recorded
		m.mu.Unlock()
		select {
		case <-recorded:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	if err != nil {
		return nil, redact(err)
	}
	if m.recording > 0 {
		return nil, ctx.Err()
	}
	for key, err := range m.unrecorded {
		return nil, redact(fmt.Errorf("send %q was not recorded: %w", key, err))
	}
	return m.effects, nil
}

// beginSend returns the send's key, derived unless the caller gave one, and a function
// to call once the send is recorded or cannot be.
func (m *Message) beginSend(given string) (key string, end func(error)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recording++; m.recording == 1 {
		m.recorded = make(chan struct{})
	}
	key, n := given, m.next
	if given == "" {
		key = m.id + ":" + strconv.Itoa(n)
		m.next++
	}
	return key, func(err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if delete(m.unrecorded, key); err != nil {
			if m.unrecorded == nil {
				m.unrecorded = map[string]error{}
			}
			m.unrecorded[key] = err
			if given == "" && m.next == n+1 {
				m.next = n // a handler that tries again must get the same key
			}
		}
		if m.recording--; m.recording == 0 {
			close(m.recorded)
		}
	}
}
