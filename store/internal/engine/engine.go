package engine

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// Options configure a [Engine]. The functions are how the domains take part in its work.
// All but CheckRules are called by the writer.
type Options struct {
	// Path is the database file. If it is empty, the database is in memory.
	Path  string
	Files sqlite.FileSystem
	// Standalone means that there is no log, so a restore has to move the indexes on by itself.
	Standalone bool
	// MaxAnswerSize bounds the data in one answer, in bytes. With 0, the default holds.
	MaxAnswerSize int
	// CheckRules is offered to the commands whose rights are checked. It may be nil.
	CheckRules func(rules string) error

	// KeepChanges bounds the recorded changes of the commands that are submitted here. With 0 none is recorded.
	KeepChanges int

	// LastSequence returns where [LocalTx.NextSequence] goes on from.
	LastSequence func(*sqlite.Conn) (int64, error)
	// Record stores an event of the request.
	Record func(*LocalTx, model.Event) error
	// RecordChanges stores what some requests have noted. Servers batch differently, so the rows
	// must not depend on where one call ends and the next begins. A request is never split.
	RecordChanges func(*Tx, []NotedChange) error
	// AfterRestore runs in the transaction that has restored a standalone agent's catalog.
	AfterRestore func(*LocalTx) error
	// BeforeSync is told of a commit as soon as SQLite shows it, and OnCommit once it may be
	// acknowledged, before the answers go out. Neither may block.
	BeforeSync, OnCommit func(*Commit)
	// OnFailure is called once, when nothing can be acknowledged any more. It may be nil.
	OnFailure func(error)
}

// A Engine applies commands to an open database, and answers queries from it. Its methods may
// be called concurrently.
type Engine struct {
	contests contests
	opts     Options
	clock    clock
	self     atomic.Pointer[model.Node]

	db     *sqlite.DB
	cache  *cache.Cache
	writer *writer

	closeOnce func() error
}

// Open opens the database, and starts the writer.
func Open(ctx context.Context, opts Options) (*Engine, error) {
	db, err := sqlite.Open(ctx, opts.Files, opts.Path, opts.OnFailure)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, clock: newClock(), db: db, cache: cache.New(db.Err)}
	e.self.Store(&model.Node{})
	e.writer, err = startWriter(ctx, e)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	e.closeOnce = sync.OnceValue(func() error {
		e.writer.stop()
		return db.Close()
	})
	return e, nil
}

// Close waits for the reads and the write in progress, and closes the database.
func (e *Engine) Close() error { return e.closeOnce() }

// SetNode tells the store which node its local services belong to.
func (e *Engine) SetNode(self model.Node) { e.self.Store(&self) }

// Node returns what [Engine.SetNode] was told, which the caller must not modify.
func (e *Engine) Node() *model.Node { return e.self.Load() }

// Path returns the absolute path of the database, or "" if it is in memory.
func (e *Engine) Path() string {
	if path, err := filepath.Abs(e.opts.Path); err == nil && e.opts.Path != "" {
		return path
	}
	return e.opts.Path
}

// Now returns the time on the clock that deadlines are measured by.
func (e *Engine) Now() time.Time { return time.UnixMilli(e.clock.now()) }

// A clock is wall time at start plus monotonic time since, so stepping the system's clock
// moves no deadline.
type clock struct{ start time.Time }

func newClock() clock { return clock{start: time.Now()} }

// now returns Unix milliseconds.
func (c clock) now() int64 { return (c.start.UnixNano() + int64(time.Since(c.start))) / 1e6 }
