// Package simulator stands in for Telegram's Bot API: getUpdates and sendMessage,
// with rate limits. It shares no code with package throttle, which it checks.
package simulator

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf16"
)

// The limits. A chat gets one message a second, and may be one message ahead, as
// Telegram allows short bursts.
const (
	PerSecond    = 30
	chatInterval = time.Second
	maxText      = 4096
	maxUpdates   = 100
)

// Message is one that the bot sent, and the simulator accepted.
type Message struct {
	ChatID int64
	Text   string
	At     time.Time
}

// Server is the API of one bot. It is an [http.Handler].
type Server struct {
	token string

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced at each change
	updates  []update      // those not yet confirmed
	lastID   int64
	sent     []Message
	chatFree map[int64]time.Time // when each chat's allowance is whole again
	blocked  map[int64]bool
	refused  int
}

type peer struct {
	ID int64 `json:"id"`
}

type message struct {
	ID   int64  `json:"message_id"`
	From *peer  `json:"from,omitempty"`
	Chat peer   `json:"chat"`
	Text string `json:"text"`
}

type update struct {
	ID      int64   `json:"update_id"`
	Message message `json:"message"`
}

// New returns a server that accepts only this token. Its update ids start from the
// time, so that a journal from an earlier run does not take them for redeliveries.
func New(token string) *Server {
	return &Server{
		token: token, changed: make(chan struct{}), lastID: time.Now().UnixMilli(),
		chatFree: map[int64]time.Time{}, blocked: map[int64]bool{},
	}
}

// Say has a user write to the bot, in the private chat that has the user's id.
func (s *Server) Say(user int64, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	s.updates = append(s.updates, update{s.lastID, message{s.lastID, &peer{user}, peer{user}, text}})
	s.signal()
}

// Block has a user block the bot, so that sends to them fail for good.
func (s *Server) Block(user int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocked[user] = true
}

// Sent waits until the bot has sent at least n messages or ctx ends, and returns
// all that it has sent.
func (s *Server) Sent(ctx context.Context, n int) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.await(ctx, func() bool { return len(s.sent) >= n })
	return slices.Clone(s.sent)
}

// Refused returns how many sends were answered with 429.
func (s *Server) Refused() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused
}

func (s *Server) signal() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// await is called with the lock, and lets go of it while it waits.
func (s *Server) await(ctx context.Context, ready func() bool) {
	for !ready() && ctx.Err() == nil {
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
}

type request struct {
	Offset  int64       `json:"offset"`
	Timeout int         `json:"timeout"`
	ChatID  json.Number `json:"chat_id"`
	Text    string      `json:"text"`
}

type answer struct {
	OK          bool           `json:"ok"`
	Result      any            `json:"result,omitempty"`
	Code        int            `json:"error_code,omitempty"`
	Description string         `json:"description,omitempty"`
	Parameters  map[string]int `json:"parameters,omitempty"`
}

func refuse(code int, why string) answer {
	return answer{Code: code, Description: http.StatusText(code) + ": " + why}
}

// ServeHTTP answers a call whose parameters are a JSON body.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req request
	var out answer
	switch err := json.NewDecoder(r.Body).Decode(&req); {
	case err != nil:
		out = refuse(http.StatusBadRequest, "the body is not a call's JSON")
	case r.URL.Path == "/bot"+s.token+"/getUpdates":
		out = s.getUpdates(r.Context(), req)
	case r.URL.Path == "/bot"+s.token+"/sendMessage":
		out = s.sendMessage(req)
	default:
		out = refuse(http.StatusUnauthorized, "unknown token or method")
	}
	w.Header().Set("Content-Type", "application/json")
	if !out.OK {
		w.WriteHeader(out.Code)
	}
	_ = json.NewEncoder(w).Encode(out) // the caller may have gone
}

// getUpdates delivers an update again and again, until an offset confirms it.
func (s *Server) getUpdates(ctx context.Context, req request) answer {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.Timeout)*time.Second)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updates = slices.DeleteFunc(s.updates, func(u update) bool { return u.ID < req.Offset })
	s.await(ctx, func() bool { return len(s.updates) > 0 })
	return answer{OK: true, Result: append([]update{}, s.updates[:min(len(s.updates), maxUpdates)]...)}
}

func (s *Server) sendMessage(req request) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	chat, err := req.ChatID.Int64()
	switch length := len(utf16.Encode([]rune(req.Text))); {
	case err != nil:
		return refuse(http.StatusBadRequest, "chat not found")
	case length == 0 || length > maxText:
		return refuse(http.StatusBadRequest, "the text is empty or too long")
	case s.blocked[chat]:
		return refuse(http.StatusForbidden, "the user has blocked the bot")
	}

	now := time.Now()
	free := s.chatFree[chat]
	if free.Before(now) {
		free = now
	}
	wait := free.Sub(now) - chatInterval
	if n := len(s.sent); n >= PerSecond {
		wait = max(wait, time.Second-now.Sub(s.sent[n-PerSecond].At))
	}
	if wait > 0 {
		s.refused++
		seconds := int(math.Ceil(wait.Seconds()))
		out := refuse(http.StatusTooManyRequests, fmt.Sprint("retry after ", seconds))
		out.Parameters = map[string]int{"retry_after": seconds}
		return out
	}
	s.chatFree[chat] = free.Add(chatInterval)
	s.sent = append(s.sent, Message{chat, req.Text, now})
	s.signal()
	return answer{OK: true, Result: message{ID: int64(len(s.sent)), Chat: peer{chat}, Text: req.Text}}
}
