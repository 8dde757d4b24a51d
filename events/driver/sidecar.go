package driver

// Sidecar is a named value kept beside the records: plain JSON, or a set of
// tables.
type Sidecar struct {
	// JSON is the text of a plain value. It is "" for a set of tables.
	JSON string
	// Tables is the set of tables, empty ones included.
	Tables []Table
	// Extra is the text of a set of tables' other JSON members, or "".
	Extra string
}

// Table is one table of a sidecar, with its rows in the order they were added.
type Table struct {
	Name string
	Rows []*Row
}

// TableID names a table.
type TableID struct{ Sidecar, Table string }

// Row is one versioned row. Every field must come back as it was stored.
type Row struct {
	// Seq is the row's place in its table.
	Seq       int64
	ID, Value string
	Version   int64
	// Due and Done are the row's two index times. A row with a Due is open.
	Due, Done       float64
	HasDue, HasDone bool
	// Chat and CreatedAt repeat the parts of an open row's value that stores
	// index. They are zero in other rows.
	Chat      string
	CreatedAt float64
}

// RowSet is a part of a table that has an index of its own.
type RowSet int

// The parts of a table.
const (
	AllRows  RowSet = iota // in the order they were added
	OpenRows               // those with a Due, by CreatedAt and then the order they were added
	DoneRows               // those with a Done, by Done and then the order they were added
)

// RowQuery selects rows.
type RowQuery struct {
	Set RowSet
	// Chat, with OpenRows, selects one chat's rows.
	Chat *string
	// DueBy, with OpenRows, selects rows whose Due is at or before it.
	DueBy *float64
	// DoneBefore, with DoneRows, selects rows whose Done is before it.
	DoneBefore *float64
	// After is the last row of the previous page.
	After *Row
}

// Matches reports whether r passes all of q's filters.
func (q *RowQuery) Matches(r *Row) bool {
	switch q.Set {
	case OpenRows:
		return r.HasDue && (q.Chat == nil || r.Chat == *q.Chat) && (q.DueBy == nil || r.Due <= *q.DueBy)
	case DoneRows:
		return r.HasDone && (q.DoneBefore == nil || r.Done < *q.DoneBefore)
	default:
		return true
	}
}
