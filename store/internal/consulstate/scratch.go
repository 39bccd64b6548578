package consulstate

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/sqlite"
)

// withScratch runs use on an empty database, which is removed afterwards.
func withScratch(ctx context.Context, dir string, use func(*engine.Engine) error) error {
	scratch, err := os.MkdirTemp(dir, "conversion-*")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	e, _, err := assembly.Open(ctx, unsyncedFiles{}, assembly.Options{Path: filepath.Join(scratch, "state.db")})
	if err != nil {
		return err
	}
	return errors.Join(use(e), e.Close())
}

// unsyncedFiles is for a database whose loss in a crash does not matter.
type unsyncedFiles struct{ sqlite.OSFiles }

type unsyncedFile struct{ sqlite.DiskFile }

func (f unsyncedFiles) Open(path string) (sqlite.DiskFile, error) {
	file, err := f.OSFiles.Open(path)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

func (unsyncedFile) Sync() error { return nil }
