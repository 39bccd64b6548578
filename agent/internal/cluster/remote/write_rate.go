package remote

import (
	"sync"
	"time"

	"github.com/muster/muster/agent/internal/loop"
)

// A client is busy for busyFor after it has sent busyWrites within a second.
//
// A busy client connects to the leader, which spares each write and read the hop through a follower.
// The leader has to serve those in any case, and the rate at which it can bounds how many clients are busy.
const (
	busyWrites = 64
	busyFor    = 10 * time.Second
)

// A writeRate tells whether a client is busy.
type writeRate struct {
	// turnedBusy is raised when the client becomes so.
	turnedBusy loop.Signal

	mu sync.Mutex
	// count is how many writes there have been since windowStart.
	count       int
	windowStart time.Time
	busyUntil   time.Time
}

func (w *writeRate) note() {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Sub(w.windowStart) > time.Second {
		w.windowStart, w.count = now, 0
	}
	w.count++
	if w.count != busyWrites {
		return
	}
	if now.After(w.busyUntil) {
		w.turnedBusy.Raise()
	}
	w.busyUntil = now.Add(busyFor)
}

func (w *writeRate) busy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Now().Before(w.busyUntil)
}
