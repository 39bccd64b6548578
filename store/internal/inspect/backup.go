package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster/muster/store/internal/sqlite"
)

// Backup copies the database, as it is at one moment, to a file that only its owner may read. The
// copy gets its name only once it is verified and on the disk. Unless replace is set, a file of
// that name is left alone, and the error is [fs.ErrExist].
func (f *File) Backup(ctx context.Context, path string, replace bool) error {
	if err := f.checkDestination(path, replace); err != nil {
		return err
	}
	partial, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	if err := errors.Join(f.copyTo(ctx, partial), partial.Close()); err != nil {
		return err
	}
	if err := publish(partial.Name(), path, replace); err != nil {
		return err
	}
	return sqlite.SyncDirectory(filepath.Dir(path))
}

// checkDestination keeps even a forced backup away from the files of any agent.
func (f *File) checkDestination(path string, replace bool) error {
	if sqlite.HasWAL(path) {
		return fmt.Errorf("%s has a write-ahead log beside it, so an agent uses it or crashed on it", path)
	}
	if database := databaseOwning(path); database != "" {
		return fmt.Errorf("%s is a name that SQLite uses beside %s, so it would overwrite the backup", path, database)
	}
	existing, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !existing.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	}
	for _, suffix := range []string{"", "-wal", "-shm", ".lock"} {
		if own, err := os.Stat(f.path + suffix); err == nil && os.SameFile(own, existing) {
			return fmt.Errorf("%s is part of the database that is being copied", path)
		}
	}
	if !replace {
		return fmt.Errorf("%s: %w", path, fs.ErrExist)
	}
	return nil
}

// databaseOwning returns the file beside which SQLite would keep one at path, or "". A database that
// is closed has none of them, and takes the name when it is next opened.
func databaseOwning(path string) string {
	for _, suffix := range []string{"-wal", "-shm", "-journal"} {
		if database, found := strings.CutSuffix(path, suffix); found {
			if info, err := os.Stat(database); err == nil && info.Mode().IsRegular() {
				return database
			}
		}
	}
	return ""
}

func (f *File) copyTo(ctx context.Context, empty *os.File) error {
	for _, pragma := range sqlite.FullSyncs {
		if err := f.conn.Once("PRAGMA " + pragma); err != nil {
			return err
		}
	}
	_, err := f.conn.DB.ExecContext(ctx, `VACUUM INTO ?`, sqlite.FileURI(empty.Name(), nil))
	if err := errors.Join(err, f.undisturbed()); err != nil {
		return fmt.Errorf("copy the database: %w", err)
	}
	if err := verifyCopy(ctx, empty.Name()); err != nil {
		return fmt.Errorf("verify the copy: %w", err)
	}
	return empty.Sync()
}

func verifyCopy(ctx context.Context, path string) error {
	f, err := OpenFile(ctx, path)
	if err != nil {
		return err
	}
	defer f.Close()
	damage, err := findDamage(ctx, f.conn)
	if err != nil {
		return err
	}
	if len(damage) > 0 {
		return errors.New(damage[0])
	}
	return nil
}

// publish makes a link where it can, as that fails if the name has been taken meanwhile.
func publish(partial, path string, replace bool) error {
	if !replace {
		if err := os.Link(partial, path); err == nil || errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return os.Rename(partial, path)
}
