package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	neturl "net/url"
	"strings"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/pgjournal"
)

func isPostgres(name string) bool {
	scheme, _, ok := strings.Cut(strings.ToLower(name), "://")
	return ok && (scheme == "postgres" || scheme == "postgresql")
}

// fileOnly refuses a URL for a command that means nothing on PostgreSQL. Instead
// says what to do there.
func fileOnly(command, name, instead string) error {
	if !isPostgres(name) {
		return nil
	}
	return usagef("%s is for journals in files, and %s is on PostgreSQL; %s", command, displayName(name), instead)
}

func (a *app) openPostgres(ctx context.Context, url string, mode access) (*events.Journal, error) {
	name := displayName(url)
	scheme, rest, _ := strings.Cut(url, "://")
	url = strings.ToLower(scheme) + "://" + rest
	if !wellFormed(url) {
		return nil, usagef("%s is not a valid URL; percent-encode any of : / ? # @ %% and spaces in its password, or put the password in PGPASSWORD", name)
	}
	open := func(readOnly bool) (*events.Journal, error) {
		j, err := pgjournal.Open(ctx, url, &pgjournal.Options{ReadOnly: readOnly, Logger: a.logger(slog.LevelWarn)})
		if errors.Is(err, fs.ErrNotExist) && !errors.As(err, new(*fs.PathError)) {
			return nil, fmt.Errorf("there is no journal at %s; check the database, and the journal's name in ?journal=NAME", name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return j, nil
	}
	if mode == writable { // only a read-only open insists that the journal exists
		j, err := open(true)
		if err != nil {
			return nil, err
		}
		if err := j.Close(); err != nil {
			return nil, err
		}
	}
	return open(mode == readOnly)
}

// wellFormed reports whether a URL parses with all of its password as the
// password. Otherwise parts of it would be sent, and printed, as a host's or a
// database's name.
func wellFormed(text string) bool {
	u, err := neturl.Parse(text)
	if err != nil || u.Fragment != "" || strings.Contains(u.EscapedPath(), "@") {
		return false
	}
	_, rest, _ := strings.Cut(text, "://")
	if authority, _, _ := strings.Cut(strings.ReplaceAll(rest, "?", "/"), "/"); strings.Count(authority, "@") > 1 {
		return false
	}
	query, err := neturl.ParseQuery(u.RawQuery)
	for key := range query {
		if strings.Contains(key, "@") {
			return false
		}
	}
	return err == nil
}
