package worker

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const everyHour = 1<<24 - 1

// parseCron returns a function that gives the first tick after a time, or zero.
//
// The library, given a zone, leaves out a time that the clocks skip and doubles one
// that they repeat. So it only ever sees wall-clock readings, written as UTC, and
// nextTick places them in the zone.
func parseCron(expr string, loc *time.Location) (func(time.Time) time.Time, error) {
	if strings.Contains(expr, "TZ=") {
		return nil, errors.New("its Cron names a time zone; use Location")
	}
	fields := strings.Fields(expr)
	if len(fields) == 5 {
		days := strings.Split(fields[4], ",")
		for i := range days {
			days[i] = sundayFirst(days[i])
		}
		fields[4] = strings.Join(days, ",")
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("its Cron %q is not valid: %w", expr, err)
	}
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, errors.New("its Cron is an interval; use Every")
	}
	spec.Location = time.UTC
	if spec.Next(time.Unix(0, 0)).IsZero() {
		return nil, fmt.Errorf("its Cron %q names a day that never comes", expr)
	}
	if loc == nil {
		loc = time.UTC
	}
	return func(after time.Time) time.Time { return nextTick(spec, after.In(loc)) }, nil
}

// sundayFirst respells a day of the week, or a range of them, that ends on Sunday.
// Crontabs let Sunday be the last day too, and the library knows it only as the first.
// Anything else is left for the library to judge.
func sundayFirst(days string) string {
	span, stepText, stepped := strings.Cut(days, "/")
	step, err := strconv.Atoi(stepText)
	if !stepped {
		step, err = 1, nil
	}
	firstText, lastText, isRange := strings.Cut(span, "-")
	first, last := weekday(firstText), weekday(lastText)
	switch {
	case !isRange:
		last = first
	case first > 0 && strings.EqualFold(lastText, "sun"):
		last = 7
	}
	if err != nil || step < 1 || first < 0 || first > last || last != 7 {
		return days
	}
	var each []string
	for day := first; day <= last; day += min(step, 8) {
		each = append(each, strconv.Itoa(day%7))
	}
	return strings.Join(each, ",")
}

// weekday returns the number that text stands for, or a negative one.
func weekday(text string) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return slices.Index([]string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}, strings.ToLower(text))
}

// nextTick walks through the periods in which the zone keeps one offset.
func nextTick(spec *cron.SpecSchedule, after time.Time) time.Time {
	hourly := spec.Hour&everyHour == everyHour
	for within := after; ; {
		start, end := within.ZoneBounds()
		for !end.IsZero() && !end.After(within) { // past a zone's table, ZoneBounds ends a leap year a day early
			end = end.Add(24 * time.Hour)
		}
		offset := offsetAt(within)
		from := after.Add(offset) // a wall-clock reading; the tick is later than it
		if !start.IsZero() {
			// Readings go on from where the previous period's ended, which takes in those
			// that are skipped and leaves out those that are repeated.
			resume := start.Add(offsetAt(start.Add(-time.Second)) - time.Second)
			if hourly {
				resume = start.Add(offset - time.Second)
			}
			if after.Before(start) || resume.After(from) {
				from = resume
			}
		}
		reading := spec.Next(from.UTC())
		if reading.IsZero() {
			return reading
		}
		tick := reading.Add(-offset)
		if !start.IsZero() && tick.Before(start) {
			tick = start
		}
		if end.IsZero() || tick.Before(end) {
			return tick
		}
		within = end
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
