package snapshots

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/muster/muster/agent/internal/durable"
	"github.com/muster/muster/store"
)

// nameLayout ends a file's name. It sorts as the times do, and has no colon, which Windows refuses.
const nameLayout = "20060102T150405Z.snap"

// A folder is one agent's files in a directory that may hold others too.
type folder struct{ dir, prefix string }

// newFolder escapes the node's name, which must not choose the directory. A datacenter's has no dot,
// so no two agents have the same prefix.
func newFolder(dir, datacenter, node string) folder {
	return folder{dir: dir, prefix: "muster." + datacenter + "." + url.QueryEscape(node) + "."}
}

func (f folder) name(taken time.Time) string { return f.prefix + taken.UTC().Format(nameLayout) }

func (f folder) path(taken time.Time) string { return filepath.Join(f.dir, f.name(taken)) }

// list returns when the snapshots were taken, the oldest first. It leaves out those dated after
// until: a clock that was once ahead must neither put off the next, nor make the newest seem the oldest.
func (f folder) list(until time.Time) (times []time.Time, err error) {
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		taken, notOurs := time.Parse(nameLayout, strings.TrimPrefix(entry.Name(), f.prefix))
		if notOurs == nil && entry.Name() == f.name(taken) && entry.Type().IsRegular() && !taken.After(until) {
			times = append(times, taken)
		}
	}
	return times, err
}

// write gives a file its name only once it is whole, has been read back, and is on the disk.
func (f folder) write(taken time.Time, archive func(io.Writer) error) error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	// There is one such name, so what a killed agent left goes at the next attempt.
	partial := filepath.Join(f.dir, "."+f.prefix+"partial")
	if err := os.Remove(partial); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	if err := errors.Join(fill(file, archive), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial, f.path(taken)); err != nil {
		return err
	}
	// Some network and FUSE mounts cannot sync a directory, and they are likely places for snapshots.
	if err := durable.SyncDir(f.dir); !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

func fill(file *os.File, archive func(io.Writer) error) error {
	if err := archive(file); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := store.ReadArchive(file, io.Discard); err != nil {
		return fmt.Errorf("read the snapshot back: %w", err)
	}
	return file.Sync()
}

// prune keeps that many of the snapshots up to the newest, or all of them if retain is 0.
func (f folder) prune(newest time.Time, retain int) error {
	if retain == 0 {
		return nil
	}
	times, err := f.list(newest)
	for _, taken := range times[:max(len(times)-retain, 0)] {
		if failure := os.Remove(f.path(taken)); err == nil && !errors.Is(failure, fs.ErrNotExist) {
			err = failure
		}
	}
	if err != nil {
		return fmt.Errorf("it is saved, but the old ones cannot be removed: %w", err)
	}
	return nil
}
