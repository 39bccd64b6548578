package sqlite

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// A FileSystem carries every write and sync that the durability of a database depends on.
type FileSystem interface {
	// VFS names the SQLite VFS for SQLite's own calls. Empty is its default.
	VFS() string
	// Open opens an existing file for reading and writing.
	Open(path string) (DiskFile, error)
	// SyncDirectory makes the names in a directory durable.
	SyncDirectory(path string) error
}

// A DiskFile is an open file of a [FileSystem].
type DiskFile interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Stat() (fs.FileInfo, error)
	Sync() error
	// StartWriteback may leave less for the next Sync to do. It does not wait, and promises nothing.
	StartWriteback()
}

// OSFiles is the operating system's [FileSystem].
type OSFiles struct{}

func (OSFiles) VFS() string { return "" }

func (OSFiles) Open(path string) (DiskFile, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

func (OSFiles) SyncDirectory(path string) error { return SyncDirectory(path) }

type osFile struct{ *os.File }

func (f osFile) Sync() error     { return syncData(f.File) }
func (f osFile) StartWriteback() { startWriteback(f.File) }

// SyncDirectory does nothing where that cannot be done: on Windows, on file systems that refuse
// it, and in a directory that the agent may enter but not read.
func SyncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	err = dir.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
		return nil
	}
	return err
}

// syncParents syncs every directory above a new file. Any of them may be new as well, made by this
// process or by one that was killed before it came this far.
func syncParents(files FileSystem, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
		if err := files.SyncDirectory(dir); err != nil {
			return err
		}
	}
	return nil
}
