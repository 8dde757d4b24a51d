package jsonx

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

const hexDigits = "0123456789abcdef"

var (
	unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
	escapes   = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}
)

// isPlain has the bytes that stand for themselves in a string, whatever is around them.
var isPlain = func() (plain [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		plain[c] = escapes[c] == 0
	}
	return plain
}()

// String decodes a value that a Scanner returned, if it is a string. The result
// shares raw's memory unless it had escapes.
func String(raw string) (s string, ok bool) {
	if len(raw) < 2 || raw[0] != '"' {
		return "", false
	}
	body := raw[1 : len(raw)-1]
	if strings.IndexByte(body, '\\') < 0 {
		return body, true
	}
	return unescape(body), true
}

func unescape(body string) string {
	var out strings.Builder
	out.Grow(len(body))
	for {
		plain, rest, found := strings.Cut(body, `\`)
		out.WriteString(plain)
		if !found {
			return out.String()
		}
		if rest[0] != 'u' {
			out.WriteByte(unescaped[rest[0]])
			body = rest[1:]
			continue
		}
		r := hex4(rest[1:])
		body = rest[5:]
		if strings.HasPrefix(body, `\u`) {
			if pair := utf16.DecodeRune(r, hex4(body[2:])); pair != utf8.RuneError {
				r, body = pair, body[6:]
			}
		}
		if utf16.IsSurrogate(r) {
			out.Write([]byte{0xED, 0x80 | byte(r>>6&0x3F), 0x80 | byte(r&0x3F)})
		} else {
			out.WriteRune(r)
		}
	}
}

func hex4(s string) rune {
	return hexValue(s[0])<<12 | hexValue(s[1])<<8 | hexValue(s[2])<<4 | hexValue(s[3])
}

func hexValue(c byte) rune {
	switch lower := c | 0x20; {
	case c-'0' <= 9:
		return rune(c - '0')
	case lower-'a' <= 5:
		return rune(lower-'a') + 10
	}
	return -1
}

// DecodeRune is utf8.DecodeRuneInString, but also decodes a lone surrogate.
func DecodeRune(s string) (r rune, size int) {
	if len(s) >= 3 && s[0] == 0xED && s[1]&0xE0 == 0xA0 && s[2]&0xC0 == 0x80 {
		return 0xD000 | rune(s[1]&0x3F)<<6 | rune(s[2]&0x3F), 3
	}
	return utf8.DecodeRuneInString(s)
}

// ValidString reports whether s reads back unchanged once written: it is UTF-8,
// apart from surrogates that do not form a pair.
func ValidString(s string) bool {
	if utf8.ValidString(s) {
		return true
	}
	for previous := rune(0); s != ""; {
		r, size := DecodeRune(s)
		if r == utf8.RuneError && size == 1 || utf16.DecodeRune(previous, r) != utf8.RuneError {
			return false
		}
		previous, s = r, s[size:]
	}
	return true
}

// IndexInvalidUTF8 returns the offset of the first byte that is not UTF-8, or -1.
func IndexInvalidUTF8(s string) int {
	if utf8.ValidString(s) {
		return -1
	}
	for i := 0; ; {
		r, size := utf8.DecodeRuneInString(s[i:])
		if r == utf8.RuneError && size == 1 {
			return i
		}
		i += size
	}
}

// AppendString appends s as JSON.stringify would write it. A byte that is not
// UTF-8 becomes U+FFFD; use ValidString first where that matters.
func AppendString(b []byte, s string) []byte {
	plain := 0
	for plain < len(s) && isPlain[s[plain]] {
		plain++
	}
	b, s = append(append(b, '"'), s[:plain]...), s[plain:]
	for s != "" {
		n := indexSpecial(s, 0)
		b = appendText(b, s[:n])
		if n == len(s) {
			break
		}
		if e := escapes[s[n]]; e != 0 {
			b = append(b, '\\', e)
		} else {
			b = appendUnit(b, rune(s[n]))
		}
		s = s[n+1:]
	}
	return append(b, '"')
}

func appendText(b []byte, s string) []byte {
	if utf8.ValidString(s) {
		return append(b, s...)
	}
	for s != "" {
		r, size := DecodeRune(s)
		if utf16.IsSurrogate(r) {
			b = appendUnit(b, r)
		} else {
			b = utf8.AppendRune(b, r)
		}
		s = s[size:]
	}
	return b
}

func appendUnit(b []byte, r rune) []byte {
	return append(b, '\\', 'u', hexDigits[r>>12&15], hexDigits[r>>8&15], hexDigits[r>>4&15], hexDigits[r&15])
}

// Quote returns s as a JSON string.
func Quote(s string) string { return string(AppendString(nil, s)) }

// StringArray returns the JSON text of an array of strings.
func StringArray(items ...string) string {
	b := []byte{'['}
	for _, item := range items {
		b = AppendString(Comma(b), item)
	}
	return string(append(b, ']'))
}

// Comma appends a comma, unless b is empty or has just opened an object or array.
func Comma(b []byte) []byte {
	if n := len(b); n == 0 || b[n-1] == '{' || b[n-1] == '[' {
		return b
	}
	return append(b, ',')
}

// AppendKey starts an object's next member.
func AppendKey(b []byte, key string) []byte { return append(AppendString(Comma(b), key), ':') }

// View returns b as a string without copying it. Nothing may change b while the
// string, or a part of it, is in use.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
