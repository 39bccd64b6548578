package mesh

import (
	"context"
	"slices"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

// takeOver is the duty of a leader that has no primary, but the rows of a secondary. It makes a root
// of its own in the same trust domain, though only once that is needed: when another datacenter asks
// for an intermediate, or when its own is due. So one server that lacks primary_datacenter by
// mistake does not split the mesh by winning an election.
func (a *Authority) takeOver(ctx context.Context, leader catalog.Leader) error {
	if a.primary != nil {
		return nil
	}
	// A restored snapshot may bring such rows at any time.
	for current, err := range catalog.Watch(ctx, a.own, catalog.Token(""), store.GetCASigner{}, catalog.WatchOptions{}) {
		if err == nil && current != nil && current.Primary != "" {
			err = ignoreConflict(a.makeOwnRoot(ctx, leader, current))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *Authority) makeOwnRoot(ctx context.Context, leader catalog.Leader, current *store.CASigner) error {
	t, err := a.beginTransition(ctx, leader, current)
	if err != nil {
		return err
	}
	if settings := current.Config.Settings; slices.ContainsFunc(t.roots, awaited) { // which no primary will replace any more
		return t.commit(ctx, t.unchanged(mergeRoots(t.roots, nil, current.Root, endOfTrust(settings, settings))))
	}
	a.logger.Warn("this datacenter is the primary now, but signs with an intermediate from the former one; "+
		"it makes a root of its own when another datacenter needs one, or at `muster connect ca set-config`", "former_primary", current.Primary)
	var untilDue time.Duration
	if inUse := IntermediateOf(&current.Root); inUse != nil {
		untilDue = time.Until(halfLife(inUse))
	}
	if !a.rootWanted.Wait(ctx, untilDue) {
		return nil
	}
	same := Change{Provider: BuiltInProvider}
	if current.Vault != nil {
		same.Provider = VaultProvider
	}
	if err := a.change(ctx, leader, current, same); err != nil {
		return err
	}
	a.logger.Warn("made a root for the mesh in place of the former primary's, without cross-signing", "former_primary", current.Primary)
	return nil
}
