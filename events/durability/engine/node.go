package engine

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf16"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/internal/jsonx"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

func nodeArray(ids events.Context, more ...string) string {
	return jsonx.StringArray(append([]string{ids.TenantID, ids.EnvironmentID, ids.BotID, ids.ConnectionID}, more...)...)
}

// NodeScope returns the scope of the Node bot with these ids.
func NodeScope(ids events.Context) string { return digest(nodeArray(ids), 16) }

// NodeID returns the [Message.ID] that the Node bot with these ids gives to an
// inbound key.
func NodeID(ids events.Context, key string) string { return digest(nodeArray(ids, key), 40) }

// NodeMessage is a message or an interaction in the shape that a Node bot stores. It
// has the fields that keys are made from; the payload may have many more.
type NodeMessage struct {
	// Kind is what the user did. The default is [durability.Message].
	Kind durability.Kind
	// ID is the platform's id of the message, or of the interaction.
	ID               string
	ChatID, SenderID string
	// Type is a message's type, such as "text", or an interaction's kind, such as "button".
	Type string
	// Body is a message's text, or an interaction's data.
	Body      string
	Timestamp time.Time
}

// nodeBody returns the members of the message in a payload of Node's shape, or none.
func nodeBody(payload json.RawMessage) map[string]string {
	outer := members(string(payload))
	if kind := durability.Kind(text(outer["kind"])); kind == durability.Message || kind == durability.Interaction {
		return members(outer[string(kind)])
	}
	return nil
}

func userOf(entry durability.Entry) string {
	if entry.UserID != "" {
		return entry.UserID
	}
	return text(nodeBody(entry.Payload)["senderId"])
}

// ParseNodeMessage reads a [Message.Payload] that a Node bot, or [NodeMessage.Inbound],
// wrote. Any other is [events.ErrInvalid].
func ParseNodeMessage(payload json.RawMessage) (NodeMessage, error) {
	body := nodeBody(payload)
	if len(body) == 0 {
		return NodeMessage{}, misuse.Errorf(`the payload is not {"kind":"message","message":{…}}, nor the like for an interaction`)
	}
	m := NodeMessage{Kind: durability.Kind(text(members(string(payload))["kind"])), ChatID: text(body["chatId"]), SenderID: text(body["senderId"])}
	if m.Kind == durability.Interaction {
		m.ID, m.Type, m.Body = text(body["interactionId"]), text(body["kind"]), text(body["data"])
	} else {
		m.ID, m.Type, m.Body = text(members(body["ref"])["id"]), text(body["type"]), text(body["body"])
	}
	if ms, ok := jsonx.Float(body["timestamp"]); ok {
		m.Timestamp = jsonx.Time(ms)
	}
	return m, nil
}

// Key returns the idempotency key that a Node bot derives for m.
func (m NodeMessage) Key() string {
	prefix, hashed := "m", utf16Units(m.Type+"\x00"+m.Body)
	if m.Kind == durability.Interaction {
		prefix, hashed = "i", utf16Units(m.Body)
	}
	hash := uint32(2166136261) // FNV-1a, which hash/fnv computes only over bytes
	for _, unit := range hashed {
		hash = (hash ^ uint32(unit)) * 16777619
	}
	return fmt.Sprintf("%s:%d:%s:%s|%d:%s", prefix, len(utf16Units(m.ChatID)), m.ChatID, m.ID, len(hashed), strconv.FormatUint(uint64(hash), 36))
}

func utf16Units(s string) (units []uint16) {
	for s != "" {
		r, size := jsonx.DecodeRune(s)
		if s = s[size:]; utf16.IsSurrogate(r) {
			units = append(units, uint16(r))
		} else {
			units = utf16.AppendRune(units, r)
		}
	}
	return units
}

// Inbound returns m for [Engine.Receive], with Node's key and in Node's shape.
func (m NodeMessage) Inbound() Inbound {
	kind, q := cmp.Or(m.Kind, durability.Message), jsonx.Quote
	b := fmt.Appendf(nil, `{"kind":%s,%[1]s:{"chatId":%s,"senderId":%s`, q(string(kind)), q(m.ChatID), q(m.SenderID))
	if kind == durability.Interaction {
		b = fmt.Appendf(b, `,"interactionId":%s,"kind":%s,"data":%s`, q(m.ID), q(m.Type), q(m.Body))
	} else {
		b = fmt.Appendf(b, `,"ref":{"id":%s,"chatId":%s},"type":%s,"body":%s`, q(m.ID), q(m.ChatID), q(m.Type), q(m.Body))
	}
	if !m.Timestamp.IsZero() {
		b = fmt.Appendf(b, `,"timestamp":%d`, m.Timestamp.UnixMilli())
	}
	return Inbound{Key: m.Key(), ChatID: m.ChatID, Kind: kind, Payload: append(b, "}}"...)}
}

// NodeBytes is bytes in a Node bot's payloads and contents: {"$b64":"<base64>"}.
type NodeBytes []byte

// MarshalJSON returns Node's form.
func (b NodeBytes) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"$b64":"%s"}`, base64.StdEncoding.EncodeToString(b)), nil
}

// UnmarshalJSON reads Node's form.
func (b *NodeBytes) UnmarshalJSON(data []byte) error {
	return untag(data, "$b64", func(s string) (err error) {
		*b, err = base64.StdEncoding.DecodeString(s)
		return err
	})
}

// NodeDate is a time in a Node bot's payloads and contents: {"$date":"<ISO 8601>"}.
type NodeDate time.Time

// MarshalJSON returns Node's form, in UTC and to the millisecond.
func (d NodeDate) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"$date":"%s"}`, time.Time(d).UTC().Format("2006-01-02T15:04:05.000Z")), nil
}

// UnmarshalJSON reads Node's form.
func (d *NodeDate) UnmarshalJSON(data []byte) error {
	return untag(data, "$date", func(s string) error {
		t, err := time.Parse(time.RFC3339, s)
		*d = NodeDate(t)
		return err
	})
}

func untag(data []byte, tag string, decode func(string) error) error {
	if string(data) == "null" {
		return nil
	}
	s, ok := jsonx.String(members(string(data))[tag])
	if !ok {
		return misuse.Errorf(`the value is not {%q:"…"}`, tag)
	}
	if err := decode(s); err != nil {
		return misuse.Errorf("the %s value: %v", tag, err)
	}
	return nil
}
