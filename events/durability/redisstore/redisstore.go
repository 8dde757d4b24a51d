// Package redisstore keeps a bot's outbox, token buckets and 429 pauses in Redis,
// where replicas on many hosts share them. The inbox stays in the journal.
//
// Give a [Store] to [durability.Options] as its Outbox, to [throttle.Options] as
// its Store, or to both. Each change is one atomic script, leases and rates go by
// the server's clock, and the keys work on a cluster.
//
// An acknowledged send survives a crash of the server only with these settings, and
// the store logs a warning for each that differs:
//
//	appendonly yes
//	appendfsync always
//	no-appendfsync-on-rewrite no
//	maxmemory-policy noeviction
//
// Redis replicates asynchronously, so a failover can lose the latest writes
// whatever the settings.
package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/eventjournal/eventjournal/events/durability"
	"github.com/eventjournal/eventjournal/events/durability/throttle"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

// Options configures [Open] and [New].
type Options struct {
	// Prefix starts every key, so that several apps can share a server. It must not
	// hold braces. The default is "eventjournal".
	Prefix string
	// Logger is warned of server settings that can lose sends. The default discards.
	Logger *slog.Logger
	// Now is the clock, for tests. The default is the server's.
	Now func() time.Time
}

// Store is an outbox and a set of token buckets in Redis. It is safe for use by many
// goroutines, and reconnects by itself.
//
// An error means that nothing changed, unless it matches [events.ErrOutcomeUnknown],
// as it does when the connection is lost while a write is under way.
type Store struct {
	client redis.UniversalClient
	owned  bool
	prefix string
	now    func() time.Time
	closed atomic.Bool
}

var (
	_ durability.OutboxStore = (*Store)(nil)
	_ throttle.Store         = (*Store)(nil)
)

// Open connects to one server, named by a URL such as
// redis://user:password@host:6379/0, or rediss:// for TLS. No error holds the
// password. For a cluster or Sentinel, use [New].
func Open(ctx context.Context, url string, opts *Options) (*Store, error) {
	client, err := connect(url)
	if err != nil {
		return nil, err
	}
	s, err := New(ctx, client, opts)
	if err == nil && strings.Contains(client.Info(ctx, "cluster").Val(), "cluster_enabled:1") {
		err = misuse.Errorf("the server is part of a cluster; pass a redis.ClusterClient to New")
	}
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	s.owned = true
	return s, nil
}

// New returns a store on the app's own client, which stays the app's to close. It
// checks that the server answers, and warns of its settings. Whatever the client's
// retry options say, a write is never sent twice.
func New(ctx context.Context, client redis.UniversalClient, opts *Options) (*Store, error) {
	o := *cmp.Or(opts, new(Options))
	switch client.(type) {
	case nil:
		return nil, misuse.Errorf("the client is nil")
	case *redis.Ring:
		return nil, misuse.Errorf("a redis.Ring moves keys when a shard is down, which would hide sends; use one server or a cluster")
	}
	if strings.ContainsAny(o.Prefix, "{}") {
		return nil, misuse.Errorf("Options.Prefix %q holds a brace, which a cluster reads as a hash tag; leave it out", o.Prefix)
	}
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, fmt.Errorf("connecting to Redis: %w", err)
	}
	if o.Logger != nil {
		warnOfSettings(ctx, client, o.Logger)
	}
	return &Store{client: client, prefix: cmp.Or(o.Prefix, "eventjournal"), now: o.Now}, nil
}

// Close makes later calls return [events.ErrClosed], and closes the connections
// that [Open] made. Stop the engine first. Closing again does nothing.
func (s *Store) Close() error {
	if s.closed.Swap(true) || !s.owned {
		return nil
	}
	return s.client.Close()
}

// key returns a key whose hash tag puts all of one kind and scope in one slot.
func (s *Store) key(kind, scope, name string) string {
	return s.prefix + ":{" + kind + ":" + url.QueryEscape(scope) + "}:" + name
}
