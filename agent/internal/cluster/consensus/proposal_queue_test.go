package consensus

import (
	"slices"
	"testing"

	"github.com/muster/muster/store"
)

func queued(t *testing.T, q *proposalQueue, size int, precondition func() error) *proposal {
	t.Helper()
	p := &proposal{data: make([]byte, size), precondition: precondition}
	if _, err := q.add(p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAFullQueueRefusesLargeCommandsAndLetsSmallOnesBy(t *testing.T) {
	var q proposalQueue
	value := make([]byte, 1<<20)
	var large []*proposal
	var err error
	for err == nil && len(large) < 1000 {
		large = append(large, &proposal{data: value})
		_, err = q.add(large[len(large)-1])
	}
	if store.CodeOf(err) != store.Overloaded || len(large) > largeQueueBytes>>20 {
		t.Fatalf("command %d of 1 MiB gave %v", len(large), err)
	}
	small := queued(t, &q, 100, nil)
	if first, second := q.take(), q.take(); !slices.Contains(slices.Concat(first, second), small) {
		t.Error("a small command waits for more than one large entry")
	}

	for _, p := range large {
		q.withdraw(p)
	}
	if entry := q.take(); len(entry) != 0 || q.large.bytes != 0 {
		t.Errorf("after their callers left, %d commands were proposed and %d bytes were held", len(entry), q.large.bytes)
	}
}

func TestSmallCommandsDoNotStarveLargeOnes(t *testing.T) {
	var q proposalQueue
	large := queued(t, &q, 1<<20, nil)
	for range 2 {
		queued(t, &q, 100, nil)
		if slices.Contains(q.take(), large) {
			return
		}
	}
	t.Error("the large command is still waiting")
}

func TestACommandWithAPreconditionHasAnEntryOfItsOwn(t *testing.T) {
	var q proposalQueue
	a, b := queued(t, &q, 1, nil), queued(t, &q, 1, nil)
	soleConfiguration := queued(t, &q, 1, func() error { return nil })
	c := queued(t, &q, 1, nil)
	for i, want := range [][]*proposal{{a, b}, {soleConfiguration}, {c}, nil} {
		if got := q.take(); !slices.Equal(got, want) {
			t.Errorf("entry %d has %d commands, want %d", i, len(got), len(want))
		}
	}
}

func TestASecondEntryWaitsUntilItIsWorthItsCost(t *testing.T) {
	var q proposalQueue
	add := func() (needsWorker bool) {
		needsWorker, err := q.add(&proposal{data: make([]byte, 1)})
		check(t, err)
		return needsWorker
	}
	if !add() || len(q.take()) != 1 {
		t.Fatal("the first command waits")
	}
	for count := 1; count <= minSecondEntry; count++ {
		if add() != (count == minSecondEntry) {
			t.Fatalf("command %d is wrong about a second worker", count)
		}
	}
	second := q.take()
	add()
	// Whichever worker is done first ends, and the other takes the last command.
	if a, b := q.take(), q.take(); len(second) != minSecondEntry || len(a) != 0 || len(b) != 1 || q.workers != 1 {
		t.Errorf("the entries have %d, %d and %d commands, and %d workers are left", len(second), len(a), len(b), q.workers)
	}
}
