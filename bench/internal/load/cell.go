// Package load takes samples: it runs a system in child processes on a fresh copy
// of a seed, times it, and checks that the store holds what was counted.
package load

import (
	"fmt"
	"strconv"
	"strings"
)

// Cell is one column of a table.
type Cell struct {
	Processes, Goroutines int
	NoSync                bool
	// Backlog, if set, is the number of waiting jobs to work off, with no appends.
	Backlog int64
}

// ParseCell reads processes and goroutines, as in "4x16".
func ParseCell(text string) (Cell, error) {
	left, right, _ := strings.Cut(text, "x")
	processes, err1 := strconv.Atoi(left)
	goroutines, err2 := strconv.Atoi(right)
	if err1 != nil || err2 != nil || processes < 1 || goroutines < 1 {
		return Cell{}, fmt.Errorf("%q is not a cell; give processes and goroutines, as in 4x16", text)
	}
	return Cell{Processes: processes, Goroutines: goroutines}, nil
}

// Shape returns the processes and goroutines, as in "4×16".
func (c Cell) Shape() string { return fmt.Sprintf("%d×%d", c.Processes, c.Goroutines) }

// Mode names the cell's durability.
func (c Cell) Mode() string {
	if c.NoSync {
		return "NoSync"
	}
	return "fsync"
}

func (c Cell) String() string {
	if c.Backlog > 0 {
		return "backlog " + c.Shape()
	}
	return c.Mode() + " " + c.Shape()
}

// slug is the cell's part of a file's name.
func (c Cell) slug() string {
	return strings.NewReplacer(" ", "-", "×", "x").Replace(strings.ToLower(c.String()))
}
