package main

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/eventjournal/eventjournal/internal/filestore"
	"github.com/eventjournal/eventjournal/internal/vfs"
)

func (a *app) restoreCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "restore BACKUP FILE",
		Short: "Replace a journal with a backup",
		Long: `Check a backup, and make it the journal at FILE. If a journal is there, damaged or
not, it asks first, and keeps that one's files beside it as FILE.replaced-<time>.

Everything goes back to how it was at the backup, fencing tokens included: events
finished since then run again. Running apps follow the change, but stop the workers
first, or a handler from before may finish an event that has been claimed anew.`,
		Example: `  journalctl restore backups/events-monday.json events.json`,
		Args:    takes("BACKUP", "FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.install(cmd.Context(), "restore", args[0], args[1], filestore.InstallOptions{Overwrite: yes, Keep: true})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "replace FILE without asking")
	return cmd
}

// rootsCopyForAnother reports whether a backup is root's, and is to become a new
// journal in another user's folder. With the backup's owner it would lock them out.
func rootsCopyForAnother(backup, path string) bool {
	disk, err := vfs.OS()
	if err != nil || exists(path) {
		return false
	}
	for !exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	from, fromErr := disk.Stat(backup)
	folder, folderErr := disk.Stat(path)
	return fromErr == nil && folderErr == nil && from.Exists() && from.Access.UID == 0 && folder.Access.UID != 0
}
