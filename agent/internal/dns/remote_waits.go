package dns

import (
	"errors"
	"sync"
)

// Of the queries that may wait at one time, these many may do so for one other datacenter, and for all of them.
const maxWaitingForOne, maxWaitingForOthers = maxWaiting / 4, maxWaiting / 2

var errTooManyRemote = errors.New("too many look-ups are waiting for other datacenters")

// RemoteWaits keeps the look-ups in a datacenter that has gone silent from taking the room of all
// others. A [Backend] has one. The zero value is ready, and may be used concurrently.
type RemoteWaits struct {
	mu     sync.Mutex
	total  int
	byName map[string]int
}

// Begin counts a wait until end is called, or refuses it.
func (w *RemoteWaits) Begin(datacenter string) (end func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.total == maxWaitingForOthers || w.byName[datacenter] == maxWaitingForOne {
		return nil, errTooManyRemote
	}
	if w.byName == nil {
		w.byName = map[string]int{}
	}
	w.total++
	w.byName[datacenter]++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.total--
		w.byName[datacenter]--
	}, nil
}
