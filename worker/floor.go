package worker

import "sync"

// floor lets one attempt have the whole process to itself. It is global because
// the danger is: an event that kills the process kills every worker in it.
//
// A worker that wants to run alone reserves the floor at once, which stops all
// claims, and so cannot be starved by a busy neighbour. Workers that are kept out
// poll, since that is rare and they then share no channel.
var floor struct {
	sync.Mutex
	busy    int   // seats that hold leases or are claiming
	soloist *seat // has reserved the floor
}

// seat is one running worker's place on the floor.
type seat struct{ busy bool }

// admit reports whether the worker may claim now, and if so counts it as busy.
// With alone, it reserves the floor, and says yes once all other workers are idle.
func (s *seat) admit(alone bool) bool {
	floor.Lock()
	defer floor.Unlock()
	if alone && floor.soloist == nil {
		floor.soloist = s
	}
	othersBusy := floor.busy > 1 || floor.busy == 1 && !s.busy
	if floor.soloist != nil && (floor.soloist != s || othersBusy) {
		return false
	}
	s.setBusy(true)
	return true
}

// update says whether the worker holds leases, and whether it needs the floor.
func (s *seat) update(busy, alone bool) {
	floor.Lock()
	defer floor.Unlock()
	s.setBusy(busy)
	if alone && floor.soloist == nil {
		floor.soloist = s
	} else if !alone && floor.soloist == s {
		floor.soloist = nil
	}
}

func (s *seat) setBusy(busy bool) {
	if busy && !s.busy {
		floor.busy++
	} else if !busy && s.busy {
		floor.busy--
	}
	s.busy = busy
}
