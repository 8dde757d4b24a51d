//go:build !linux || stockfsync

package queue

const sqliteFlush = "fsync (on macOS, F_FULLFSYNC)"
