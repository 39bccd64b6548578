package archive

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/store/internal/model"
)

func FuzzReadArchive(f *testing.F) {
	var valid bytes.Buffer
	if err := WriteArchive(&valid, SnapshotMeta{Size: 5}, strings.NewReader("state")); err != nil {
		f.Fatal(err)
	}
	f.Add(valid.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		var state bytes.Buffer
		meta, err := ReadArchive(bytes.NewReader(archive), &state)
		if err == nil && meta.Size != int64(state.Len()) || err != nil && model.CodeOf(err) != model.Invalid {
			t.Errorf("got %d bytes for %+v, and %v", state.Len(), meta, err)
		}
	})
}

func TestAFailureOfTheDiskIsNotBlamedOnTheArchive(t *testing.T) {
	var valid bytes.Buffer
	state, err := os.Create(filepath.Join(t.TempDir(), "state"))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(WriteArchive(&valid, SnapshotMeta{Size: 5}, strings.NewReader("state")), state.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadArchive(&valid, state); !errors.Is(err, os.ErrClosed) || model.CodeOf(err) != "" {
		t.Errorf("got %v", err)
	}
}
