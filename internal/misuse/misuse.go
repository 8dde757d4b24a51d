// Package misuse makes the error for an argument or option that can never work.
package misuse

import (
	"fmt"

	"github.com/eventjournal/eventjournal/events"
)

// Errorf returns an error that matches [events.ErrInvalid]. Its text should name what
// was rejected, and the way out.
func Errorf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", events.ErrInvalid, fmt.Sprintf(format, args...))
}
