package throttle

import (
	"net/url"
	"regexp"
	"strings"
)

const hidden = "[redacted]"

var (
	// A URL that starts with a quote runs to the closing one; any other, to white space.
	urlPattern = regexp.MustCompile(`"[a-zA-Z][a-zA-Z0-9+.-]*://(?:\\.|[^"])+|[a-zA-Z][a-zA-Z0-9+.-]*://[^\s"]+`)
	// Telegram's tokens, in a path or alone.
	tokenPattern = regexp.MustCompile(`bot\d+(?::|%3[aA])[\w-]+|\d{5,}(?::|%3[aA])[\w-]{30,}`)
)

// Redact returns text with each URL cut down to its scheme and host, and without
// anything that has the form of a Telegram bot's token. Go's HTTP client puts the
// whole URL in its errors, and many providers put the bot's token in the URL.
func Redact(text string) string {
	text = urlPattern.ReplaceAllStringFunc(text, func(found string) string {
		scheme, rest, _ := strings.Cut(found, "://")
		host, tail := rest, ""
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			host, tail = rest[:end], rest[end:]
		}
		if strings.Contains(tail, "@") { // what looks like the host may be part of a password
			return scheme + "://" + hidden
		}
		host = host[strings.LastIndexByte(host, '@')+1:]
		if len(tail) > 1 {
			tail = "/" + hidden
		}
		return scheme + "://" + host + tail
	})
	return tokenPattern.ReplaceAllString(text, hidden)
}

// minSecret is the length from which a part of a URL is taken for a secret.
const minSecret = 16

// withoutSecrets removes from a server's text the long parts of the URL that was
// asked for, which an error page may repeat without the scheme that Redact needs.
func withoutSecrets(text string, u *url.URL) string {
	if u == nil {
		return text
	}
	parts := strings.Split(u.Path+"/"+u.EscapedPath(), "/")
	parts = append(parts, strings.FieldsFunc(u.RawQuery, func(r rune) bool { return r == '&' || r == '=' })...)
	for _, values := range u.Query() {
		parts = append(parts, values...)
	}
	for _, part := range parts {
		if len(part) >= minSecret {
			text = strings.ReplaceAll(text, part, hidden)
		}
	}
	return text
}
