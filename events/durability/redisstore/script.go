package redisstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/eventjournal/eventjournal/events"
)

//go:embed lua
var luaFiles embed.FS

// script is a Lua script. Its first argument is always the clock, for clock.lua.
type script struct {
	source, hash string
	writes       bool
}

var (
	rowScript    = newScript(false, "table", "row")
	rowsScript   = newScript(false, "table", "rows")
	commitScript = newScript(true, "table", "commit")
	takeScript   = newScript(true, "bucket", "take")
	pauseScript  = newScript(true, "bucket", "pause")
)

func newScript(writes bool, parts ...string) *script {
	var source []byte
	for _, part := range append([]string{"clock"}, parts...) {
		text, _ := luaFiles.ReadFile("lua/" + part + ".lua") // embedded, so it cannot fail
		source = append(source, text...)
	}
	return &script{source: string(source), hash: redis.NewScript(string(source)).Hash(), writes: writes}
}

// sentOnce is a command that go-redis does not repeat. By default it repeats any
// command whose connection broke, and a commit that had been applied would then
// conflict with itself, and be reported as having changed nothing.
type sentOnce struct{ *redis.StringSliceCmd }

func (sentOnce) NoRetry() bool { return true }

// run runs a script, all of which answer with a list of strings.
func (s *Store) run(ctx context.Context, sc *script, keys, args []string) ([]string, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	var clock string
	if s.now != nil {
		clock = strconv.FormatInt(s.now().UnixMicro(), 10)
	}
	rest := []any{len(keys)}
	for _, arg := range slices.Concat(keys, []string{clock}, args) {
		rest = append(rest, arg)
	}
	send := func(command ...any) ([]string, error) {
		cmd := redis.NewStringSliceCmd(ctx, append(command, rest...)...)
		cmd.SetFirstKeyPos(3)
		var err error
		if sc.writes { // once begun, a write reports its real result
			err = s.client.Process(context.WithoutCancel(ctx), sentOnce{cmd})
		} else {
			err = s.client.Process(ctx, cmd)
		}
		return cmd.Val(), err
	}
	reply, err := send("evalsha", sc.hash)
	if replyCode(err) == "NOSCRIPT" {
		reply, err = send("eval", sc.source)
	}
	switch code := replyCode(err); {
	case err == nil:
		return reply, nil
	case code == "DAMAGED" || code == "WRONGTYPE":
		return nil, fmt.Errorf("%w: Redis keys %s: %w; restore them from a backup, or use another Options.Prefix",
			events.ErrCorrupt, strings.Join(keys, " and "), err)
	case sc.writes && !notApplied(err):
		return nil, fmt.Errorf("%w: Redis: %w", events.ErrOutcomeUnknown, err)
	}
	return nil, fmt.Errorf("calling Redis: %w", err)
}

func (s *Store) ready(ctx context.Context) error {
	if s.closed.Load() {
		return fmt.Errorf("the Redis store: %w", events.ErrClosed)
	}
	return ctx.Err()
}

// replyCode returns the first word of an error that the server sent, or "".
func replyCode(err error) string {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return ""
	}
	code, _, _ := strings.Cut(reply.Error(), " ")
	return code
}

// notApplied reports whether a write that failed is known to have done nothing.
// Redis refuses a script for these reasons only before the script's first write.
func notApplied(err error) bool {
	switch replyCode(err) {
	case "ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "MOVED",
		"NOAUTH", "NOREPLICAS", "OOM", "READONLY", "TRYAGAIN", "WRONGPASS":
		return true
	}
	return neverConnected(err) || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrClosed)
}

func neverConnected(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}
