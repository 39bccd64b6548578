// Package archive reads and writes the file that carries a snapshot to an operator and back.
package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/store/internal/model"
)

// An archive is a gzipped tar of these three files, which is what Consul's tools verify.
const (
	metaFile  = "meta.json"
	stateFile = "state.bin"
	sumsFile  = "SHA256SUMS"

	// maxArchiveText bounds the two files that are read into memory.
	maxArchiveText = 1 << 20
)

// SnapshotMeta describes the snapshot in an archive.
type SnapshotMeta struct {
	ID string
	// Version is 1 in the archives of Consul and of Muster 0.1.0.
	Version int
	Index   uint64
	Term    uint64
	// Size is the length of the state in bytes.
	Size int64
}

// WriteArchive writes an archive of meta and the meta.Size bytes of state.
func WriteArchive(w io.Writer, meta SnapshotMeta, state io.Reader) error {
	description, err := json.Marshal(meta)
	if err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // only a bad level fails
	archive := tar.NewWriter(compressed)
	var sums bytes.Buffer
	add := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size, ModTime: time.Now()}); err != nil {
			return err
		}
		hash := sha256.New()
		_, err := io.CopyN(io.MultiWriter(archive, hash), content, size)
		fmt.Fprintf(&sums, "%x  %s\n", hash.Sum(nil), name)
		return err
	}
	if err := add(metaFile, int64(len(description)), bytes.NewReader(description)); err != nil {
		return err
	}
	if err := add(stateFile, meta.Size, state); err != nil {
		return err
	}
	if err := add(sumsFile, int64(sums.Len()), strings.NewReader(sums.String())); err != nil {
		return err
	}
	return errors.Join(archive.Close(), compressed.Close())
}

// ReadArchive verifies an archive and copies its state, a SQLite file with the catalog tables,
// to state. After an error, whatever was copied must be thrown away.
func ReadArchive(r io.Reader, state io.Writer) (SnapshotMeta, error) {
	return ReadAdmitted(r, state, func(int64) error { return nil })
}

// ReadAdmitted gives admit the size of the state, before any of it is unpacked.
func ReadAdmitted(r io.Reader, state io.Writer, admit func(size int64) error) (SnapshotMeta, error) {
	meta, err := verifyArchive(r, state, admit)
	_, ofDisk := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return meta, nil
	case ofDisk, model.CodeOf(err) == model.TooLarge:
		return SnapshotMeta{}, err
	}
	return SnapshotMeta{}, model.Errorf(model.Invalid, "Cannot read the snapshot: %v", err)
}

func verifyArchive(r io.Reader, state io.Writer, admit func(size int64) error) (meta SnapshotMeta, err error) {
	plain, err := gzip.NewReader(r)
	if err != nil {
		return meta, fmt.Errorf("it is not a gzip file: %w", err)
	}
	var description, listing bytes.Buffer
	wanted := map[string]io.Writer{metaFile: &description, stateFile: state, sumsFile: &listing}
	sums, stateSize, err := unpack(tar.NewReader(plain), wanted, admit)
	if err != nil {
		return meta, err
	}
	// The checksum of the gzip stream is verified only at its end.
	_, err = io.CopyN(io.Discard, plain, maxArchiveText)
	if err == nil {
		return meta, errors.New("data follows the end of the archive")
	}
	if !errors.Is(err, io.EOF) {
		return meta, err
	}
	delete(sums, sumsFile)
	if !maps.Equal(sums, parseSums(listing.String())) {
		return meta, fmt.Errorf("its files do not match %s", sumsFile)
	}
	if err := json.Unmarshal(description.Bytes(), &meta); err != nil {
		return meta, fmt.Errorf("%s: %w", metaFile, err)
	}
	if meta.Size != stateSize {
		return meta, fmt.Errorf("%s has %d bytes, and should have %d", stateFile, stateSize, meta.Size)
	}
	return meta, nil
}

// unpack copies each of the wanted files to its writer, and returns their hashes by name.
func unpack(archive *tar.Reader, wanted map[string]io.Writer, admit func(size int64) error) (sums map[string]string, stateSize int64, err error) {
	sums = map[string]string{}
	for {
		file, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, 0, err
		}
		switch {
		case wanted[file.Name] == nil || sums[file.Name] != "":
			return nil, 0, fmt.Errorf("unexpected file %q", file.Name)
		case file.Name == stateFile:
			stateSize = file.Size
			if err := admit(stateSize); err != nil {
				return nil, 0, err
			}
		case file.Size > maxArchiveText:
			return nil, 0, fmt.Errorf("%s is too large", file.Name)
		}
		hash := sha256.New()
		if _, err := io.Copy(io.MultiWriter(wanted[file.Name], hash), archive); err != nil {
			return nil, 0, fmt.Errorf("%s: %w", file.Name, err)
		}
		sums[file.Name] = fmt.Sprintf("%x", hash.Sum(nil))
	}
	for name := range wanted {
		if sums[name] == "" {
			return nil, 0, fmt.Errorf("%s is missing", name)
		}
	}
	return sums, stateSize, nil
}

func parseSums(listing string) map[string]string {
	sums := map[string]string{}
	for line := range strings.Lines(listing) {
		sum, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		sums[name] = sum
	}
	return sums
}
