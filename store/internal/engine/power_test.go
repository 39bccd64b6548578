package engine_test

import (
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/raft"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/local"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/raftlog"
	"github.com/muster/muster/store/internal/sqlite"
	"github.com/muster/muster/store/internal/storetest"
)

var powerSeeds = flag.Uint64("power-seeds", 8, "how many seeds each test of power cuts runs")

// facts are what a file holds, such as "key 3" with a digest of its value.
type facts map[string]string

// A subject is an open file under test.
type subject interface {
	// change makes one random change, and records in want what that is to come to.
	change(r *rand.Rand, want facts) error
	// read returns the facts. It fails the test if the file has gone back on something else that it served.
	read() facts
	Close() error
}

// survivePowerCuts runs random changes until the power or a sync fails at a random point, opens the
// file again, and wants every acknowledged change in it. The one in flight may or may not be.
func survivePowerCuts(t *testing.T, seed uint64, file string, open func(*storetest.SimDisk) (subject, error)) {
	r := rand.New(rand.NewPCG(seed, 1))
	d := storetest.NewSimDisk(t, seed)
	acknowledged, inFlight := facts{}, facts{}
	for life := range 6 {
		switch r.IntN(4) {
		case 0:
			d.CutAfter(1 + r.IntN(150)) // about while the file is opened
		case 1:
			d.CutAfter(1 + r.IntN(6000))
		}
		s, err := open(d)
		if err != nil && d.HasPower() {
			t.Fatalf("life %d: %v", life, err)
		}
		if err != nil {
			d = d.Reboot()
			continue
		}
		t.Cleanup(func() { s.Close() }) // in case the test ends early
		found := s.read()
		if !maps.Equal(found, acknowledged) && !maps.Equal(found, inFlight) {
			t.Fatalf("life %d (-acknowledged +found):\n%s", life, cmp.Diff(acknowledged, found))
		}
		// It has been served now, so it must stay.
		acknowledged, inFlight = found, found

		calls := []storetest.SyncCall{{File: file + "-wal", BySQLite: false}, {File: file + "-wal", BySQLite: true}, {File: file, BySQLite: true}}
		if r.IntN(2) == 0 {
			d.FailSync(calls[r.IntN(len(calls))], r.IntN(3))
		}
		for range r.IntN(80) {
			inFlight = maps.Clone(acknowledged)
			if err = s.change(r, inFlight); err != nil {
				break
			}
			acknowledged = inFlight
			time.Sleep(time.Duration(r.IntN(3)) * sqlite.IdleAfter)
			synctest.Wait()
		}
		if err != nil && !strings.Contains(err.Error(), "a sync to disk failed") {
			t.Fatalf("life %d: %v", life, err)
		}
		// Half of the lives that still have power end with a restart, which keeps the kernel's cache.
		if r.IntN(2) == 0 {
			d.CutAfter(1)
		}
		s.Close()
		d.OnSync(nil)
		if !d.HasPower() {
			d = d.Reboot()
		}
	}
}

func forEachPowerSeed(t *testing.T, run func(t *testing.T, seed uint64)) {
	for seed := range *powerSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { run(t, seed) })
		})
	}
}

// randomValue is often large, so that the log fills and there are pages to give back.
func randomValue(r *rand.Rand) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%08x", r.Uint32()), []int{1, 1000, 60_000}[r.IntN(3)])
}

func digest(value []byte) string { return fmt.Sprint(len(value), "/", crc32.ChecksumIEEE(value)) }

func TestTheStoreSurvivesPowerCuts(t *testing.T) {
	forEachPowerSeed(t, func(t *testing.T, seed uint64) {
		var served uint64
		survivePowerCuts(t, seed, storetest.StateFile, func(d *storetest.SimDisk) (subject, error) {
			f, err := d.TryStore()
			return storeSubject{f, &served}, err
		})
	})
}

type storeSubject struct {
	storetest.Store
	// served is the highest index that a reader has been given, in any life.
	served *uint64
}

func (s storeSubject) change(r *rand.Rand, want facts) error {
	err := s.write(r, want)
	if position, err := s.Position(s.T.Context()); err == nil {
		*s.served = position.Index
	}
	return err
}

func (s storeSubject) write(r *rand.Rand, want facts) (err error) {
	ctx := s.T.Context()
	name, text := fmt.Sprint("n", r.IntN(40)), fmt.Sprint(r.Uint32())
	switch kind := r.IntN(40); {
	case kind == 0:
		maps.DeleteFunc(want, func(fact, _ string) bool { return strings.HasPrefix(fact, "key ") })
		_, err = s.Apply(ctx, catalog.KVOp{Verb: catalog.VerbDeleteTree, Key: "n"})
	case kind < 3:
		want["identity"] = text
		err = s.SetIdentity(ctx, local.Identity{NodeID: text, Mode: "standalone"})
	case kind < 6:
		want["token default"] = text
		err = s.SaveAgentToken(ctx, "default", text)
	case kind < 9:
		port := 1 + r.IntN(9999)
		want["service "+name] = fmt.Sprint(port)
		err = s.TryRegister(local.ServiceDefinition{Name: name, Port: port})
	case kind < 12 && want["output"] != "":
		want["session "+text] = "host"
		_, err = s.Apply(ctx, catalog.CreateSession{Session: catalog.Session{ID: text, Node: "host", Behavior: catalog.ReleaseKeys}})
	case kind < 18:
		want["output"] = text
		c := storetest.External("host", "web", model.Passing)
		c.Checks[0].Output = text
		_, err = s.Apply(ctx, c)
	default:
		value := randomValue(r)
		want["key "+name] = digest(value)
		_, err = s.Apply(ctx, catalog.KVOp{Verb: catalog.VerbSet, Key: name, Value: value})
	}
	return err
}

func (s storeSubject) read() facts {
	position, err := s.Position(s.T.Context())
	s.Check(err)
	if position.Index < *s.served {
		s.T.Fatalf("the index has gone back from %d to %d", *s.served, position.Index)
	}
	*s.served = position.Index

	type row struct {
		Name  string
		Value []byte
	}
	found := facts{}
	for _, r := range storetest.Column[row](s.Store, `SELECT key AS name, value FROM kv`) {
		found["key "+r.Name] = digest(r.Value)
	}
	for _, r := range storetest.Column[struct{ Name, Value string }](s.Store, `
		SELECT 'identity' AS name, node_id AS value FROM agent
		UNION ALL SELECT 'token ' || purpose, secret FROM agent_tokens
		UNION ALL SELECT 'service ' || id, port || '' FROM local_services
		UNION ALL SELECT 'session ' || id, node FROM sessions
		UNION ALL SELECT 'output', output FROM checks`) {
		found[r.Name] = r.Value
	}
	return found
}

func TestRaftsLogSurvivesPowerCuts(t *testing.T) {
	forEachPowerSeed(t, func(t *testing.T, seed uint64) {
		survivePowerCuts(t, seed, storetest.LogFile, func(d *storetest.SimDisk) (subject, error) {
			l, err := d.TryLog()
			return logSubject{l, t}, err
		})
	})
}

type logSubject struct {
	*raftlog.RaftLog
	t *testing.T
}

func (s logSubject) bounds() (first, last uint64) {
	first, err := s.FirstIndex()
	if err == nil {
		last, err = s.LastIndex()
	}
	if err != nil {
		s.t.Fatal(err)
	}
	return first, last
}

func (s logSubject) change(r *rand.Rand, want facts) error {
	first, last := s.bounds()
	remove := func(from, to uint64) error {
		for index := from; index <= to; index++ {
			delete(want, fmt.Sprint("entry ", index))
		}
		return s.DeleteRange(from, to)
	}
	switch kind := r.IntN(20); {
	case kind == 0 && first < last:
		return remove(first, last-1)
	case kind == 1 && first < last:
		return remove(last, last)
	case kind < 6:
		want["vote"] = fmt.Sprint(r.Uint32())
		return s.Set([]byte("vote"), []byte(want["vote"]))
	}
	entries := make([]*raft.Log, 1+r.IntN(2))
	for i := range entries {
		entries[i] = &raft.Log{Index: last + 1 + uint64(i), Term: 1, Data: randomValue(r)}
		want[fmt.Sprint("entry ", entries[i].Index)] = digest(entries[i].Data)
	}
	if r.IntN(2) == 0 {
		return s.StoreLogs(entries)
	}
	if err := s.Append(entries); err != nil {
		return err
	}
	return s.Sync()
}

func (s logSubject) read() facts {
	found := facts{}
	vote, err := s.Get([]byte("vote"))
	if err != nil {
		s.t.Fatal(err)
	}
	if vote != nil {
		found["vote"] = string(vote)
	}
	first, last := s.bounds()
	for index := max(first, 1); index <= last; index++ {
		var entry raft.Log
		if err := s.GetLog(index, &entry); err != nil {
			s.t.Fatalf("entry %d: %v", index, err)
		}
		found[fmt.Sprint("entry ", index)] = digest(entry.Data)
	}
	return found
}

func TestAPowerCutAtAnyStepOfTheFirstStartLeavesAFileThatOpens(t *testing.T) {
	for name, open := range map[string]func(*storetest.SimDisk) (io.Closer, error){
		"store": func(d *storetest.SimDisk) (io.Closer, error) { return d.TryStore() },
		"log":   func(d *storetest.SimDisk) (io.Closer, error) { return d.TryLog() },
	} {
		// On a real clock, goose would pause between its attempts at a disk without power.
		synctest.Test(t, func(t *testing.T) {
			// The steps that differ come first. The rest append to the log.
			const steps = 24
			for seed := range *powerSeeds * steps / 8 {
				step := 1 + int(seed%steps)
				d := storetest.NewSimDisk(t, seed)
				d.CutAfter(step)
				if opened, err := open(d); err == nil {
					opened.Close()
				}
				opened, err := open(d.Reboot())
				if err != nil {
					t.Fatalf("%s, after a cut at step %d: %v", name, step, err)
				}
				opened.Close()
			}
		})
	}
}

func TestOnlyWhatMovesTheIndexIsSynced(t *testing.T) {
	d := storetest.NewSimDisk(t, 0)
	f := d.OpenStore()
	f.Register(storetest.WithTTL("web", time.Hour))
	var syncs []int
	for _, output := range []string{"new", "new", "newer"} {
		before := d.SyncCount()
		f.Beat("web", model.Passing, output)
		syncs = append(syncs, d.SyncCount()-before)
	}
	if want := []int{1, 0, 1}; !slices.Equal(syncs, want) {
		t.Errorf("the heartbeats took %v syncs, want %v", syncs, want)
	}
}
