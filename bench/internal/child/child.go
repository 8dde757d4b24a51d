// Package child runs parts of the benchmark in processes of their own, so that
// each has its own heap and locks. A child is this same program, and exchanges
// JSON values with its parent over its standard input and output.
package child

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
)

const roleVariable = "EVENTJOURNAL_BENCH_CHILD"

var roles = map[string]func(context.Context, *Parent) error{}

// Role is something that a child can do: it is given an S and answers with an R.
type Role[S, R any] struct{ name string }

// NewRole declares a role. Call it to initialise a package's variable.
func NewRole[S, R any](name string, run func(context.Context, *Parent, S) (R, error)) Role[S, R] {
	roles[name] = func(ctx context.Context, p *Parent) error {
		var spec S
		if err := errors.Join(p.in.Decode(&p.profiles), p.in.Decode(&spec)); err != nil {
			return err
		}
		if p.profiles.Alloc != "" {
			runtime.MemProfileRate = 0 // until the timed part
		}
		result, err := run(ctx, p, spec)
		if err != nil {
			return err
		}
		return p.out.Encode(result)
	}
	return Role[S, R]{name}
}

// Main plays a role and exits, if this process is a child. Otherwise it returns.
func Main() {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	err := errors.New("there is no such role; unset " + roleVariable)
	if run := roles[name]; run != nil {
		err = run(context.Background(), &Parent{in: json.NewDecoder(os.Stdin), out: json.NewEncoder(os.Stdout)})
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "child %s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Process is a running child.
type Process[R any] struct {
	cmd   *exec.Cmd
	stdin io.Writer
	out   *json.Decoder
}

// Start starts a child. The caller must call [Process.Kill] when done with it.
func (r Role[S, R]) Start(ctx context.Context, profiles Profiles, spec S) (*Process[R], error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+r.name), os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p, in := &Process[R]{cmd, stdin, json.NewDecoder(stdout)}, json.NewEncoder(stdin)
	if err := errors.Join(in.Encode(profiles), in.Encode(spec)); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

// Run runs a child that needs no barrier, and returns its answer.
func (r Role[S, R]) Run(ctx context.Context, profiles Profiles, spec S) (result R, err error) {
	p, err := r.Start(ctx, profiles, spec)
	if err != nil {
		return result, err
	}
	defer p.Kill()
	return p.Result()
}

// Result waits for the child's answer and its exit.
func (p *Process[R]) Result() (result R, err error) {
	readErr := p.out.Decode(&result)
	if err := p.cmd.Wait(); err != nil {
		return result, fmt.Errorf("a child failed: %w", err)
	}
	return result, readErr
}

// Kill ends the child, unless it has ended.
func (p *Process[R]) Kill() {
	if p.cmd.ProcessState == nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	}
}
