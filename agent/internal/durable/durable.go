// Package durable writes small files so that they outlast a power cut.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Sync flushes a file or a directory to the disk. Tests replace it to see what is synced when.
var Sync = (*os.File).Sync

// ReplaceFile gives a private file its content. A power cut leaves the old or the new, and after
// the return, the new.
func ReplaceFile(path string, content []byte) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err := file.Write(content); err != nil {
		return errors.Join(err, file.Close())
	}
	if err := errors.Join(Sync(file), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// MakeDir creates a private directory and its missing parents, so that they outlast a power cut.
func MakeDir(path string) error {
	parent := filepath.Dir(path)
	_, err := os.Stat(path)
	if err == nil {
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in a directory outlast a power cut.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot flush a directory
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(Sync(dir), dir.Close())
}
