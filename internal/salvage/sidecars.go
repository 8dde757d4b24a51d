package salvage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/eventjournal/eventjournal/events/driver"
	"github.com/eventjournal/eventjournal/internal/codec"
	"github.com/eventjournal/eventjournal/internal/jsonx"
	"github.com/eventjournal/eventjournal/internal/state"
)

// sidecarSet holds sidecars and row entries by name, as Node does.
type sidecarSet struct {
	values map[string]*placed
	count  int
	// older, if set, has sidecars from which only what is lacking is to be taken.
	older *sidecarSet
}

type placed struct {
	codec.NamedValue
	place      func() Finding
	order      int
	lostBefore int64
}

func (c *sidecarSet) set(v codec.NamedValue, place func() Finding, lostBefore int64) {
	if c.values == nil {
		c.values = map[string]*placed{}
	}
	c.count++
	order := c.count
	if known := c.values[v.Name]; known != nil {
		order = known.order
	}
	c.values[v.Name] = &placed{v, place, order, lostBefore}
}

// fold puts the set into a state, and returns where each row came from.
func (c *sidecarSet) fold(into *state.State, bad func(*placed, string)) map[*driver.Row]*placed {
	origins := map[*driver.Row]*placed{}
	values := slices.SortedFunc(maps.Values(c.values), func(a, b *placed) int { return cmp.Compare(a.order, b.order) })
	for _, v := range values {
		sidecar := v.Sidecar
		if sidecar == nil {
			continue
		}
		if v.Name == codec.OutboxSidecar && sidecar.JSON != "" {
			sidecar = mendOutbox(v, bad)
		}
		into.PutSidecar(v.Name, sidecar)
		for _, table := range sidecar.Tables {
			for _, row := range table.Rows {
				origins[row] = v
			}
		}
	}
	for _, v := range values {
		if v.Sidecar != nil {
			continue
		}
		if into.IsPlain(v.Key.Sidecar) {
			bad(v, fmt.Sprintf("row %q belongs to sidecar %q, which has been overwritten with a value that has no tables", v.Key.ID, v.Key.Sidecar))
		}
		into.SetRow(v.Key.TableID, v.Key.ID, v.Row)
		origins[v.Row] = v
	}
	return origins
}

func mendOutbox(v *placed, bad func(*placed, string)) *driver.Sidecar {
	sidecar, faults := readTables(v.Sidecar.JSON)
	if len(faults) == 0 {
		_, why := codec.ParseTables(v.Sidecar.JSON)
		faults = []string{why.Error()}
	}
	for _, fault := range faults {
		bad(v, "outbox: "+fault)
	}
	return cmp.Or(sidecar, new(driver.Sidecar))
}

func (r *reader) foldSidecars() {
	bad := func(v *placed, reason string) {
		place := v.place()
		place.Reason = reason
		r.Faults, r.Losses = append(r.Faults, place), append(r.Losses, reason)
	}
	origins := r.sidecars.fold(r.State, bad)
	if r.sidecars.older != nil {
		r.addOlderSidecars(origins)
	}
	for name, sidecar := range r.State.Freeze().Sidecars() {
		for _, table := range sidecar.Tables {
			for _, row := range table.Rows {
				if name == codec.OutboxSidecar {
					r.checkSend(driver.TableID{Sidecar: name, Table: table.Name}, row, origins[row], bad)
				}
			}
		}
	}
}

// addOlderSidecars adds the sidecars and rows that are lacking. Versions only rise,
// so a row of a higher one is lacking too.
func (r *reader) addOlderSidecars(origins map[*driver.Row]*placed) {
	older := state.New(0)
	maps.Copy(origins, r.sidecars.older.fold(older, func(*placed, string) {}))
	for name, sidecar := range older.Freeze().Sidecars() {
		if r.State.Sidecar(name) == nil {
			r.State.PutSidecar(name, sidecar)
			continue
		}
		for _, table := range sidecar.Tables {
			id := driver.TableID{Sidecar: name, Table: table.Name}
			for _, row := range table.Rows {
				removed := r.sidecars.values[codec.RowKey{TableID: id, ID: row.ID}.EntryName()] != nil
				if kept := r.State.Row(id, row.ID); kept == nil && !removed || kept != nil && kept.Version < row.Version {
					r.State.SetRow(id, row.ID, row)
				}
			}
		}
	}
}

var sendStates = []string{"pending", "sending", "failed", "sent", "dead", "unknown"}

// checkSend drops a send that cannot be read, and raises the token of an open one
// whose progress may have been lost.
func (r *reader) checkSend(table driver.TableID, row *driver.Row, origin *placed, bad func(*placed, string)) {
	var (
		s             = jsonx.Scanner{Text: row.Value}
		sendState     string
		hasChat       bool
		token         int64
		tokenAt, upTo int
	)
	for key := range s.Members() {
		switch value := s.Value(); key {
		case "state":
			sendState, _ = jsonx.String(value)
		case "chatId":
			_, hasChat = jsonx.String(value)
		case "fencingToken":
			token, _ = jsonx.Int(value)
			tokenAt, upTo = s.Pos-len(value), s.Pos
		}
	}
	if s.End() != nil || !hasChat || !slices.Contains(sendStates, sendState) {
		bad(origin, fmt.Sprintf(`outbox: table %q, send %q is not a JSON object with a "chatId" and a known "state"`, table.Table, row.ID))
		r.State.SetRow(table, row.ID, nil)
		return
	}
	r.Sends++
	lost := r.lostEntries - origin.lostBefore
	if lost == 0 || !row.HasDue {
		return
	}
	r.SendAgain = append(r.SendAgain, table.Table+"/"+row.ID)
	raised := *row
	raised.Version = min(row.Version+min(lost, codec.MaxRowVersion/tokenMargin)*tokenMargin, codec.MaxRowVersion-1)
	if scheduled := token == 0 && row.Due > row.CreatedAt; upTo > 0 && !scheduled { // a token would make it hold its chat back
		raised.Value = row.Value[:tokenAt] + strconv.FormatInt(max(token, token+lost*tokenMargin), 10) + row.Value[upTo:]
	}
	r.State.SetRow(table, row.ID, &raised)
}
