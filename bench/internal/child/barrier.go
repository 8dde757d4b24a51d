package child

import (
	"encoding/json"
	"fmt"
	"time"
)

// Parent is a child's end of the conversation.
type Parent struct {
	in       *json.Decoder
	out      *json.Encoder
	profiles Profiles
}

// Barrier says that this child is ready, and waits for [Release]. It returns the
// moment of the release, which is the same for every child.
func (p *Parent) Barrier() (at time.Time, err error) {
	if err := p.out.Encode(struct{}{}); err != nil {
		return at, err
	}
	err = p.in.Decode(&at)
	return at, err
}

// Release waits until every child is at its [Parent.Barrier], and lets them go.
func Release[R any](children ...*Process[R]) error {
	for _, p := range children {
		if err := p.out.Decode(&struct{}{}); err != nil {
			return fmt.Errorf("a child failed before it was ready: %w", err)
		}
	}
	at := time.Now()
	for _, p := range children {
		if err := json.NewEncoder(p.stdin).Encode(at); err != nil {
			return err
		}
	}
	return nil
}
