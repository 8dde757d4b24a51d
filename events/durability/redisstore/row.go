package redisstore

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/eventjournal/eventjournal/events/driver"
)

const signBit = 1 << 63

func seqDigits(seq int64) string { return fmt.Sprintf("%020d", seq) }

// timeDigits writes every bit of a time as 20 digits that sort as the times do, so
// that an index can join several numbers in one member, and none is rounded by Lua.
func timeDigits(ms float64) string {
	bits := math.Float64bits(ms)
	if ms < 0 {
		return fmt.Sprintf("%020d", ^bits)
	}
	return fmt.Sprintf("%020d", bits|signBit)
}

func parseTime(digits string) (ms float64, present bool, err error) {
	if digits == "" {
		return 0, false, nil
	}
	bits, err := strconv.ParseUint(digits, 10, 64)
	if bits&signBit == 0 {
		return math.Float64frombits(^bits), true, err
	}
	return math.Float64frombits(bits &^ signBit), true, err
}

// encodeMeta returns "version:due:done:createdAt:chat". The server adds the seq.
func encodeMeta(row *driver.Row) string {
	var due, done string
	if row.HasDue {
		due = timeDigits(row.Due)
	}
	if row.HasDone {
		done = timeDigits(row.Done)
	}
	return fmt.Sprintf("%d:%s:%s:%s:%x", row.Version, due, done, timeDigits(row.CreatedAt), row.Chat)
}

func decodeRow(id, meta, value string) (*driver.Row, error) {
	fields := strings.Split(meta, ":")
	if len(fields) != 6 {
		return nil, fmt.Errorf("it has %d fields, not 6", len(fields))
	}
	row := &driver.Row{ID: id, Value: value}
	var errs [6]error
	var chat []byte
	row.Seq, errs[0] = strconv.ParseInt(fields[0], 10, 64)
	row.Version, errs[1] = strconv.ParseInt(fields[1], 10, 64)
	row.Due, row.HasDue, errs[2] = parseTime(fields[2])
	row.Done, row.HasDone, errs[3] = parseTime(fields[3])
	row.CreatedAt, _, errs[4] = parseTime(fields[4])
	chat, errs[5] = hex.DecodeString(fields[5])
	row.Chat = string(chat)
	return row, errors.Join(errs[:]...)
}
