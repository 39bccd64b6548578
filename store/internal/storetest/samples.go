package storetest

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/muster/muster/store/internal/archive"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/raftlog"
	"github.com/muster/muster/store/internal/sqlite"
)

func External(node, service string, status model.Status) catalog.Register {
	return catalog.Register{
		Node:     model.Node{Name: node, Address: "127.0.0.2"},
		Services: []model.Service{{ID: service, Name: service}},
		Checks:   []model.Check{{ID: service, ServiceID: service, Status: status}},
	}
}

func Nested(levels int) model.Opaque {
	config := map[string]any{}
	for range levels - 1 {
		config = map[string]any{"a": config}
	}
	return config
}

// LargeValue fills the write-ahead log in ten writes.
const LargeValue = sqlite.WALBytes / 10

// FillKeys writes count keys of a size under a prefix.
func (f Store) FillKeys(prefix string, count, size int) {
	f.T.Helper()
	for first := 0; first < count; first += 128 {
		var txn catalog.Txn
		for i := first; i < min(count, first+128); i++ {
			txn.Ops = append(txn.Ops, catalog.TxnOp{KV: &catalog.KVOp{Verb: catalog.VerbSet, Key: fmt.Sprintf("%s%05d", prefix, i), Value: make([]byte, size)}})
		}
		f.Do(txn)
	}
}

func (f Store) SetKey(ctx context.Context, key string, size int) error {
	_, err := f.Apply(ctx, catalog.KVOp{Verb: catalog.VerbSet, Key: key, Value: make([]byte, size)})
	return err
}

func AppendEntry(l *raftlog.RaftLog, index, size int) error {
	return l.StoreLog(&raft.Log{Index: uint64(index), Term: 1, Data: make([]byte, size)})
}

func WantRefusal(t *testing.T, err error, code model.Code, mention string) {
	t.Helper()
	if model.CodeOf(err) != code || !strings.Contains(fmt.Sprint(err), mention) {
		t.Errorf("got %v (%s), want %s with %q", err, model.CodeOf(err), code, mention)
	}
}

// LeaderSession is an ID for a session.
const LeaderSession = "5e551011-0000-4000-8000-00000000cafe"

func ServiceOnShared(id, name string) catalog.Register {
	return catalog.Register{Node: model.Node{Name: "shared", Address: "127.0.0.9"}, Services: []model.Service{{ID: id, Name: name}}}
}

func ProxyOnShared(p model.Proxy) catalog.Register {
	c := ServiceOnShared("proxy", "proxy")
	p.DestinationServiceName = "web"
	c.Services[0].Kind, c.Services[0].Proxy = model.ConnectProxy, p
	return c
}

func SetAndRead(key string, read catalog.TxnOp, times int) catalog.Txn {
	return catalog.Txn{Ops: append([]catalog.TxnOp{{KV: &catalog.KVOp{Verb: catalog.VerbSet, Key: key}}}, slices.Repeat([]catalog.TxnOp{read}, times)...)}
}

// ImportArchive makes a snapshot in dir from one of Muster's archives, which cannot be trusted.
// The caller removes the file.
func ImportArchive(ctx context.Context, upload io.Reader, dir string) (path string, err error) {
	err = engine.WithState(ctx, upload, dir, func(state *os.File, _ archive.SnapshotMeta) error {
		path, err = engine.ImportState(ctx, state.Name(), dir)
		return err
	})
	return path, err
}
