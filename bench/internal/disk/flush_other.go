//go:build !linux

package disk

import "os"

// Flush makes f's bytes durable.
func Flush(f *os.File) error { return f.Sync() }
