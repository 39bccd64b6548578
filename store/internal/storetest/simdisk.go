package storetest

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/local"
	"github.com/muster/muster/store/internal/raftlog"
	"github.com/muster/muster/store/internal/sqlite"
)

const sectorBytes = 4096

// A SimDisk is a [sqlite.FileSystem] that knows what a power cut would leave. The real files under its
// root stand for the kernel's cache, and it keeps what the disk has in memory:
//
//   - A sector is on the disk once its file has been synced. Until then a cut may keep or lose it.
//   - A name is on the disk once its directory has been synced, and likewise.
//   - A sync that fails marks the sectors clean without writing them, as Linux does.
type SimDisk struct {
	t    *testing.T
	root string
	name string

	mu     sync.Mutex
	random *rand.Rand
	// cached are the files by path as processes see them, and named as the disk does.
	cached, named map[string]*simFile
	// directories are those whose own name is on the disk.
	directories map[string]bool
	// steps counts writes and syncs. The power fails before the one numbered cutAt.
	steps, cutAt int
	// remains is what the cut has left, by path. It is nil while there is power.
	remains map[string][]byte
	syncs   int
	// beforeSync may block, and fails the sync if it returns an error.
	beforeSync func(SyncCall) error
	// full fails every write.
	full bool
}

// A SyncCall is a sync of a file, named from the disk's root.
type SyncCall struct {
	File     string
	BySQLite bool
}

type simFile struct {
	stored []byte
	dirty  map[int64]bool
}

func NewSimDisk(t *testing.T, seed uint64) *SimDisk {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	d := &SimDisk{
		t: t, root: root, random: rand.New(rand.NewPCG(seed, 0)),
		cached: map[string]*simFile{}, named: map[string]*simFile{}, directories: map[string]bool{root: true},
	}
	d.name = registerVFS(t, d)
	return d
}

func (d *SimDisk) Path(name string) string { return filepath.Join(d.root, name) }

func (d *SimDisk) VFS() string { return d.name }

func (d *SimDisk) Open(path string) (sqlite.DiskFile, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return simHandle{file, d}, nil
}

type simHandle struct {
	*os.File
	disk *SimDisk
}

func (h simHandle) WriteAt(data []byte, offset int64) (n int, err error) {
	if !h.disk.write(h.Name(), offset, len(data), func() { n, err = h.File.WriteAt(data, offset) }) {
		return 0, syscall.ENOSPC
	}
	return n, err
}

// StartWriteback does nothing, as a power cut may keep any unsynced write already.
func (simHandle) StartWriteback() {}

func (h simHandle) Sync() error { return h.disk.sync(h.Name(), false) }

func (d *SimDisk) file(path string) *simFile {
	if d.cached[path] == nil {
		d.cached[path] = &simFile{dirty: map[int64]bool{}}
	}
	return d.cached[path]
}

// write reports false if the disk is full. Otherwise it calls do, which writes to the real file.
func (d *SimDisk) write(path string, offset int64, length int, do func()) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full {
		return false
	}
	d.step()
	file := d.file(path)
	for sector := offset / sectorBytes; sector*sectorBytes < offset+int64(length); sector++ {
		file.dirty[sector] = true
	}
	do()
	return true
}

func (d *SimDisk) remove(path string, do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.step()
	delete(d.cached, path)
	do()
}

func (d *SimDisk) sync(path string, bySQLite bool) error {
	d.mu.Lock()
	before := d.beforeSync
	d.mu.Unlock()
	var err error
	if before != nil {
		err = before(SyncCall{filepath.ToSlash(strings.TrimPrefix(path, d.root)[1:]), bySQLite})
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.step()
	d.syncs++
	if d.remains != nil {
		return syscall.EIO // so nothing that comes after the cut is acknowledged
	}
	file := d.file(path)
	if err == nil {
		file.stored = writeBack(path, file.stored, slices.Collect(maps.Keys(file.dirty)), true)
	}
	clear(file.dirty)
	return err
}

// writeBack copies sectors of the real file into stored, and its size too if resize is set.
// A file that a test has moved away stays as it was.
func writeBack(path string, stored []byte, sectors []int64, resize bool) []byte {
	file, err := os.Open(path)
	if err != nil {
		return stored
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && resize {
		size := int(info.Size())
		stored = append(stored, make([]byte, max(size-len(stored), 0))...)[:size]
	}
	for _, sector := range sectors {
		if start := sector * sectorBytes; start < int64(len(stored)) {
			_, _ = file.ReadAt(stored[start:min(start+sectorBytes, int64(len(stored)))], start) // the file may have shrunk
		}
	}
	return stored
}

func (d *SimDisk) SyncDirectory(dir string) error {
	if !strings.HasPrefix(dir, d.root) {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.step()
	if d.remains != nil {
		return syscall.EIO
	}
	maps.DeleteFunc(d.named, func(path string, _ *simFile) bool { return filepath.Dir(path) == dir })
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.Type() == fs.ModeDir {
			d.directories[path] = true
		} else {
			d.named[path] = d.file(path)
		}
	}
	return err
}

func (d *SimDisk) step() {
	d.steps++
	if d.steps == d.cutAt {
		d.cut()
	}
}

// cut decides what is left. In one cut of three nothing is that was not synced.
func (d *SimDisk) cut() {
	if d.remains != nil {
		return
	}
	chance := []float64{0, 0.5, 0.95}[d.random.IntN(3)]
	lucky := func() bool { return d.random.Float64() < chance }

	paths := slices.AppendSeq(slices.Collect(maps.Keys(d.cached)), maps.Keys(d.named))
	slices.Sort(paths)
	d.remains = map[string][]byte{}
	for _, path := range slices.Compact(paths) {
		file := d.named[path]
		if lucky() {
			file = d.cached[path]
		}
		if file == nil || !d.reachable(filepath.Dir(path)) {
			continue
		}
		data := bytes.Clone(file.stored)
		if file == d.cached[path] {
			sectors := slices.DeleteFunc(slices.Sorted(maps.Keys(file.dirty)), func(int64) bool { return !lucky() })
			data = writeBack(path, data, sectors, lucky())
		}
		d.remains[path] = data
	}
}

func (d *SimDisk) reachable(dir string) bool {
	return dir == d.root || d.directories[dir] && d.reachable(filepath.Dir(dir))
}

// Reboot cuts the power if that has not happened yet, and returns a disk with what is left.
func (d *SimDisk) Reboot() *SimDisk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cut()
	next := NewSimDisk(d.t, d.random.Uint64())
	for old, data := range d.remains {
		path := next.Path(strings.TrimPrefix(old, d.root))
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			d.t.Fatal(err)
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			d.t.Fatal(err)
		}
		next.file(path).stored = data
		next.named[path] = next.file(path)
		for dir := filepath.Dir(path); dir != next.root; dir = filepath.Dir(dir) {
			next.directories[dir] = true
		}
	}
	return next
}

// CutAfter makes the power fail within so many writes and syncs from now.
func (d *SimDisk) CutAfter(steps int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cutAt = d.steps + steps
}

func (d *SimDisk) HasPower() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.remains == nil
}

func (d *SimDisk) SyncCount() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.syncs
}

func (d *SimDisk) SetFull(full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.full = full
}

func (d *SimDisk) OnSync(before func(SyncCall) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.beforeSync = before
}

// FailSync lets some syncs like call pass, and fails the next one only. It fails with ENOSPC, as on
// a thin volume, which is the error that is most easily taken for one that passes.
func (d *SimDisk) FailSync(call SyncCall, skip int) {
	d.OnSync(func(c SyncCall) error {
		if c != call {
			return nil
		}
		skip--
		if skip == -1 {
			return fmt.Errorf("sync %s: %w", c.File, syscall.ENOSPC)
		}
		return nil
	})
}

const (
	StateFile = "var/data/state.db"
	LogFile   = "var/data/raft/log.db"
)

// TryStore opens a standalone store, which the test closes at the latest.
func (d *SimDisk) TryStore(options ...func(*assembly.Options)) (Store, error) {
	opts := assembly.Options{Path: d.Path(StateFile), Standalone: true, SidecarPorts: local.PortRange{Min: 21000, Max: 21255}}
	for _, option := range options {
		option(&opts)
	}
	return TryOpen(d.t, d, opts)
}

func (d *SimDisk) OpenStore(options ...func(*assembly.Options)) Store {
	d.t.Helper()
	f, err := d.TryStore(options...)
	if err != nil {
		d.t.Fatal(err)
	}
	return f
}

// TryLog opens Raft's log, which the caller closes.
func (d *SimDisk) TryLog() (*raftlog.RaftLog, error) {
	if err := os.MkdirAll(filepath.Dir(d.Path(LogFile)), 0o700); err != nil {
		return nil, err
	}
	return raftlog.Open(d.t.Context(), d, d.Path(LogFile))
}

func (d *SimDisk) OpenLog() *raftlog.RaftLog {
	d.t.Helper()
	l, err := d.TryLog()
	if err != nil {
		d.t.Fatal(err)
	}
	return l
}
