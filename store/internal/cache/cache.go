package cache

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/muster/muster/store/internal/model"
)

// entryWeight is about what an entry takes apart from its answer and its topics.
const entryWeight = 512

// A Key is equal for the callers who may share an answer.
type Key struct {
	// Query is a comparable value.
	Query  any
	Permit string
}

// A loadFunc reads an answer in a snapshot that has every published commit. It also returns the
// topics that the answer, or the error, has depended on. The cache keeps that slice.
type loadFunc func() (*Answer, []Topic, error)

// An entry is one reading of one query, shared by everyone who asks until a topic of it changes.
type entry struct {
	key Key

	// loaded is closed once answer, err and abandoned are set.
	loaded chan struct{}
	answer *Answer
	err    error
	// abandoned means that err is there because the reader who was loading the answer has left.
	abandoned bool
	// changed is closed once the commit outdatedBy has been published.
	changed chan struct{}

	// The rest is guarded by Cache.mu.
	topics topicSet
	// outdatedBy is the number of the first commit that may have changed the answer, or 0.
	outdatedBy uint64
	// readers hold on to the answer. Watchers need only changed, so it can be evicted under them.
	readers, watchers int
	// reused means that it has had a second reader, or a watcher.
	reused bool
	weight int
	idle   *list.Element
}

// A Cache shares answers between readers, and wakes their watchers. Its methods may be called
// concurrently, but one commit ends before the next begins.
type Cache struct {
	// failure returns why commits may have missed the disk, or nil.
	failure func() error

	mu         sync.Mutex
	current    map[Key]*entry
	dependents dependents
	idle       lru
	// pauseTimer calls [Cache.dropUnused]. It is nil until the first load.
	pauseTimer *time.Timer
	commits    recentCommits
	// dirty are the entries that the commit under way has outdated.
	dirty []*entry
	// published, if anyone waits for it, is closed at the end of that commit.
	published chan struct{}
}

// New takes the function that tells, after a commit, whether it may have missed the disk.
func New(failure func() error) *Cache {
	return &Cache{
		failure: failure, current: map[Key]*entry{}, dependents: newDependents(),
		commits: recentCommits{loads: map[uint64]int{}},
	}
}

// Get returns the answer that all readers of the key have, and loads it if there is none. With
// watch set, the caller closes the result.
func (c *Cache) Get(ctx context.Context, key Key, watch bool, load loadFunc) (Watch, error) {
	e, mustLoad, arrived := c.acquire(key)
	for {
		if mustLoad {
			c.load(ctx, e, load)
		} else if err := waitFor(ctx, e.loaded); err != nil {
			c.release(e, false)
			return Watch{}, err
		}
		c.mu.Lock()
		// A reader's own load is within its call, and so as good as any answer that it could get.
		tooOld := !mustLoad && e.outdatedBy != 0 && e.outdatedBy <= arrived
		answer := e.answer
		c.releaseLocked(e, watch && !tooOld && e.err == nil)
		c.mu.Unlock()

		switch {
		case tooOld:
			if err := waitFor(ctx, e.changed); err != nil {
				return Watch{}, err
			}
		case e.err == nil:
			return Watch{Answer: answer, cache: c, entry: e}, nil
		case mustLoad:
			return Watch{}, e.err
		case e.abandoned:
			// The caller who was reading for all has left, so another takes over.
		case model.CodeOf(e.err) == model.Denied:
			// A refusal for want of a right names the token that met it, so each caller gets its own.
		default:
			return Watch{}, e.err
		}
		e, mustLoad, _ = c.acquire(key)
	}
}

// waitFor prefers a closed channel to an ended context, which a caller has who will not wait.
func waitFor(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// acquire makes the caller a reader of the key's entry, which it has to load if that is new.
// arrived is the last commit that has begun.
func (c *Cache) acquire(key Key) (e *entry, isNew bool, arrived uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e = c.current[key]
	if e == nil {
		e, isNew = &entry{key: key, loaded: make(chan struct{}), changed: make(chan struct{})}, true
		c.current[key] = e
	}
	c.idle.remove(e)
	e.reused = !isNew
	e.readers++
	return e, isNew, c.commits.begun
}

// load fills a new entry, and checks it against the commits that have overlapped the read.
func (c *Cache) load(ctx context.Context, e *entry, load loadFunc) {
	defer close(e.loaded)
	c.mu.Lock()
	seen := c.commits.startLoad()
	c.mu.Unlock()

	answer, dependencies, err := load()
	topics := newTopicSet(dependencies)
	e.answer, e.err, e.abandoned = answer, err, err != nil && ctx.Err() != nil

	c.mu.Lock()
	outdatedBy := c.commits.endLoad(seen, topics)
	e.outdatedBy = outdatedBy
	switch {
	case outdatedBy != 0:
	case err != nil:
		c.remove(e)
	default:
		e.weight = entryWeight + len(topics)*topicSize + answer.weight
		answer.grew = func(bytes int) { c.grow(e, bytes) }
		c.dependents.add(e, topics)
		c.restartPauseTimer()
	}
	c.mu.Unlock()
	if outdatedBy == 0 {
		return
	}

	// The read may have seen a commit that is not on disk yet. Other readers wait with this one, so
	// its leaving must not end the wait.
	_ = c.AwaitCommit(context.Background())
	if e.err == nil {
		e.err = c.failure()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(e)
	close(e.changed)
}

// Peek returns the answer for the key if it is in memory, and otherwise nil. It never waits.
func (c *Cache) Peek(key Key) *Answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.current[key]
	// An entry has topics only once its load has succeeded.
	if e == nil || e.topics == nil || e.outdatedBy != 0 {
		return nil
	}
	e.reused = true
	if e.idle != nil {
		c.idle.order.MoveToFront(e.idle)
	}
	return e.answer
}

func (c *Cache) release(e *entry, watching bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseLocked(e, watching)
}

// releaseLocked ends a reading. If the reader stays as a watcher, it calls unwatch later.
func (c *Cache) releaseLocked(e *entry, watching bool) {
	if watching {
		e.watchers++
		e.reused = true
	}
	e.readers--
	if e.readers == 0 && e.outdatedBy == 0 && c.current[e.key] == e {
		c.idle.add(e)
		c.evict()
	}
}

func (c *Cache) unwatch(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.watchers--
	if e.watchers == 0 && c.current[e.key] != e {
		c.dependents.remove(e)
	}
}

// grow accounts for a rendering of the entry's answer.
func (c *Cache) grow(e *entry, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.weight += bytes
	if e.idle != nil {
		c.idle.bytes += bytes
		c.evict()
	}
}

func (c *Cache) evict() {
	for e := c.idle.excess(); e != nil; e = c.idle.excess() {
		c.drop(e)
	}
}

func (c *Cache) restartPauseTimer() {
	if c.pauseTimer == nil {
		c.pauseTimer = time.AfterFunc(loadPause, c.dropUnused)
	} else {
		c.pauseTimer.Reset(loadPause)
	}
}

func (c *Cache) dropUnused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for element := c.idle.order.Front(); element != nil; {
		e := element.Value.(*entry)
		element = element.Next()
		if !e.reused {
			c.drop(e)
		}
	}
}

// drop forgets an idle answer. Its watchers are still woken.
func (c *Cache) drop(e *entry) {
	c.idle.remove(e)
	delete(c.current, e.key)
	e.answer = nil
	if e.watchers == 0 {
		c.dependents.remove(e)
	}
}

// remove keeps new readers and further commits from the entry.
func (c *Cache) remove(e *entry) {
	if c.current[e.key] == e {
		delete(c.current, e.key)
	}
	c.idle.remove(e)
	c.dependents.remove(e)
}

// MarkDirty is called by the writer just before it commits the changes, which it leaves alone afterwards.
func (c *Cache) MarkDirty(changes []Topic) {
	if len(changes) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commits.begin(changes)
	outdate := func(e *entry) {
		if e.outdatedBy == 0 {
			e.outdatedBy = c.commits.begun
			c.dirty = append(c.dirty, e)
		}
	}
	for _, changed := range changes {
		c.dependents.each(changed, outdate)
	}
}

// Publish is called by the writer once the commit is on disk, or has failed.
func (c *Cache) Publish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commits.publish()
	for _, e := range c.dirty {
		c.remove(e)
		close(e.changed)
	}
	if c.published != nil {
		close(c.published)
	}
	c.dirty, c.published = nil, nil
}

// AwaitCommit waits for the commit that is under way, if any. Whatever a read has seen before this
// call is on disk after it: a commit is under way from before SQLite shows it until it is synced.
func (c *Cache) AwaitCommit(ctx context.Context) error {
	c.mu.Lock()
	if c.commits.underWay() && c.published == nil {
		c.published = make(chan struct{})
	}
	published := c.published
	c.mu.Unlock()
	if published == nil {
		return nil
	}
	select {
	case <-published:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
