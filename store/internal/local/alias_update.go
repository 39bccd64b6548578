package local

import (
	"slices"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A healthChange is what a request has done to one service, or to the node.
type healthChange struct {
	// whole means that every alias of it needs another look.
	whole bool
	// checks has the status that each changed check had before, or "" if the check is new.
	checks map[string]model.Status
}

// concerns reports whether a changed check is among the first two, or was.
func (h *healthChange) concerns(first []mirroredCheck) bool {
	if h.whole || len(first) < 2 {
		return true
	}
	for id, was := range h.checks {
		if id == first[0].ID || id == first[1].ID || was != "" && (rankedCheck{id, was}).before(first[1].rankedCheck) {
			return true
		}
	}
	return false
}

// aliasWork is what a request has left for [changeTx.updateAliases] to do.
type aliasWork struct {
	// defined are the aliases that were added or redefined.
	defined []string
	// queue has the keys of changes in order. They are service IDs, and "" for the node.
	queue   []string
	changes map[string]*healthChange
}

func (w *aliasWork) changeOf(serviceID string) *healthChange {
	if w.changes[serviceID] == nil {
		if w.changes == nil {
			w.changes = map[string]*healthChange{}
		}
		w.changes[serviceID] = &healthChange{}
		w.queue = append(w.queue, serviceID)
	}
	return w.changes[serviceID]
}

// noteService notes that a service was added, changed or removed.
func (w *aliasWork) noteService(serviceID string) { w.changeOf(serviceID).whole = true }

// noteCheck notes that a check was added, changed or removed. was is "" for a new check.
func (w *aliasWork) noteCheck(serviceID, id string, was model.Status, isAlias bool) {
	if serviceID == "" && isAlias {
		return // no alias mirrors it: see firstChecks
	}
	h := w.changeOf(serviceID)
	if h.checks == nil {
		h.checks = map[string]model.Status{}
	}
	if _, noted := h.checks[id]; !noted {
		h.checks[id] = was
	}
}

func (w *aliasWork) next() (serviceID string, h *healthChange) {
	serviceID, w.queue = w.queue[0], w.queue[1:]
	h = w.changes[serviceID]
	delete(w.changes, serviceID)
	return serviceID, h
}

// maxAliasFlaps is how often an alias may recover within one request. Two statuses can chase each
// other round a cycle of aliases for ever; past this bound the worse one wins.
const maxAliasFlaps = 4

// An aliasUpdate brings the aliases up to date at the end of one request.
type aliasUpdate struct {
	tx *changeTx
	// ofNode are the node's first two checks, once haveNode is set. They include no local alias, so
	// the update does not change them.
	ofNode   []mirroredCheck
	haveNode bool
	// flaps counts the recoveries of each alias.
	flaps map[string]int
}

// updateAliases starts with the aliases that were defined. Their first status is only a
// placeholder, which other aliases should not mirror.
func (tx *changeTx) updateAliases() error {
	work := &tx.aliases
	if len(work.defined) == 0 && len(work.queue) == 0 {
		return nil
	}
	defer tx.Because("alias")()
	u := aliasUpdate{tx: tx, flaps: map[string]int{}}
	if err := u.updateDefined(work.defined); err != nil {
		return err
	}
	for len(work.queue) > 0 {
		if err := u.updateAfter(work.next()); err != nil {
			return err
		}
	}
	return nil
}

type aliasRow struct{ ID, AliasOf string }

func (u *aliasUpdate) updateDefined(ids []string) error {
	var services []string
	aliases := map[string][]string{}
	for _, id := range ids {
		a, err := sqlite.SelectOne[aliasRow](u.tx.Conn, `SELECT id, alias_of FROM local_checks WHERE id = ? AND alias_of IS NOT NULL`, id)
		if err != nil {
			return err
		}
		if a == nil {
			continue // the same request has removed or replaced it
		}
		if aliases[a.AliasOf] == nil {
			services = append(services, a.AliasOf)
		}
		aliases[a.AliasOf] = append(aliases[a.AliasOf], id)
	}
	for _, serviceID := range services {
		target, err := u.target(serviceID)
		if err != nil {
			return err
		}
		if err := u.updateAll(target, aliases[serviceID]); err != nil {
			return err
		}
	}
	return nil
}

func (u *aliasUpdate) updateAfter(serviceID string, change *healthChange) error {
	if serviceID == "" {
		return u.updateAfterNodeChange(change)
	}
	aliased, err := sqlite.SelectValue[bool](u.tx.Conn, `SELECT EXISTS (SELECT 1 FROM local_checks WHERE alias_of = ?)`, serviceID)
	if err != nil || !aliased {
		return err
	}
	target, err := u.target(serviceID)
	if err != nil || !change.concerns(target.first) {
		return err
	}
	return u.updateAliasesOf(target)
}

// updateAfterNodeChange looks at every alias, since the node's checks count for every service.
func (u *aliasUpdate) updateAfterNodeChange(change *healthChange) error {
	aliased, err := sqlite.SelectValue[bool](u.tx.Conn, `SELECT EXISTS (SELECT 1 FROM local_checks WHERE alias_of >= '')`)
	if err != nil || !aliased {
		return err
	}
	node, err := u.target("")
	if err != nil || !change.concerns(node.first) {
		return err
	}
	services, err := sqlite.SelectAll[string](u.tx.Conn, `SELECT DISTINCT alias_of FROM local_checks WHERE alias_of > ''`)
	if err != nil {
		return err
	}
	for _, serviceID := range services {
		u.tx.aliases.noteService(serviceID)
	}
	return u.updateAliasesOf(node)
}

func (u *aliasUpdate) updateAliasesOf(target *aliasTarget) error {
	ids, err := sqlite.SelectAll[string](u.tx.Conn, `SELECT id FROM local_checks WHERE alias_of = ?`, target.serviceID)
	if err != nil {
		return err
	}
	return u.updateAll(target, ids)
}

// updateAll updates aliases of one target. If the target's first check is one of them, it goes
// first, so that the others mirror its new result and not its old one.
func (u *aliasUpdate) updateAll(target *aliasTarget, ids []string) error {
	var updated string
	if len(target.first) > 0 && slices.Contains(ids, target.first[0].ID) {
		updated = target.first[0].ID
		if err := u.update(target, updated); err != nil {
			return err
		}
		var err error
		target, err = u.target(target.serviceID)
		if err != nil {
			return err
		}
	}
	for _, id := range ids {
		if id == updated {
			continue
		}
		if err := u.update(target, id); err != nil {
			return err
		}
	}
	return nil
}

func (u *aliasUpdate) update(target *aliasTarget, id string) error {
	state, err := getCheckState(u.tx.Reader, id)
	if err != nil || state == nil {
		return err
	}
	status, output, err := target.resultOf(u.tx, id)
	if err != nil {
		return err
	}
	output = model.Truncate(output, state.OutputLimit)
	if status == model.Status(state.Status) && output == state.Output {
		return nil
	}
	if status.Worse(model.Status(state.Status)) != status {
		u.flaps[id]++
		if u.flaps[id] > maxAliasFlaps {
			return nil
		}
	}
	return u.tx.setResult(state, status, output, 0)
}

func (u *aliasUpdate) target(serviceID string) (*aliasTarget, error) {
	if !u.haveNode {
		first, err := firstChecks(u.tx.Reader, "")
		if err != nil {
			return nil, err
		}
		u.ofNode, u.haveNode = first, true
	}
	if serviceID == "" {
		return &aliasTarget{first: u.ofNode}, nil
	}
	name, err := localServiceName(u.tx.Reader, serviceID)
	if err != nil {
		return nil, err
	}
	first, err := firstChecks(u.tx.Reader, serviceID)
	if err != nil {
		return nil, err
	}
	for i := range first {
		first[i].Service = name
	}
	first = append(first, u.ofNode...)
	slices.SortFunc(first, compareRanks)
	return &aliasTarget{serviceID: serviceID, missing: name == "", first: first[:min(len(first), 2)]}, nil
}
