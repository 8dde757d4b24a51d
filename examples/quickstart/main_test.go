//go:build unix

package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const runMain = "QUICKSTART_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(runMain) != "" {
		main()
		return
	}
	m.Run()
}

func TestWorkSurvivesAKilledProcess(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	temp := t.TempDir()
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(os.Environ(), runMain+"=1", "TMPDIR="+temp, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	require.NoError(t, err)

	first, rest, _ := strings.Cut(string(out), "\n")
	assert.Contains(t, first, temp)
	assert.Equal(t, `
Starting a worker process
  packing order 1 (attempt 1)
  packing order 2 (attempt 1)
  packing order 3 (attempt 1)
Killed it in the middle of that order (signal: killed)

The journal holds:
  {"number":1}  done        attempts 1  receipts 1
  {"number":2}  done        attempts 1  receipts 1
  {"number":3}  processing  attempts 1  receipts 0
  {"number":4}  pending     attempts 0  receipts 0
  {"number":5}  pending     attempts 0  receipts 0

Starting another
  packing order 3 (attempt 2)
  packing order 4 (attempt 1)
  packing order 5 (attempt 1)

The journal holds:
  {"number":1}  done        attempts 1  receipts 1
  {"number":2}  done        attempts 1  receipts 1
  {"number":3}  done        attempts 2  receipts 1
  {"number":4}  done        attempts 1  receipts 1
  {"number":5}  done        attempts 1  receipts 1
`, rest)
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)
}
