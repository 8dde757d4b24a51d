package filestore

import (
	"time"

	"github.com/eventjournal/eventjournal/internal/filelock"
)

// linger keeps the lock from one commit to the next while calls keep coming. Without
// a flush, taking and releasing it costs more than the commit does.
type linger struct {
	timer *time.Timer
	// since is when the lock was taken, and lastUsed when a turn with it last ended.
	since, lastUsed time.Time
	busy            bool
	// mustYield is set after a full slice, so that waiters get their turn.
	mustYield bool
}

const (
	// slice is the longest that the lock is kept.
	slice = 2 * time.Millisecond
	// busyGap is the longest pause between calls that still "keep coming".
	busyGap = 200 * time.Microsecond
)

func (l *linger) beforeAcquire() {
	l.busy = time.Since(l.lastUsed) < busyGap
	if l.mustYield && l.busy {
		filelock.Yield()
	}
	l.mustYield = false
}

// keepLock decides, at the end of a turn, whether to keep the lock for the next.
// Node polls too slowly to find the short gaps that this leaves.
func (s *Store) keepLock(fresh bool) bool {
	if !s.cfg.NoSync || s.cfg.Exclusive || s.replica.state == nil {
		return false
	}
	l := &s.linger
	l.lastUsed = time.Now()
	switch {
	case !fresh:
		l.mustYield = l.lastUsed.Sub(l.since) >= slice
		return !l.mustYield
	case !l.busy || s.mutex.NodeAround():
		return false
	case l.timer == nil:
		l.timer = time.AfterFunc(slice, s.endLinger)
	default:
		l.timer.Reset(slice)
	}
	l.since = l.lastUsed
	return true
}

func (s *Store) endLinger() {
	s.turn.Lock()
	defer s.turn.Leave()
	if s.mutex.Held() && time.Since(s.linger.since) >= slice {
		s.linger.mustYield = true
		s.mutex.Release()
	}
}

func (l *linger) stop() {
	if l.timer != nil {
		l.timer.Stop()
	}
}
