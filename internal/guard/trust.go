package guard

import "context"

type trustKey struct{}

// Trust marks a context whose transaction runs only our own code. Guarding that would
// cost a goroutine, and its stack, for each commit.
func Trust(ctx context.Context) context.Context { return context.WithValue(ctx, trustKey{}, true) }

// Trusted reports whether ctx has that mark.
func Trusted(ctx context.Context) bool { return ctx.Value(trustKey{}) != nil }
