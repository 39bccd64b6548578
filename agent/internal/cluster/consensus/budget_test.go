package consensus

import (
	"bytes"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster/muster/store"
)

const largeEntry = 700 << 10

// fillLog returns a log with the commands at the indexes from 1 on.
func fillLog(t *testing.T, stored raft.LogStore, count int, data []byte) *boundedLog {
	log, err := newBoundedLog(stored)
	check(t, err)
	for i := range count {
		check(t, log.StoreLog(&raft.Log{Index: uint64(i + 1), Term: 1, Data: data}))
	}
	return log
}

// getAll reads the log as Raft does.
func getAll(t *testing.T, log *boundedLog) (entries []*raft.Log) {
	first, last, err := logRange(log)
	check(t, err)
	for index := first; index <= last; index++ {
		entry := new(raft.Log)
		check(t, log.GetLog(index, entry))
		entries = append(entries, entry)
	}
	return entries
}

func sizeOf(entries []*raft.Log) (size int) {
	for _, entry := range entries {
		size += len(entry.Data)
	}
	return size
}

func TestRaftHoldsNoDataOfLargeEntries(t *testing.T) {
	stored, data := raft.NewInmemStore(), make([]byte, largeEntry)
	written := fillLog(t, stored, maxBatch, data)
	if size := sizeOf(written.cache); size > cachedBytes || size < cachedBytes-largeEntry {
		t.Errorf("the cache holds %d bytes", size)
	}
	reopened, err := newBoundedLog(stored)
	check(t, err)
	for _, log := range []*boundedLog{written, reopened} {
		entries := getAll(t, log)
		if size := sizeOf(entries); size != 0 {
			t.Errorf("Raft was handed %d bytes", size)
		}
		for _, entry := range entries {
			whole, err := log.load(entry)
			if err != nil || whole.Index != entry.Index || !bytes.Equal(whole.Data, data) {
				t.Fatalf("entry %d does not load: %v", entry.Index, err)
			}
		}
	}
}

func TestAnEntryThatWasReplacedDoesNotLoad(t *testing.T) {
	log := fillLog(t, raft.NewInmemStore(), 3, make([]byte, largeEntry))
	before := getAll(t, log)
	check(t, log.DeleteRange(2, 3))
	check(t, log.StoreLog(&raft.Log{Index: 2, Term: 2, Data: []byte("new")}))
	for _, entry := range before[1:] {
		if _, err := log.load(entry); err == nil {
			t.Errorf("entry %d of the old term was loaded", entry.Index)
		}
	}
	if now := getAll(t, log); len(now) != 2 || now[1].Term != 2 || string(now[1].Data) != "new" {
		t.Errorf("the log ends with %+v", now[len(now)-1])
	}
}

type deletionRecorder struct {
	raft.LogStore
	deleted []indexRange
}

func (r *deletionRecorder) DeleteRange(from, to uint64) error {
	r.deleted = append(r.deleted, indexRange{from, to})
	return r.LogStore.DeleteRange(from, to)
}

func TestDeletionGoesInStepsFromTheEndOfTheLog(t *testing.T) {
	stored := &deletionRecorder{LogStore: raft.NewInmemStore()}
	log := fillLog(t, stored, 10, make([]byte, maxDeleteBytes/2))
	check(t, log.DeleteRange(1, 4))
	check(t, log.DeleteRange(6, 10))
	if got, want := fmt.Sprint(stored.deleted), "[{1 2} {3 4} {10 10} {8 9} {6 7}]"; got != want {
		t.Errorf("deleted %s, want %s", got, want)
	}
}

func listeningTransport(t *testing.T, log *boundedLog) *transport {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	transport := newTransport(Options{Layer: plainLayer{listener}, Locate: func(string) string { return "" }, Logger: hclog.NewNullLogger()},
		&storage{log: log, syncing: new(syncingLog)}, nil)
	t.Cleanup(func() {
		transport.CloseStreams()
		transport.Close()
	})
	return transport
}

func TestAMessageHoldsOneBatchOfEntries(t *testing.T) {
	log := fillLog(t, raft.NewInmemStore(), maxBatch, make([]byte, largeEntry))
	leader, follower := listeningTransport(t, log), listeningTransport(t, nil)
	pipeline, err := leader.AppendEntriesPipeline("follower", follower.LocalAddr())
	check(t, err)
	defer pipeline.Close()

	for name, send := range map[string]func(*raft.AppendEntriesRequest) error{
		"alone": func(request *raft.AppendEntriesRequest) error {
			return leader.AppendEntries("follower", follower.LocalAddr(), request, new(raft.AppendEntriesResponse))
		},
		"in a pipeline": func(request *raft.AppendEntriesRequest) error {
			_, err := pipeline.AppendEntries(request, new(raft.AppendEntriesResponse))
			return err
		},
	} {
		request, sent := &raft.AppendEntriesRequest{Entries: getAll(t, log)}, make(chan error)
		go func() { sent <- send(request) }()
		rpc := <-follower.NetworkTransport.Consumer()
		rpc.Respond(&raft.AppendEntriesResponse{Success: true}, nil)
		check(t, <-sent)

		const fit = maxBatchBytes / largeEntry
		if received := rpc.Command.(*raft.AppendEntriesRequest).Entries; len(received) != fit || sizeOf(received) != fit*largeEntry {
			t.Errorf("%s: %d entries of %d bytes arrived, want %d whole ones", name, len(received), sizeOf(received), fit)
		}
		if len(request.Entries) != fit || sizeOf(request.Entries) != 0 {
			t.Errorf("%s: Raft is left with %d entries of %d bytes", name, len(request.Entries), sizeOf(request.Entries))
		}
	}
}

func TestATransactionHoldsOneBatchOfEntries(t *testing.T) {
	var commits atomic.Int64
	db := openMemoryStore(t, store.Options{OnCommit: func(store.Commit) { commits.Add(1) }})
	log := fillLog(t, raft.NewInmemStore(), 11, setKey(t, db, "key", 500<<10))
	m := &fsm{store: db, log: log, syncing: new(syncingLog), disk: newDisk(hclog.NewNullLogger()), applied: 1}

	for i, response := range m.ApplyBatch(getAll(t, log)) {
		if outcomes, _ := response.([]store.Outcome); len(outcomes) != min(i, 1) {
			t.Errorf("entry %d came to %v", i+1, response)
		}
	}
	position, err := db.Position(t.Context())
	if err != nil || position.Applied != 11 || commits.Load() != 2 {
		t.Errorf("got to %+v (%v) in %d transactions, want entry 11 in 2", position, err, commits.Load())
	}
}

func TestTheLogIsCompactedByBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget, value = 1 << 20, 96 << 10 // eight entries fill the budget
		n := startSole(t, newFaultyLog())
		letElectionsPass()
		snapshots := map[uint64]bool{}
		write := func(count int, key func(i int) string) {
			clear(snapshots)
			for i := range count {
				check(t, n.Apply(setKey(t, n.opts.Store, key(i), value), 0).Error())
				check(t, n.compact(t.Context(), budget))
				newest, err := n.storage.snapshots.newest()
				check(t, err)
				snapshots[newest.Index] = true
			}
		}
		sameKey := func(int) string { return "key" }
		expectSize := func(what string, atLeast, atMost int64) {
			t.Helper()
			if size := n.storage.log.bytesAfter(0); size < atLeast || size > atMost {
				t.Errorf("%s, the log has %d bytes, want %d to %d", what, size, atLeast, atMost)
			}
		}

		write(24, sameKey)
		expectSize("with a small database", budget/2, budget*5/4)

		n.transport.followers.note("slow", progress{needs: n.LastIndex(), installing: true})
		write(40, sameKey)
		expectSize("while a follower catches up", 3*budget, catchUpFactor*budget)
		n.transport.followers.note("slow", progress{needs: 1})
		time.Sleep(2 * peerTimeout)
		write(1, sameKey)
		expectSize("once the follower is silent", budget/2, budget*5/4)

		write(96, func(i int) string { return fmt.Sprint("key", i) })
		write(32, sameKey)
		if len(snapshots) > 2 {
			t.Errorf("4 MiB of entries led to %d snapshots of a database of 9 MiB", len(snapshots)-1)
		}
	})
}
