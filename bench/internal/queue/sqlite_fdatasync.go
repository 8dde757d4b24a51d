//go:build linux && !stockfsync

package queue

// go-sqlite3 builds SQLite without HAVE_FDATASYNC, so each commit calls fsync, which
// also waits for the file's times. The journal calls fdatasync. To give SQLite the
// same flush, the linker redirects C's calls; Go's own do not pass through libc.

/*
#cgo LDFLAGS: -Wl,--wrap=fsync
#include <unistd.h>
int __wrap_fsync(int fd) { return fdatasync(fd); }
*/
import "C"

const sqliteFlush = "fdatasync, as the journal does, in place of the driver's fsync"
