//go:build !linux

package sqlite

import (
	"io/fs"
	"os"
)

func syncData(f *os.File) error { return f.Sync() }

func startWriteback(*os.File) {}

// stillAtPath leaves it to os.Stat.
func stillAtPath(string, fs.FileInfo) bool { return false }
