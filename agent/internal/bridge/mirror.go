package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// CutAfter is how long Consul may be silent before the copies of its nodes fail.
	CutAfter = 30 * time.Second
	// nodesWait is short, as each answer is also a sign of life.
	nodesWait = 10 * time.Second
	// minPause is the least time between two reads of a whole catalog.
	minPause = 100 * time.Millisecond
	// retryPause follows whatever has failed.
	retryPause = 500 * time.Millisecond
	// maxNodesAtOnce is how many nodes are brought up to date together.
	maxNodesAtOnce = 8
)

// The parts of the mirror, as its problems name them.
const (
	consulsCatalog = "Consul's catalog"
	mustersCatalog = "Muster's catalog"
	copies         = "nodes"
)

// A view is one cluster's nodes, by their lower-case names.
type view struct {
	nodes map[string]*store.WholeNode
	index uint64
	at    time.Time
}

func viewOf(nodes []store.WholeNode, index uint64) *view {
	v := &view{nodes: make(map[string]*store.WholeNode, len(nodes)), index: index, at: time.Now()}
	for i := range nodes {
		v.nodes[strings.ToLower(nodes[i].Node.Name)] = &nodes[i]
	}
	return v
}

// The mirror keeps a copy of each cluster's nodes in the other. It compares whole catalogs, so it needs
// no memory of what has happened, and mends whatever differs.
type mirror struct {
	*link
	began              time.Time
	inConsul, inMuster atomic.Pointer[view]
	changed            loop.Signal

	mu sync.Mutex
	// sent has, by node, the registrations that were last sent to Consul for it. See [mirror.copyToConsul].
	sent map[string]map[sentKey]bool

	sweeper *sweeper
}

func newMirror(l *link) *mirror {
	return &mirror{link: l, began: time.Now(), changed: loop.NewSignal(), sent: map[string]map[sentKey]bool{}, sweeper: newSweeper(l.consul)}
}

func (m *mirror) watchConsul(ctx context.Context) {
	after := position{wait: nodesWait}
	for {
		v, err := m.consul.nodes(ctx, after)
		pause := retryPause
		if err != nil {
			if statusOf(err) != 0 { // such as from a server that is cut off from its leader
				m.consul.avoid(m.consul.preferred.Load())
			}
			after.index = 0
			m.health.fallBehind(consulsCatalog)
			m.report(ctx, consulsCatalog, err.Error())
		} else {
			after.index, pause = v.index, pauseFor(v)
			m.health.catchUp(consulsCatalog)
			m.report(ctx, consulsCatalog)
			m.inConsul.Store(v)
		}
		m.noteChange()
		if !loop.Sleep(ctx, pause) {
			return
		}
	}
}

// pauseFor grows with a catalog, so that a large one that always changes is not read all the time.
func pauseFor(v *view) time.Duration { return minPause + time.Duration(len(v.nodes))*time.Millisecond }

func (m *mirror) watchMuster(ctx context.Context) {
	for nodes, err := range catalog.Watch(ctx, catalog.Unchecked(m.store), catalog.Token(""), store.WholeNodes{}, catalog.WatchOptions{}) {
		if err != nil {
			m.health.fallBehind(mustersCatalog)
			m.report(ctx, mustersCatalog, err.Error())
			continue
		}
		v := viewOf(nodes, 0)
		m.health.catchUp(mustersCatalog)
		m.report(ctx, mustersCatalog)
		m.inMuster.Store(v)
		m.noteChange()
		loop.Sleep(ctx, pauseFor(v))
	}
}

func (m *mirror) noteChange() {
	m.health.fallBehind(copies)
	m.changed.Raise()
}

func (m *mirror) run(ctx context.Context) {
	for pause := retryPause; m.changed.Wait(ctx, pause); {
		problems, settled := m.compare(ctx)
		m.report(ctx, copies, problems...)
		pause = retryPause
		if settled {
			pause = nodesWait
		}
		if settled && len(m.changed) == 0 {
			m.health.catchUp(copies)
		}
	}
}

// errLater is not a problem: the node is between the clusters, and is looked at again soon.
var errLater = errors.New("not yet")

// A lastingError is a problem that no retry would mend.
type lastingError struct{ error }

// compare makes one round. It has settled if nothing is left that another round could do.
func (m *mirror) compare(ctx context.Context) (problems []string, settled bool) {
	ours, theirs := m.inMuster.Load(), m.inConsul.Load()
	if ours == nil {
		return nil, false
	}
	heard := m.began
	if theirs != nil {
		heard = theirs.at
	}
	if time.Since(heard) >= CutAfter {
		problems, _ = eachNode(ours.nodes, func(name string) error { return m.failCopy(ctx, ours.nodes[name]) })
		return problems, false
	}
	if theirs == nil {
		return nil, false
	}
	// Calls to a Consul that hangs must not keep the round from ending, and the copies from failing.
	ctx, cancel := context.WithDeadline(ctx, heard.Add(CutAfter))
	defer cancel()
	names := maps.Clone(ours.nodes)
	maps.Copy(names, theirs.nodes)
	members := sync.OnceValues(func() ([]member, error) { return m.consul.members(ctx) })
	return eachNode(names, func(name string) error {
		return m.reconcileNode(ctx, ours.nodes[name], theirs.nodes[name], theirs.index, members)
	})
}

func eachNode(nodes map[string]*store.WholeNode, do func(name string) error) (problems []string, settled bool) {
	var group errgroup.Group
	group.SetLimit(maxNodesAtOnce)
	names := slices.Collect(maps.Keys(nodes))
	outcomes := make([]error, len(names))
	for i, name := range names {
		group.Go(func() error {
			outcomes[i] = do(name)
			return outcomes[i]
		})
	}
	if group.Wait() == nil {
		return nil, true
	}
	settled = true
	for i, err := range outcomes {
		if _, lasting := errors.AsType[lastingError](err); err != nil && !lasting {
			settled = false
		}
		if err != nil && !errors.Is(err, errLater) {
			problems = append(problems, fmt.Sprintf("%q: %v", names[i], err))
		}
	}
	return problems, settled
}

// reconcileNode decides who owns a node, and brings the other's copy up to date. Either side may be nil.
// An agent that is alive owns its node. One that has failed keeps it, until it is alive on the other side.
func (m *mirror) reconcileNode(ctx context.Context, ours, theirs *store.WholeNode, consulIndex uint64, members func() ([]member, error)) error {
	isOurs, isTheirs := ours != nil && !ours.IsCopy(), theirs != nil && !theirs.IsCopy()
	aliveHere := ours != nil && m.isMember(ours.Node.Name)
	aliveThere := isTheirs && theirs.SerfHealth() != store.Critical // as is a node without an agent
	switch {
	case aliveHere && aliveThere:
		return errors.New("it is alive in both clusters; if its agent has just moved, gossip will soon tell")
	case aliveHere && ours.SerfHealth() == "":
		return errLater // the leader has yet to register it
	case aliveHere && (theirs == nil || isTheirs):
		if err := m.evict(ctx, ours.Node.Name, theirs, members); err != nil {
			return err
		}
		return m.copyToConsul(ctx, ours, nil)
	case isOurs && theirs != nil && !isTheirs:
		return m.copyToConsul(ctx, ours, theirs)
	case aliveThere, isTheirs && !isOurs:
		copying := m.copyToMuster(ctx, theirs, ours, consulIndex)
		return cmp.Or(m.restoreSerfHealth(ctx, theirs, members), m.sweeper.sweep(ctx, theirs), copying)
	case isOurs || isTheirs:
		return nil // it has failed wherever it is
	}
	// Only copies are left.
	return errors.Join(m.removeFromMuster(ctx, ours), m.removeFromConsul(ctx, theirs))
}

// removeCopies takes the bridge down, and leaves Consul as it was before.
func (m *mirror) removeCopies(ctx context.Context, b store.Bridge) {
	for {
		err := m.removeCopiesOnce(ctx)
		if err == nil {
			_, err = m.leader(ctx, store.SetBridge{From: b.State, Bridge: store.Bridge{State: store.BridgeAbandoned}})
		}
		if err == nil {
			m.Logger.Info("the bridge has been abandoned")
			return
		}
		m.report(ctx, copies, err.Error())
		if !loop.Sleep(ctx, retryPause) {
			return
		}
	}
}

func (m *mirror) removeCopiesOnce(ctx context.Context) error {
	ours, err := store.Get(ctx, m.store, store.Unrestricted, store.WholeNodes{})
	if err != nil {
		return err
	}
	for i := range ours {
		if err := m.removeFromMuster(ctx, &ours[i]); err != nil {
			return err
		}
	}
	theirs, err := m.consul.nodes(ctx, position{})
	if err != nil {
		return err
	}
	problems, settled := eachNode(theirs.nodes, func(name string) error {
		return cmp.Or(m.removeFromConsul(ctx, theirs.nodes[name]), m.sweeper.sweep(ctx, theirs.nodes[name]))
	})
	if len(problems) > 0 {
		return errors.New(problems[0])
	}
	if !settled {
		return errors.New("an agent is on its way back to Consul")
	}
	return ctx.Err()
}
