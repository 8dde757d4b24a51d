package child

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
)

// Profiles names the files that a child writes its profiles to; "" is none. Each
// child puts a label and its process id before the extension.
type Profiles struct{ CPU, Alloc, Block, Mutex string }

// Profile starts the profiles that the parent asked for. Stop writes them.
func (p *Parent) Profile(label string) (stop func() error, err error) {
	want := p.profiles
	var cpu bytes.Buffer
	if want.CPU != "" {
		if err := pprof.StartCPUProfile(&cpu); err != nil {
			return nil, err
		}
	}
	if want.Alloc != "" {
		runtime.MemProfileRate = 64 << 10
	}
	if want.Block != "" {
		runtime.SetBlockProfileRate(10_000)
	}
	if want.Mutex != "" {
		runtime.SetMutexProfileFraction(10)
	}
	save := func(path string, data *bytes.Buffer) error {
		ext := filepath.Ext(path)
		return os.WriteFile(fmt.Sprintf("%s.%s.%d%s", strings.TrimSuffix(path, ext), label, os.Getpid(), ext), data.Bytes(), 0o644)
	}
	return func() (err error) {
		if want.CPU != "" {
			pprof.StopCPUProfile()
			err = save(want.CPU, &cpu)
		}
		if want.Alloc != "" {
			runtime.GC() // the profile is as of the last collection
		}
		for name, path := range map[string]string{"allocs": want.Alloc, "block": want.Block, "mutex": want.Mutex} {
			if path != "" {
				var data bytes.Buffer
				err = errors.Join(err, pprof.Lookup(name).WriteTo(&data, 0), save(path, &data))
			}
		}
		return err
	}, nil
}
