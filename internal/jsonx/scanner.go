// Package jsonx reads and writes JSON text the way JavaScript does.
//
// It exists because the journal needs four things at once that no general
// decoder gives: keys and strings that keep their lone surrogates, the raw text
// and byte offset of every value, no limit on nesting, and enough speed that
// opening a file is bound by indexing rather than by parsing. It is fuzzed
// against encoding/json.
//
// A lone surrogate is held in a Go string as its three-byte generalised UTF-8
// form (WTF-8), so distinct JavaScript strings stay distinct.
package jsonx

import (
	"fmt"
	"iter"
	"math/bits"
)

// SyntaxError says where a text stops being JSON.
type SyntaxError struct {
	Offset int
	Reason string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("%s at byte %d", e.Reason, e.Offset) }

// Scanner walks a JSON text and checks its syntax, but not its UTF-8. The first
// error sticks: after it, every call returns nothing.
type Scanner struct {
	Text string
	Pos  int
	// Spaces counts the runs of white space passed so far. A value during which
	// it did not change is already compact.
	Spaces int
	// Depth is the deepest nesting that Value has met.
	Depth int

	err *SyntaxError
}

// Err returns the first syntax error, as a *SyntaxError.
func (s *Scanner) Err() error {
	if s.err == nil {
		return nil
	}
	return s.err
}

func (s *Scanner) fail(want string) {
	if s.err != nil {
		return
	}
	reason := "the text ends where " + want + " should be"
	if s.Pos < len(s.Text) {
		reason = fmt.Sprintf("found %q where %s should be", s.Text[s.Pos:s.Pos+1], want)
	}
	s.err = &SyntaxError{Offset: s.Pos, Reason: reason}
	s.Pos = len(s.Text)
}

// Peek skips white space and returns the next byte, or 0 at the end.
func (s *Scanner) Peek() byte {
	if s.Pos < len(s.Text) && s.Text[s.Pos] > ' ' {
		return s.Text[s.Pos]
	}
	return s.skipSpace()
}

func (s *Scanner) skipSpace() byte {
	start := s.Pos
	for s.Pos < len(s.Text) && IsSpace(s.Text[s.Pos]) {
		s.Pos++
	}
	if s.Pos > start {
		s.Spaces++
	}
	if s.Pos == len(s.Text) {
		return 0
	}
	return s.Text[s.Pos]
}

// IsSpace reports whether c is white space in JSON.
func IsSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// End checks that only white space is left, and returns Err.
func (s *Scanner) End() error {
	if s.Peek(); s.Pos < len(s.Text) {
		s.fail("the end")
	}
	return s.Err()
}

func (s *Scanner) take(c byte) bool {
	if s.Peek() != c {
		return false
	}
	s.Pos++
	return true
}

// Members yields the decoded keys of the object that comes next. The loop's body
// must consume each value.
func (s *Scanner) Members() iter.Seq[string] {
	return func(yield func(string) bool) {
		for more := s.open('{', '}'); more; more = s.next('}') {
			key, escaped := s.key()
			if s.err != nil {
				return
			}
			if escaped {
				key = unescape(key)
			}
			if !yield(key) {
				return
			}
		}
	}
}

// Elements yields the index of each element of the array that comes next. The
// loop's body must consume the element.
func (s *Scanner) Elements() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, more := 0, s.open('[', ']'); more && yield(i); i, more = i+1, s.next(']') {
		}
	}
}

func (s *Scanner) open(opener, closer byte) (more bool) {
	if !s.take(opener) {
		s.fail(string(opener))
		return false
	}
	return !s.take(closer)
}

func (s *Scanner) next(closer byte) (more bool) {
	c := s.Peek()
	if c != ',' && c != closer {
		s.fail("a comma or " + string(closer))
		return false
	}
	s.Pos++
	return c == ','
}

func (s *Scanner) key() (body string, escaped bool) {
	if s.Peek() != '"' {
		s.fail("a key")
		return "", false
	}
	start := s.Pos + 1
	escaped = s.skipString()
	end := s.Pos - 1
	if !s.take(':') {
		s.fail("a colon")
		return "", false
	}
	return s.Text[start:end], escaped
}

// Value consumes the next value and returns its text, or "" after an error.
func (s *Scanner) Value() string {
	first := s.Peek()
	start := s.Pos
	if first == '"' { // as most values are
		if s.skipString(); s.err != nil {
			return ""
		}
		return s.Text[start:s.Pos]
	}
	closers := make([]byte, 0, 32)
	for s.err == nil {
		switch c := s.Peek(); c {
		case '"':
			s.skipString()
		case '{', '[':
			closer := c + 2 // '}' and ']'
			s.Depth = max(s.Depth, len(closers)+1)
			if s.open(c, closer) {
				closers = append(closers, closer)
				if c == '{' {
					s.key()
				}
				continue
			}
		case 't':
			s.skipWord("true")
		case 'f':
			s.skipWord("false")
		case 'n':
			s.skipWord("null")
		default:
			s.skipNumber()
		}
		for len(closers) > 0 && !s.next(closers[len(closers)-1]) {
			closers = closers[:len(closers)-1]
		}
		if len(closers) == 0 {
			break
		}
		if closers[len(closers)-1] == '}' {
			s.key()
		}
	}
	if s.err != nil {
		return ""
	}
	return s.Text[start:s.Pos]
}

// CompactValue is Value without white space between tokens.
func (s *Scanner) CompactValue() string {
	s.Peek()
	before := s.Spaces
	value := s.Value()
	if s.Spaces != before {
		return StripSpace(value)
	}
	return value
}

func (s *Scanner) skipWord(word string) {
	for i := range len(word) {
		if !s.takeByte(word[i]) {
			s.fail(word)
			return
		}
	}
}

func (s *Scanner) takeByte(c byte) bool {
	if s.Pos < len(s.Text) && s.Text[s.Pos] == c {
		s.Pos++
		return true
	}
	return false
}

func (s *Scanner) skipNumber() {
	s.takeByte('-')
	if !s.takeByte('0') {
		s.skipDigits("a value")
	}
	if s.takeByte('.') {
		s.skipDigits("a digit")
	}
	if s.takeByte('e') || s.takeByte('E') {
		_ = s.takeByte('+') || s.takeByte('-')
		s.skipDigits("a digit")
	}
}

func (s *Scanner) skipDigits(want string) {
	text, i := s.Text, s.Pos
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	if i == s.Pos {
		s.fail(want)
		return
	}
	s.Pos = i
}

// skipString consumes the string whose opening quote is at Pos.
func (s *Scanner) skipString() (escaped bool) {
	end := indexSpecial(s.Text, s.Pos+1)
	if end < len(s.Text) && s.Text[end] == '"' {
		s.Pos = end + 1
		return false
	}
	for s.Pos = end; s.err == nil; {
		s.Pos = indexSpecial(s.Text, s.Pos)
		switch {
		case s.takeByte('"'):
			return escaped
		case s.takeByte('\\'):
			escaped = true
			s.skipEscape()
		default:
			s.fail("a closing quote")
		}
	}
	return false
}

func (s *Scanner) skipEscape() {
	if s.takeByte('u') {
		for range 4 {
			if s.Pos == len(s.Text) || hexValue(s.Text[s.Pos]) < 0 {
				s.fail("a hex digit")
				return
			}
			s.Pos++
		}
		return
	}
	if s.Pos == len(s.Text) || unescaped[s.Text[s.Pos]] == 0 {
		s.fail("an escape")
		return
	}
	s.Pos++
}

// indexSpecial returns the index of the first quote, backslash or control
// character from i on, or len(text). It looks at eight bytes at a time.
func indexSpecial(text string, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(text); i += 8 {
		t := text[i : i+8]
		w := uint64(t[0]) | uint64(t[1])<<8 | uint64(t[2])<<16 | uint64(t[3])<<24 |
			uint64(t[4])<<32 | uint64(t[5])<<40 | uint64(t[6])<<48 | uint64(t[7])<<56
		// A subtraction sets a byte's high bit if the byte was below the amount.
		if hit := ((w ^ ones*'"' - ones) | (w ^ ones*'\\' - ones) | (w - ones*' ')) &^ w & highs; hit != 0 {
			return i + bits.TrailingZeros64(hit)/8
		}
	}
	for i < len(text) && text[i] != '"' && text[i] != '\\' && text[i] >= ' ' {
		i++
	}
	return i
}

// StripSpace removes the white space between the tokens of valid JSON.
func StripSpace(text string) string {
	out := make([]byte, 0, len(text))
	for s := (Scanner{Text: text}); s.Peek() != 0; {
		start := s.Pos
		if text[start] == '"' {
			s.skipString()
		} else {
			s.Pos++
		}
		out = append(out, text[start:s.Pos]...)
	}
	return string(out)
}

// Compact checks that text is one JSON value in UTF-8, and returns it without
// white space, together with its depth of nesting.
func Compact(text string) (compact string, depth int, err error) {
	s := Scanner{Text: text}
	compact = s.CompactValue()
	if err := s.End(); err != nil {
		return "", 0, err
	}
	if at := IndexInvalidUTF8(text); at >= 0 {
		return "", 0, &SyntaxError{Offset: at, Reason: "the text is not UTF-8"}
	}
	return compact, s.Depth, nil
}
