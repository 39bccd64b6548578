package sqlite

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, which would cost a second write to the disk.
func syncData(f *os.File) error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd())))
}

// startWriteback leaves a failure for the next sync to report: only a call that waits would consume it.
func startWriteback(f *os.File) {
	_ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}

// stillAtPath reports whether the path is known to lead to the file. It does not ask for the file's
// times, as os.Stat does. Once those have been looked at, Linux 6.13 and later update the inode at the
// next write however soon that comes, which made a lock's hand-over a tenth slower.
func stillAtPath(path string, file fs.FileInfo) bool {
	var now unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO, &now); err != nil {
		return false
	}
	known, ok := file.Sys().(*syscall.Stat_t)
	return ok && now.Ino == known.Ino && unix.Mkdev(now.Dev_major, now.Dev_minor) == uint64(known.Dev) //nolint:unconvert // Dev is narrower on some platforms
}
