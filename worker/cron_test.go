package worker

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCronAcrossClockChanges(t *testing.T) {
	for name, tc := range map[string]struct {
		zone, cron, after string
		want              []string
	}{
		"a skipped time ticks at the change": {"America/New_York", "30 2 * * *", "2026-03-07T03:00:00-05:00",
			[]string{"03-08 03:00 -0400", "03-09 02:30 -0400"}},
		"skipped times tick once together": {"America/New_York", "0,30 2,3 * * *", "2026-03-08T01:59:59-05:00",
			[]string{"03-08 03:00 -0400", "03-08 03:30 -0400", "03-09 02:00 -0400"}},
		"a repeated time ticks once": {"America/New_York", "30 1 * * *", "2026-11-01T00:00:00-04:00",
			[]string{"11-01 01:30 -0400", "11-02 01:30 -0500"}},
		"starting in the repeated hour": {"America/New_York", "30 1 * * *", "2026-11-01T01:10:00-05:00",
			[]string{"11-02 01:30 -0500"}},
		"every hour goes on in autumn": {"Europe/Berlin", "30 * * * *", "2026-10-25T02:00:00+02:00",
			[]string{"10-25 02:30 +0200", "10-25 02:30 +0100", "10-25 03:30 +0100"}},
		"every hour goes on in spring": {"Europe/Berlin", "30 * * * *", "2026-03-29T01:00:00+01:00",
			[]string{"03-29 01:30 +0100", "03-29 03:30 +0200"}},
		"midnight is skipped": {"America/Santiago", "@daily", "2025-09-06T12:00:00-04:00",
			[]string{"09-07 01:00 -0300", "09-08 00:00 -0300"}},
		"half an hour is skipped": {"Australia/Lord_Howe", "15 2 * * *", "2026-10-03T12:00:00+10:30",
			[]string{"10-04 02:30 +1100", "10-05 02:15 +1100"}},
		"years ahead": {"Europe/Berlin", "0 9 29 2 *", "2040-03-01T00:00:00+01:00",
			[]string{"02-29 09:00 +0100"}},
	} {
		t.Run(name, func(t *testing.T) {
			zone, err := time.LoadLocation(tc.zone)
			require.NoError(t, err)
			next, err := parseCron(tc.cron, zone)
			require.NoError(t, err)
			at, err := time.Parse(time.RFC3339, tc.after)
			require.NoError(t, err)
			var got []string
			for range tc.want {
				at = next(at)
				got = append(got, at.In(zone).Format("01-02 15:04 -0700"))
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestADailyCronTicksOnceEveryDay(t *testing.T) {
	for _, name := range []string{"UTC", "America/New_York", "Europe/London", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata", "Africa/Casablanca"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for _, expr := range []string{"0 0 * * *", "30 1 * * *", "0 2 * * *", "30 2 * * *", "30 23 * * *"} {
			next, err := parseCron(expr, zone)
			require.NoError(t, err)
			for _, year := range []int{2028, 2040} { // leap years, within and past the zones' tables
				at := time.Date(year, 1, 1, 0, 0, -1, 0, zone)
				for day := range 370 {
					at = next(at)
					require.Equal(t, time.Date(year, 1, 1+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly), at.In(zone).Format(time.DateOnly), "%s in %s", expr, name)
				}
			}
		}
	}
}

func TestSundayIsAlsoTheLastDayOfTheWeek(t *testing.T) {
	monday := time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)
	for days, want := range map[string]string{
		"0":       "Sun",
		"7":       "Sun",
		"7-7":     "Sun",
		"SUN-SUN": "Sun",
		"3,7":     "Wed Sun",
		"5-7":     "Fri Sat Sun",
		"FRI-7":   "Fri Sat Sun",
		"sat-sun": "Sat Sun",
		"0-7":     "Mon Tue Wed Thu Fri Sat Sun",
		"1-7/2":   "Mon Wed Fri Sun",
		"2-7/2":   "Tue Thu Sat",
		"*/3":     "Wed Sat Sun",
	} {
		next, err := parseCron("7 7 * * "+days, nil)
		require.NoError(t, err, days)
		var got []string
		for at := next(monday); at.Before(monday.AddDate(0, 0, 7)); at = next(at) {
			assert.Equal(t, "07:07", at.Format("15:04"), days)
			got = append(got, at.Format("Mon"))
		}
		assert.Equal(t, want, strings.Join(got, " "), days)
	}
	for _, days := range []string{"8", "5-8", "8-7", "7-1", "-7", "x-7", "1-7/0", "1-7/", "1-7-7"} {
		_, err := parseCron("0 0 * * "+days, nil)
		assert.ErrorContains(t, err, "is not valid", days)
	}
}
