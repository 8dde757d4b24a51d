// Package clip shortens text.
package clip

import "unicode/utf8"

// Bytes returns as much of the start of text as fits in n bytes, cut between
// characters. The result shares text's memory.
func Bytes(text string, n int) string {
	if len(text) <= n {
		return text
	}
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	return text[:n]
}
