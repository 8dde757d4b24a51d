// Package pgjournal keeps a journal in PostgreSQL, for processes on many hosts.
package pgjournal

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

// Options configures [Open]. The zero value is the safe default.
type Options struct {
	// Name tells apart the journals of one database.
	Name string
	// Now replaces the database's clock, for tests.
	Now func() time.Time
	// Logger is told of migrations and lost connections. The default discards.
	Logger *slog.Logger
	// Limits bounds what is written.
	Limits events.Limits
	// ReadOnly opens a journal that must exist, and creates and changes nothing.
	ReadOnly bool
}

// Open opens the journal in the database at url.
func Open(context.Context, string, *Options) (*events.Journal, error) {
	return nil, errors.ErrUnsupported
}
