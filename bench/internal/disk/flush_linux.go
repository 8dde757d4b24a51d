package disk

import (
	"os"
	"syscall"
)

// Flush makes f's bytes durable in the cheapest way: fdatasync.
func Flush(f *os.File) error { return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd()))) }
