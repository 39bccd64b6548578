package consensus

import (
	"container/list"
	"sync"

	"github.com/muster/muster/store"
)

const (
	// maxInFlight lets one entry be replicated while another is applied. An entry costs the servers as
	// much as a dozen small commands, so the second waits for minSecondEntry of them, or for the first to end.
	maxInFlight    = 2
	minSecondEntry = 16
	// maxEntryBytes is the size past which an entry takes no further command.
	maxEntryBytes = 128 << 10

	// A command of more than largeCommandBytes waits in a queue of its own. Each queue has a budget,
	// in which a command also counts for the request that is waiting on it.
	largeCommandBytes = 16 << 10
	smallQueueBytes   = 16 << 20
	largeQueueBytes   = 48 << 20
	waiterBytes       = 4 << 10
)

// A proposal is one command on its way into the log.
type proposal struct {
	data []byte
	// precondition, if set, gives the command an entry of its own. See [Term.Commit].
	precondition func() error
	// done is closed once outcome or err is set.
	done    chan struct{}
	outcome store.Outcome
	err     error

	// waiting is its place in its lane until it is taken. It is guarded by proposalQueue.mu.
	waiting *list.Element
}

func (p *proposal) weight() int { return len(p.data) + waiterBytes }

// A lane is the queue of either the small or the large commands.
type lane struct {
	list.List
	bytes int
}

func (l *lane) remove(p *proposal) {
	l.Remove(p.waiting)
	l.bytes -= p.weight()
	p.waiting = nil
}

// A proposalQueue holds the commands that Raft has yet to be given. Small and large ones take turns,
// so a small one waits for one large entry at most, however many are queued.
type proposalQueue struct {
	mu           sync.Mutex
	small, large lane
	largeIsNext  bool
	// workers counts the goroutines that are calling take.
	workers int
}

func (q *proposalQueue) laneOf(p *proposal) (_ *lane, budget int) {
	if len(p.data) > largeCommandBytes {
		return &q.large, largeQueueBytes
	}
	return &q.small, smallQueueBytes
}

// add queues a proposal. If needsWorker is set, the caller starts a goroutine that calls take until
// that returns nothing.
func (q *proposalQueue) add(p *proposal) (needsWorker bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l, budget := q.laneOf(p)
	if l.Len() > 0 && l.bytes+p.weight() > budget {
		return false, store.Errorf(store.Overloaded, "Too many writes: the leader's queue has reached its limit of %d MiB", budget>>20)
	}
	p.waiting = l.PushBack(p)
	l.bytes += p.weight()
	if q.workers == maxInFlight || q.workers > 0 && !q.fillsSecondEntry() {
		return false, nil
	}
	q.workers++
	return true, nil
}

func (q *proposalQueue) fillsSecondEntry() bool {
	return q.small.Len() >= minSecondEntry || q.large.Len() > 0
}

// withdraw drops a proposal whose caller has gone, unless it has been taken.
func (q *proposalQueue) withdraw(p *proposal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.waiting != nil {
		l, _ := q.laneOf(p)
		l.remove(p)
	}
}

// take returns the commands of the next entry. If there is none, the worker has to end.
func (q *proposalQueue) take() (entry []*proposal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.workers > 1 && !q.fillsSecondEntry() {
		q.workers-- // the other worker comes back for these
		return nil
	}
	l := &q.small
	largeHasTurn := q.largeIsNext && q.large.Len() > 0
	if largeHasTurn || q.small.Len() == 0 {
		l = &q.large
	}
	q.largeIsNext = l == &q.small
	size := 0
	for l.Len() > 0 && size < maxEntryBytes {
		p := l.Front().Value.(*proposal)
		if len(entry) > 0 && (p.precondition != nil || entry[0].precondition != nil) {
			break
		}
		l.remove(p)
		entry = append(entry, p)
		size += len(p.data)
	}
	if len(entry) == 0 {
		q.workers--
	}
	return entry
}
