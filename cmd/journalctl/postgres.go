package main

import (
	"context"
	"errors"
	"strings"

	"github.com/eventjournal/eventjournal/events"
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

func (a *app) openPostgres(context.Context, string, access) (*events.Journal, error) {
	return nil, errors.ErrUnsupported
}
