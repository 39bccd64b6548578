// Package lock runs a command under a mutex or a semaphore kept in the KV store.
//
// Keys, flags and values are those of Consul's recipes, so Consul's clients can
// contend for the same lock. A waiter outlasts any fault that may pass. A holder
// that cannot confirm its lock stops its command before the servers could give
// the lock to someone else.
package lock

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	// longPoll is how long a blocking read is parked.
	longPoll = 15 * time.Second
	// refusedPoll is how soon a refused claim is made again. The end of a
	// lock-delay changes no key, so no blocking read would report it.
	refusedPoll = time.Second
	// lastAttempt is how long an attempt under way may run past the timeout.
	// It lets the shortest timeout still take a free lock.
	lastAttempt = 2 * time.Second
	// releaseTimeout bounds the retries of a release. They are worth an
	// election's wait: a lock left behind is stuck until its session expires.
	releaseTimeout = 15 * time.Second
)

// ErrTimeout reports that the lock was not acquired within [Options.Timeout].
var ErrTimeout = errors.New("timed out waiting for the lock")

// Options describe a lock and how to contend for it.
type Options struct {
	Prefix      string        // the folder that holds the lock's keys
	Limit       int           // holders at a time; more than one makes a semaphore
	SessionName string        // shown in the list of sessions
	Timeout     time.Duration // how long to wait; zero is forever

	// MonitorRetries is how many failed reads in a row a holder retries. If it
	// is negative, or large, the holder retries for as long as that is safe.
	MonitorRetries int

	// Retrying, if set, is told of the first error in each run of failures while waiting.
	Retrying func(error)
}

// Key returns the key at which contenders for prefix meet.
func Key(prefix string) string {
	return strings.TrimPrefix(path.Join(prefix, api.DefaultSemaphoreKey), "/")
}

// A recipe is a way to lay out a lock in the KV store. Any method may be
// repeated after an error, whether or not the failed call took effect.
type recipe interface {
	// behavior says what is to become of a session's keys when it ends.
	behavior() string
	// look reads the lock as session sees it.
	look(q *api.QueryOptions, session string) (view, error)
	// release gives up whatever session holds, and removes keys that nobody needs.
	release(ctx context.Context, session string) error
}

// A view is the state of a lock at one index.
type view struct {
	index uint64 // zero if there is nothing to block on
	held  bool   // by the session that looked
	token uint64 // if held

	// claim makes the next write towards holding the lock, and reports whether
	// it was accepted. It is nil if the lock is held or there is no room.
	claim func(context.Context) (bool, error)
}

// A Lock is a mutex or a semaphore slot that has been acquired.
type Lock struct {
	opts    Options
	recipe  recipe
	session *session
	view    view // the one that first showed the lock as held
}

// Acquire waits for the lock. It retries server errors, broken connections and
// requests that hang, and replaces a session that is lost, until the timeout
// passes or ctx ends. The caller must call [Lock.Release].
func Acquire(ctx context.Context, client *api.Client, opts Options) (*Lock, error) {
	w := waiter{client: client, delays: newBackOff(), Lock: Lock{opts: opts, recipe: mutex{client, Key(opts.Prefix)}}}
	if opts.Limit > 1 {
		w.recipe = semaphore{client, Key(opts.Prefix), opts.Limit}
	}
	if opts.Timeout > 0 {
		w.giveUp = time.Now().Add(opts.Timeout)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, w.giveUp.Add(lastAttempt), ErrTimeout)
		defer cancel()
	}
	err := w.wait(ctx)
	if err == nil {
		return &w.Lock, nil
	}
	if w.session != nil {
		// A claim whose answer was lost may have won. If this fails too, the session expires.
		_ = w.release(lastAttempt)
	}
	return nil, err
}

// Token returns the fencing token: the index at which the lock was acquired.
// Each holder's token is greater than those of all the holders before it.
func (l *Lock) Token() uint64 { return l.view.token }

// Release gives the lock up and ends its session.
func (l *Lock) Release() error { return l.release(releaseTimeout) }

func (l *Lock) release(timeout time.Duration) error {
	defer l.session.stopRenewing()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	// The keys go first: ending a session that holds one starts a lock-delay.
	err := retry(ctx, func(ctx context.Context) error { return l.recipe.release(ctx, l.session.id) })
	if err != nil {
		return err
	}
	_ = retry(ctx, l.session.destroy) // it holds nothing now, and would expire
	return nil
}

// look reads the lock, first waiting up to wait for a change after index.
func (l *Lock) look(ctx context.Context, index uint64, wait time.Duration) (view, error) {
	q := &api.QueryOptions{RequireConsistent: true}
	timeout := requestTimeout
	if index > 0 && wait > 0 {
		q.WaitIndex, q.WaitTime = index, wait
		timeout += wait
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return l.recipe.look(q.WithContext(ctx), l.session.id)
}
