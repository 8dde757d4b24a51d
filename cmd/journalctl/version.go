package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// buildVersion returns the version that a release build set, or else the one
// that the go command recorded.
func buildVersion() string {
	recorded := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return cmp.Or(version, recorded, "(devel)")
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Example: `  journalctl version
  journalctl version --json`,
		Args: takes(),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			if a.json {
				return a.out.JSON(object{}.str("version", buildVersion()).str("go", runtime.Version()).str("platform", platform).json())
			}
			a.out.Line("journalctl %s %s %s", buildVersion(), runtime.Version(), platform)
			return nil
		},
	}
}
