package consensus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster/muster/store"
)

// stallPause is the time between attempts at a write that has met a passing error.
const stallPause = 250 * time.Millisecond

// A disk is the health of the storage under the log and the database.
type disk struct {
	logger hclog.Logger
	// node is nil until Raft runs.
	node atomic.Pointer[Node]

	// failed ends with the error that stops the server.
	failed context.Context
	fail   context.CancelCauseFunc
	// stopping ends when the server shuts down, after which no write is retried.
	stopping     context.Context
	stopRetrying context.CancelFunc

	mu sync.Mutex
	// working ends, with the cause, while any write is stalled.
	working context.Context
	suspend context.CancelCauseFunc
	stalled int
}

func newDisk(logger hclog.Logger) *disk {
	d := &disk{logger: logger}
	d.failed, d.fail = context.WithCancelCause(context.Background())
	d.stopping, d.stopRetrying = context.WithCancel(context.Background())
	d.working, d.suspend = context.WithCancelCause(context.Background())
	return d
}

// stall returns a context that ends when a write stalls, or has ended because one is stalled.
func (d *disk) stall() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.working
}

// failure returns why the server has to stop, or nil.
func (d *disk) failure() error { return context.Cause(d.failed) }

// isOnlyVoter reports whether it is known that no other server could take over.
func (d *disk) isOnlyVoter() bool {
	n := d.node.Load()
	return n != nil && n.IsOnlyVoter()
}

// isLeader is false until Raft runs.
func (d *disk) isLeader() bool {
	n := d.node.Load()
	return n != nil && n.State() == raft.Leader
}

func isTransient(err error) bool { return store.Transient(err) || errors.Is(err, syscall.ENOSPC) }

// retry repeats a write for as long as its error is transient and the server is not stopping.
func (d *disk) retry(write func() error) error {
	err := write()
	if !isTransient(err) {
		return err
	}
	d.logger.Error("writes are suspended until the storage works again", "error", err)
	d.mu.Lock()
	d.stalled++
	d.suspend(fmt.Errorf("this server cannot write at present: %w", err))
	d.mu.Unlock()
	defer d.resume()
	for isTransient(err) {
		select {
		case <-d.stopping.Done():
			return err
		case <-time.After(stallPause):
			err = write()
		}
	}
	if err == nil {
		d.logger.Info("the storage works again")
	}
	return err
}

func (d *disk) resume() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stalled--
	if d.stalled == 0 {
		d.working, d.suspend = context.WithCancelCause(context.Background())
	}
}
