package engine

import (
	"context"
	"sync"

	"github.com/muster/muster/store/internal/model"
)

// ContendedBy is for commands that compete for something that only one can have, as for a lock. subject
// names that thing, or is empty for a command that competes for none. lost reports whether, with the rows
// as they are, the command would change nothing and have the zero result. The leader answers such a
// command as a read, so a crowd of contenders costs the log one entry.
func (d CommandDefinition[C, R]) ContendedBy(subject func(C) string, lost func(C, Admission) (bool, error)) CommandDefinition[C, R] {
	d.t.subject = func(c Command) string { return subject(c.(C)) }
	d.t.lost = func(c Command, a Admission) (bool, error) { return lost(c.(C), a) }
	return d
}

// contests has a channel for each subject whose first contender is under way, which is closed when that is done.
type contests struct{ bySubject sync.Map }

// enter returns at once to the first contender for a subject, who calls leave when it has won or lost.
// The others wait for that, as they would find the subject free until the winner has been applied.
func (c *contests) enter(ctx context.Context, subject string) (leave func(), err error) {
	done := make(chan struct{})
	first, taken := c.bySubject.LoadOrStore(subject, done)
	if !taken {
		return sync.OnceFunc(func() {
			c.bySubject.Delete(subject)
			close(done)
		}), nil
	}
	select {
	case <-first.(chan struct{}):
		return func() {}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// commitUnlessLost sends a contender to the log only if it may win.
//
// That is for a request's first attempt alone. A later one has to leave its outcome in the log:
//
//  1. The first attempt is held up on its way, and the caller's agent sends a second.
//  2. The second finds the lock held, and the caller is told that it has lost.
//  3. The lock is released. The first attempt arrives, and would take it for a caller who does not know.
func (e *Engine) commitUnlessLost(ctx context.Context, p model.Permit, c Command, assumed []assumption, log *Log) (any, error) {
	t := typeOf(c)
	leave, err := e.contests.enter(ctx, t.subject(c))
	if err != nil {
		return nil, err
	}
	defer leave()
	lost, err := t.lost(c, Admission{ctx, e})
	if err != nil {
		return nil, err
	}
	if !lost {
		return e.commit(ctx, p, c, assumed, log)
	}
	leave()
	// Another leader may have seen a release.
	if err := log.Verify(ctx); err != nil {
		return nil, err
	}
	return t.zeroResult, nil
}
