package journaltest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/events"
)

// model is the record rules at their plainest: a list in append order, searched
// whole for every question. It shares no code with the journal.
type model struct {
	records []*events.Record
	now     func() time.Time
}

func (m *model) find(match func(*events.Record) bool) *events.Record {
	if i := slices.IndexFunc(m.records, match); i >= 0 {
		return m.records[i]
	}
	return nil
}

func (m *model) get(id string) *events.Record {
	return m.find(func(r *events.Record) bool { return r.Envelope.ID == id })
}

func (m *model) oldestFirst() []*events.Record {
	return slices.SortedStableFunc(slices.Values(m.records), func(a, b *events.Record) int {
		return a.Envelope.OccurredAt.Compare(b.Envelope.OccurredAt)
	})
}

func finished(r *events.Record) bool { return r.State == events.Done || r.State == events.Dead }

// running reports whether r has a live lease, other than one of this owner.
func (m *model) running(r *events.Record, reclaim string) bool {
	return r.State == events.Processing && r.LeaseUntil.After(m.now()) && (reclaim == "" || r.Owner != reclaim)
}

func (m *model) claimable(r *events.Record, reclaim string) bool {
	if r.State == events.Processing {
		return !m.running(r, reclaim)
	}
	return !finished(r) && !r.NextAttemptAt.After(m.now())
}

func (m *model) scheduled(r *events.Record) bool {
	return r.FencingToken == 0 && r.NextAttemptAt.After(m.now())
}

func (m *model) heldBack(r *events.Record, reclaim string) bool {
	ahead := true
	for _, other := range m.oldestFirst() {
		switch {
		case other == r:
			ahead = false
		case other.Channel != r.Channel || other.Envelope.PartitionKey != r.Envelope.PartitionKey || finished(other):
		case m.running(other, reclaim), ahead && !m.scheduled(other):
			return true
		}
	}
	return false
}

func (m *model) lease(r *events.Record, o events.LeaseOptions) {
	r.State, r.Owner, r.LeaseUntil = events.Processing, o.Owner, m.now().Add(cmp.Or(o.Duration, defaultLease))
	r.Attempts++
	r.FencingToken++
}

func (m *model) move(r *events.Record, to events.State) {
	r.State, r.Owner, r.LeaseUntil = to, "", time.Time{}
	if finished(r) {
		r.CompletedAt = m.now()
	}
}

// append takes an envelope that needs no defaults.
func (m *model) append(env events.Envelope, o events.AppendOptions) (rec *events.Record, added bool) {
	sameKey := func(r *events.Record) bool { return r.Envelope.IdempotencyKey == env.IdempotencyKey }
	if known := cmp.Or(m.get(env.ID), m.find(sameKey)); known != nil {
		return known, false
	}
	r := &events.Record{Envelope: env, State: events.Pending, Channel: o.Channel, NextAttemptAt: cmp.Or(o.DueAt, env.OccurredAt)}
	m.records = append(m.records, r)
	if o.Lease != nil && (!o.Lease.Ordered || !m.heldBack(r, "")) {
		m.lease(r, *o.Lease)
	}
	return r, true
}

func (m *model) candidates(limit int, o events.ClaimOptions) (found []*events.Record) {
	reclaim := ""
	if o.ReclaimOwn {
		reclaim = o.Lease.Owner
	}
	for _, r := range m.oldestFirst() {
		if len(found) < limit && r.Channel == o.Channel && strings.HasPrefix(r.Envelope.ID, o.IDPrefix) &&
			(len(o.Types) == 0 || slices.Contains(o.Types, r.Envelope.Type)) &&
			m.claimable(r, reclaim) && (!o.Lease.Ordered || !m.heldBack(r, reclaim)) {
			found = append(found, r)
		}
	}
	return found
}

// expiredText stands for the journal's own words on a lease that expired too often.
const expiredText = "the lease expired"

func (m *model) claim(limit int, o events.ClaimOptions) []*events.Record {
	found, buried := m.candidates(limit, o), false
	for _, r := range found {
		if r.State == events.Processing && o.MaxAttempts > 0 && r.Attempts >= o.MaxAttempts {
			m.move(r, events.Dead)
			r.LastError, buried = expiredText, true
		}
	}
	if buried {
		return m.claim(limit, o)
	}
	for _, r := range found {
		m.lease(r, o.Lease)
	}
	return found
}

func (m *model) claimOne(id string, o events.LeaseOptions) bool {
	r := m.get(id)
	if r == nil || !m.claimable(r, "") || o.Ordered && m.heldBack(r, "") {
		return false
	}
	m.lease(r, o)
	return true
}

// fenced applies change to the record that a token holds.
func (m *model) fenced(id string, token int64, change func(*events.Record)) error {
	r := m.get(id)
	if r == nil {
		return events.ErrNotFound
	}
	if r.State != events.Processing || r.FencingToken != token {
		return events.ErrStaleLease
	}
	change(r)
	return nil
}

func (m *model) fail(r *events.Record, o events.FailOptions) {
	r.LastError = errBoom.Error()
	if o.Dead || r.Attempts >= cmp.Or(o.MaxAttempts, 5) {
		m.move(r, events.Dead)
		return
	}
	m.move(r, events.Failed)
	r.NextAttemptAt = m.now().Add(cmp.Or(o.Delay, time.Second<<(r.Attempts-1)))
}

func (m *model) release(r *events.Record, o events.ReleaseOptions) {
	r.Attempts--
	if m.move(r, events.Pending); r.LastError != "" && !o.ToPending {
		r.State = events.Failed
	}
	if o.ToPending || o.Delay > 0 || r.NextAttemptAt.After(m.now()) {
		r.NextAttemptAt = m.now().Add(o.Delay)
	}
}

func (m *model) replay(id string, force bool) error {
	r := m.get(id)
	switch {
	case r == nil:
		return events.ErrNotFound
	case m.running(r, "") && !force:
		return events.ErrConflict
	}
	m.move(r, events.Pending)
	r.Attempts, r.NextAttemptAt, r.CompletedAt, r.LastError = 0, m.now(), time.Time{}, ""
	return nil
}

func (m *model) cancel(id string) error {
	r := m.get(id)
	switch {
	case r == nil:
		return events.ErrNotFound
	case m.running(r, ""), r.State == events.Done && r.LastError == "":
		return events.ErrConflict
	case r.State != events.Done:
		m.move(r, events.Done)
		r.LastError = "cancelled"
	}
	return nil
}

func (m *model) purge(before time.Time, o events.PurgeOptions) int {
	n := len(m.records)
	m.records = slices.DeleteFunc(m.records, func(r *events.Record) bool {
		return r.Channel == o.Channel && r.CompletedAt.Before(before) && (r.State == events.Done || r.State == events.Dead && o.IncludeDead)
	})
	return n - len(m.records)
}

func (m *model) counts() (c events.Counts) {
	counters := map[events.State]*int{
		events.Pending: &c.Pending, events.Processing: &c.Processing, events.Failed: &c.Failed, events.Done: &c.Done, events.Dead: &c.Dead,
	}
	for _, r := range m.oldestFirst() {
		*counters[r.State]++
		if c.OldestWaiting.IsZero() && (r.State == events.Pending || r.State == events.Failed) && !m.scheduled(r) {
			c.OldestWaiting = r.Envelope.OccurredAt
		}
	}
	return c
}
