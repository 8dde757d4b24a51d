//go:build !linux

package filestore

func isMounted(string) bool { return false }
