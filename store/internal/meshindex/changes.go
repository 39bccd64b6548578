package meshindex

import (
	"slices"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Role is all that the index knows of an instance.
type Role struct {
	Name string
	Kind model.ServiceKind
	// MeshName is what [model.MeshNameOf] returns.
	MeshName string
}

// InstanceChanged is called once an instance is written or deleted. The role of none is zero.
func InstanceChanged(tx *engine.Tx, before, after Role) error {
	if before == after {
		return nil
	}
	if err := refreshRole(tx, after); err != nil {
		return err
	}
	return refreshRole(tx, before)
}

func refreshRole(tx *engine.Tx, r Role) error {
	switch {
	case r.MeshName != "":
		started, err := Started(tx.Reader)
		if err != nil || !started {
			return err
		}
		return refresh(tx, r.MeshName)
	case r.Kind == "" && r.Name != "":
		// Only a wildcard brings a plain service into the mesh, so without one this is all that it costs.
		linked, err := Terminating.hasWildcard(tx.Reader)
		if err != nil || !linked {
			return err
		}
		return refresh(tx, r.Name)
	}
	return nil
}

// ChangeEntry runs write, which stores or deletes a config entry, and brings the index up to date.
func ChangeEntry(tx *engine.Tx, kind, name string, write func() error) error {
	started, err := Started(tx.Reader)
	if err != nil {
		return err
	}
	switch gateways := gatewayKindNamed(kind); {
	case !started:
		return write()
	case kind == intentionsKind:
		return changeIntentions(tx, name, write)
	case gateways != nil:
		return gateways.changeEntry(tx, name, write)
	}
	if err := write(); err != nil || !slices.Contains(serviceEntryKinds, kind) {
		return err
	}
	return refresh(tx, name)
}

var sourceTopic = engine.SubjectKind("intention-source", `SELECT 1 FROM intentions i WHERE i.source = t.name`)

// SourceTopic changes when an intention with exactly this source comes, goes or gets another action.
func SourceTopic(source string) cache.Topic { return sourceTopic.Named(source) }

func changeIntentions(tx *engine.Tx, destination string, write func() error) error {
	type verdict struct{ Source, Action string }
	const selectVerdicts = `SELECT source, action FROM intentions WHERE destination = ?`
	before, err := sqlite.SelectAll[verdict](tx.Conn, selectVerdicts, destination)
	if err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	after, err := sqlite.SelectAll[verdict](tx.Conn, selectVerdicts, destination)
	if err != nil {
		return err
	}
	for _, v := range slices.Concat(without(before, after), without(after, before)) {
		tx.Touch(SourceTopic(v.Source))
	}
	return nil
}

// without returns the items that are not among the others, in their order.
func without[T comparable](items, others []T) []T {
	excluded := make(map[T]bool, len(others))
	for _, item := range others {
		excluded[item] = true
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return excluded[item] })
}
