package report

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/eventjournal/eventjournal/bench/internal/disk"
)

// Host describes the machine, and the disk under test.
type Host struct {
	Hardware string
	// Growing and Overwriting are the times of a flush: see [disk.FlushTimes].
	Growing, Overwriting time.Duration
}

// Probe describes this machine and the disk that holds dir.
func Probe(ctx context.Context, dir string) (h Host, err error) {
	output := func(name string, args ...string) string {
		text, _ := exec.CommandContext(ctx, name, args...).Output() // what is unknown is left out
		return strings.TrimSpace(string(text))
	}
	var cpu, memory, fileSystem string
	if runtime.GOOS == "darwin" {
		cpu = output("sysctl", "-n", "machdep.cpu.brand_string")
		if bytes, err := strconv.ParseFloat(output("sysctl", "-n", "hw.memsize"), 64); err == nil {
			memory = fmt.Sprintf("%.0f GiB", bytes/(1<<30))
		}
	} else {
		cpu = procField("/proc/cpuinfo", `model name\s*: (.*)`)
		if kib, err := strconv.ParseFloat(procField("/proc/meminfo", `MemTotal:\s*(\d+)`), 64); err == nil {
			memory = fmt.Sprintf("%.0f GiB", kib/(1<<20))
		}
		fileSystem = output("findmnt", "--noheadings", "--first-only", "--output", "FSTYPE", "--target", dir)
	}
	parts := []string{cpu, fmt.Sprintf("%d cores", runtime.NumCPU()), memory, fileSystem, runtime.GOOS + "/" + runtime.GOARCH, runtime.Version()}
	h.Hardware = strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
	h.Growing, h.Overwriting, err = disk.FlushTimes(dir)
	return h, err
}

func procField(path, pattern string) string {
	data, _ := os.ReadFile(path)
	if match := regexp.MustCompile(pattern).FindSubmatch(data); match != nil {
		return string(match[1])
	}
	return ""
}

func (h Host) String() string {
	return fmt.Sprintf("%s. A flush takes %d µs when it grows a file, and %d µs when it overwrites.",
		h.Hardware, h.Growing.Microseconds(), h.Overwriting.Microseconds())
}
