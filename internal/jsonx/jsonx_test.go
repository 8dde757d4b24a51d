package jsonx_test

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/internal/jsonx"
)

var texts = []string{
	``, ` `, `null`, `nul`, `nulll`, `true`, `False`, `0`, `-0`, `-`, `01`, `1.`, `.5`, `1.5e+3`, `1e`, `1E400`, `+1`, `1 2`,
	`""`, `"`, `"\`, `"\x"`, `"\u12"`, `"\u12g4"`, `"\ud83d\ude00"`, `"\ud83d\ud83d\ude00\ude00"`, `"\/\b\f\n\r\t\"\\"`,
	"\"a\tb\"", "\"01234567\x1f\"", "\"0123456789\x7f é\"", "\"\xff\"", "\"\xed\xa0\xbd\"", "\ufeff1", "1\x00", "\x00", "[\x00]",
	`[]`, `[`, `]`, `[,]`, `[1,]`, `[1 2]`, `[}`, `{]`, ` [ 1 , [ ] , { } , " a " ] `, "[\r\n\t1]", "[\v1]",
	`{}`, `{"a"}`, `{"a":}`, `{"a":1,}`, `{1:1}`, `{"a":1 "b":2}`, `{"a":{"b":[{}]},"\u0061":2, "A" : null}`,
}

// depthOf measures nesting with encoding/json's tokens.
func depthOf(t *testing.T, text string) (deepest int) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for depth := 0; ; {
		token, err := decoder.Token()
		require.NoError(t, err)
		switch token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		if deepest = max(deepest, depth); depth == 0 {
			return deepest
		}
	}
}

func FuzzCompactAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range texts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, depth, err := jsonx.Compact(text)
		if depth > 10_000 {
			t.Skip("encoding/json stops at that depth")
		}
		var want bytes.Buffer
		if json.Compact(&want, []byte(text)) != nil || !utf8.ValidString(text) {
			var syntax *jsonx.SyntaxError
			require.ErrorAs(t, err, &syntax)
			require.LessOrEqual(t, syntax.Offset, len(text))
			return
		}
		require.NoError(t, err)
		require.Equal(t, want.String(), got)
		require.Equal(t, depthOf(t, text), depth)
	})
}

// lossy replaces lone surrogates as encoding/json does.
func lossy(s string) string {
	var out []rune
	for s != "" {
		r, size := jsonx.DecodeRune(s)
		out, s = append(out, r), s[size:]
	}
	return string(out)
}

// walk decodes a value through Members and Elements, as encoding/json would with UseNumber.
func walk(s *jsonx.Scanner) any {
	switch s.Peek() {
	case '{':
		object := map[string]any{}
		for key := range s.Members() {
			object[lossy(key)] = walk(s)
		}
		return object
	case '[':
		array := []any{}
		for range s.Elements() {
			array = append(array, walk(s))
		}
		return array
	}
	raw := s.Value()
	if text, ok := jsonx.String(raw); ok {
		return lossy(text)
	}
	if value, ok := map[string]any{"true": true, "false": false, "null": nil}[raw]; ok {
		return value
	}
	return json.Number(raw)
}

func FuzzWalkAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range texts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 10_000 {
			t.Skip("it could be too deep for encoding/json")
		}
		s := jsonx.Scanner{Text: text}
		got := walk(&s)
		require.Equal(t, json.Valid([]byte(text)), s.End() == nil)
		if s.Err() == nil && utf8.ValidString(text) {
			var want any
			decoder := json.NewDecoder(strings.NewReader(text))
			decoder.UseNumber()
			require.NoError(t, decoder.Decode(&want))
			require.Equal(t, want, got)
		}
	})
}

func FuzzQuoteReadsBack(f *testing.F) {
	for _, text := range append(texts, "\xed\xa0\xbd\xed\xb8\x80", "\xed\xb8\x80\xed\xa0\xbd", "\xed\xa0", "\ufffd") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, s string) {
		quoted := jsonx.Quote(s)
		require.True(t, utf8.ValidString(quoted))
		var theirs string
		require.NoError(t, json.Unmarshal([]byte(quoted), &theirs))
		ours, ok := jsonx.String(quoted)
		require.True(t, ok)
		require.Equal(t, theirs, lossy(ours))
		require.Equal(t, jsonx.ValidString(s), ours == s)
	})
}

// Any sequence of UTF-16 units is a JavaScript string, and must survive.
func FuzzJavaScriptStringsSurvive(f *testing.F) {
	f.Add([]byte{0xd8, 0x3d, 0xd8, 0x3d, 0xde, 0x00, 0xde, 0x00, 0x00, 0x22, 0xff, 0xfd})
	f.Fuzz(func(t *testing.T, data []byte) {
		var want, got []uint16
		text := `"`
		for ; len(data) >= 2; data = data[2:] {
			unit := uint16(data[0])<<8 | uint16(data[1])
			want = append(want, unit)
			text += `\u` + strconv.FormatUint(1<<16|uint64(unit), 16)[1:]
		}
		s, _ := jsonx.String(text + `"`)
		require.True(t, jsonx.ValidString(s))
		for s, _ = jsonx.String(jsonx.Quote(s)); s != ""; {
			r, size := jsonx.DecodeRune(s)
			if s = s[size:]; utf16.IsSurrogate(r) {
				got = append(got, uint16(r))
			} else {
				got = utf16.AppendRune(got, r)
			}
		}
		require.Equal(t, want, got)
	})
}

// encoding/json prints numbers by JavaScript's rules too.
func FuzzNumbersAgreeWithEncodingJSON(f *testing.F) {
	for _, n := range []float64{1, -3, 1.5, 1e-6, 1e-7, 1.5e-10, 1e20, 1e21, 1e100, 1 << 53, 1<<53 + 2, 1 << 63, 999999999999999, math.MaxFloat64, 5e-324} {
		f.Add(n)
	}
	f.Fuzz(func(t *testing.T, n float64) {
		want, err := json.Marshal(n)
		if err != nil || n == 0 {
			t.Skip("not finite, or a zero, whose sign JavaScript drops")
		}
		require.Equal(t, string(want), string(jsonx.AppendFloat(nil, n)))
		back, ok := jsonx.Float(string(want))
		require.True(t, ok)
		require.True(t, n == back)
		_, whole := jsonx.Int(string(want))
		require.Equal(t, n == math.Trunc(n), whole)
	})
}

func TestQuoteWritesWhatJavaScriptDoes(t *testing.T) {
	require.Equal(t, "\"<&>/\u2028\x7f\\u0000\\u001f\\b\\n\\ud83d\"", jsonx.Quote("<&>/\u2028\x7f\x00\x1f\b\n\xed\xa0\xbd"))
	require.Equal(t, `["a","[",""]`, jsonx.StringArray("a", "[", ""))
	require.Equal(t, "0", string(jsonx.AppendFloat(nil, math.Copysign(0, -1))))
}

func TestIntReadsEverySpelling(t *testing.T) {
	for raw, want := range map[string]int64{
		"3": 3, "3.0": 3, "0.3e1": 3, "-0": 0, "9007199254740993": 9007199254740993,
		"9223372036854775808": math.MaxInt64, "1e30": math.MaxInt64, "-1e30": math.MinInt64,
	} {
		got, ok := jsonx.Int(raw)
		require.True(t, ok, raw)
		require.Equal(t, want, got, raw)
	}
	for _, raw := range []string{"", "1.5", `"3"`, "null", "1e400", "[]"} {
		_, ok := jsonx.Int(raw)
		require.False(t, ok, raw)
	}
}

func TestNestingHasNoLimit(t *testing.T) {
	const n = 100_000
	_, depth, err := jsonx.Compact(strings.Repeat(`{"a":[`, n) + strings.Repeat("]}", n))
	require.NoError(t, err)
	require.Equal(t, 2*n, depth)
}

func TestErrorsNameTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		`{"a" 1}`:    `found "1" where a colon should be at byte 5`,
		`[1,`:        `the text ends where a value should be at byte 3`,
		"\"ab\xff\"": `the text is not UTF-8 at byte 3`,
	} {
		_, _, err := jsonx.Compact(text)
		require.EqualError(t, err, want)
	}
}

func TestTimes(t *testing.T) {
	require.Equal(t, time.Unix(0, 1_500_000), jsonx.Time(1.5))
	require.Equal(t, time.Unix(0, -1_500_000), jsonx.Time(-1.5))
	require.True(t, jsonx.Time(1e300).After(time.Now()))
	require.True(t, jsonx.Time(-1e300).Before(time.Time{}))
	require.Equal(t, -2.0, jsonx.Millis(jsonx.Time(-1.5)))
	require.Equal(t, 11.0, jsonx.After(10, time.Nanosecond))

	const ms = 1_800_000_000_000
	require.Equal(t, ms+0.5, jsonx.ExactMillis(jsonx.Time(ms+0.5)))
	require.Greater(t, jsonx.ExactMillis(time.UnixMilli(ms).Add(1)), float64(ms))
	require.Less(t, jsonx.ExactMillis(time.UnixMilli(ms).Add(-1)), float64(ms))
}
