// Package report turns samples into Markdown and a chart.
package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Median returns the middle of some values, or the mean of the middle two.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Spread returns the median and, for several values, half their range as a
// percentage of it, as in "1,250 ±4%". Unit follows the median.
func Spread(values []float64, unit string) string {
	median := Median(values)
	text := strings.TrimSpace(Number(median) + " " + unit)
	if len(values) == 1 || median == 0 {
		return text
	}
	return fmt.Sprintf("%s ±%.0f%%", text, 50*(slices.Max(values)-slices.Min(values))/median)
}

// Number writes a positive value with three significant digits.
func Number(v float64) string {
	switch {
	case v < 10:
		return fmt.Sprintf("%.2f", v)
	case v < 100:
		return fmt.Sprintf("%.1f", v)
	}
	unit := math.Pow(10, math.Floor(math.Log10(v))-2)
	return Count(int64(math.Round(v/unit) * unit))
}

// Count writes a count in full, as in "10,000".
func Count(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Verdict says whether a target was met.
func Verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// Line returns a row of a Markdown table.
func Line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// Header returns the first two lines of a Markdown table.
func Header(cells ...string) string {
	return Line(cells...) + Line(slices.Repeat([]string{"---"}, len(cells))...)
}
