package consensus

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An isolatedLayer is a network with nobody else on it.
type isolatedLayer struct {
	closed chan struct{}
	close  func()
}

func newIsolatedLayer() *isolatedLayer {
	closed := make(chan struct{})
	return &isolatedLayer{closed, sync.OnceFunc(func() { close(closed) })}
}

func (l *isolatedLayer) Accept() (net.Conn, error) {
	<-l.closed
	return nil, net.ErrClosed
}

func (l *isolatedLayer) Close() error {
	l.close()
	return nil
}

func (*isolatedLayer) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8300} }

func (*isolatedLayer) Dial(raft.ServerAddress, time.Duration) (net.Conn, error) {
	return nil, net.ErrClosed
}

// A faultyLog is a log in memory whose reads and writes can be made to fail.
type faultyLog struct {
	memoryLog
	reads, writes atomic.Pointer[error]
}

func newFaultyLog() *faultyLog { return &faultyLog{memoryLog: memoryLog{raft.NewInmemStore()}} }

func (l *faultyLog) GetLog(index uint64, entry *raft.Log) error {
	if err := l.reads.Load(); err != nil {
		return *err
	}
	return l.memoryLog.GetLog(index, entry)
}

func (l *faultyLog) StoreLogs(entries []*raft.Log) error {
	if err := l.writes.Load(); err != nil {
		return *err
	}
	return l.memoryLog.StoreLogs(entries)
}

func (l *faultyLog) Append(entries []*raft.Log) error { return l.StoreLogs(entries) }

func (l *faultyLog) SetUint64(key []byte, value uint64) error {
	if err := l.writes.Load(); err != nil {
		return *err
	}
	return l.memoryLog.SetUint64(key, value)
}

func openMemoryStore(t *testing.T, opts store.Options) *store.Store {
	db, err := store.Open(t.Context(), opts)
	check(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// startSole starts a server with an empty database, which founds a cluster if the log is empty too.
// It needs a synctest bubble.
func startSole(t *testing.T, log appendLog) *Node {
	cfg := config.Default().Cluster
	cfg.Bootstrap = true
	opts := Options{
		ID: "self", Config: &cfg, Store: openMemoryStore(t, store.Options{}), Layer: newIsolatedLayer(),
		Locate: func(string) string { return "" }, Logger: hclog.NewNullLogger(),
	}
	s, err := newStorage(opts, newDisk(opts.Logger), log, func() error { return nil })
	check(t, err)
	n, err := start(t.Context(), opts, s)
	check(t, err)
	t.Cleanup(func() { check(t, n.Close()) })
	return n
}

// letElectionsPass moves the fake clock past several election timeouts.
func letElectionsPass() { time.Sleep(time.Minute) }

// setKey returns the data of an entry that sets a key to a value of some size.
func setKey(t *testing.T, db *store.Store, key string, size int) []byte {
	message, err := store.EncodeCommand(store.KVOp{Verb: store.VerbSet, Key: key, Value: bytes.Repeat([]byte{'v'}, size)})
	check(t, err)
	data, err := db.EncodeEntry(message, "")
	check(t, err)
	return data
}

func hasKey(t *testing.T, db *store.Store, key string) bool {
	entry, err := store.Get(context.Background(), db, store.Unrestricted, store.GetKey{Key: key})
	check(t, err)
	return entry != nil
}
