package durability_test

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/events/durability"
)

// mapStore is the plainest OutboxStore. It yields before each commit, so that
// concurrent calls really conflict.
type mapStore struct {
	now    func() time.Time
	mu     sync.Mutex
	seq    int64
	scopes map[string]map[string]*driver.Row
}

func newMapStore(now func() time.Time) *mapStore {
	return &mapStore{now: now, scopes: map[string]map[string]*driver.Row{}}
}

func (m *mapStore) Row(_ context.Context, scope, id string) (*driver.Row, float64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.scopes[scope][id], float64(m.now().UnixMilli()), nil
}

func (m *mapStore) Rows(_ context.Context, scope string, q driver.RowQuery) ([]*driver.Row, bool, float64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := m.matching(scope, q)
	const page = 50
	return rows[:min(len(rows), page)], len(rows) > page, float64(m.now().UnixMilli()), nil
}

func (m *mapStore) matching(scope string, q driver.RowQuery) (rows []*driver.Row) {
	compare := func(a, b *driver.Row) int {
		by := map[driver.RowSet]int{driver.OpenRows: cmp.Compare(a.CreatedAt, b.CreatedAt), driver.DoneRows: cmp.Compare(a.Done, b.Done)}
		return cmp.Or(by[q.Set], cmp.Compare(a.Seq, b.Seq))
	}
	for _, row := range m.scopes[scope] {
		if q.Matches(row) && (q.After == nil || compare(q.After, row) < 0) {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, compare)
	return rows
}

func (m *mapStore) Commit(_ context.Context, scope string, c durability.Change) error {
	runtime.Gosched()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.scopes[scope] == nil {
		m.scopes[scope] = map[string]*driver.Row{}
	}
	rows, conditions := m.scopes[scope], slices.Clone(c.IfRows)
	for chat, open := range c.IfChats {
		if len(m.matching(scope, driver.RowQuery{Set: driver.OpenRows, Chat: &chat})) != len(open) {
			return events.ErrConflict
		}
		conditions = append(conditions, open...)
	}
	for chat, first := range c.IfChatStarts {
		open := m.matching(scope, driver.RowQuery{Set: driver.OpenRows, Chat: &chat})
		if !slices.EqualFunc(open[:min(len(open), len(first))], first, func(a *driver.Row, b durability.RowVersion) bool { return a.ID == b.ID }) {
			return events.ErrConflict
		}
		conditions = append(conditions, first...)
	}
	for _, want := range conditions {
		if row := cmp.Or(rows[want.ID], new(driver.Row)); row.Seq != want.Seq || row.Version != want.Version {
			return events.ErrConflict
		}
	}
	for _, put := range c.Put {
		row := *put
		if m.seq++; rows[row.ID] == nil {
			row.Seq = m.seq
		}
		rows[row.ID] = &row
	}
	for _, id := range c.Delete {
		delete(rows, id)
	}
	return nil
}

func (m *mapStore) Scopes(context.Context) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.scopes)), nil
}
