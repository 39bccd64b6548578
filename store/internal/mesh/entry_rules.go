package mesh

import (
	"cmp"
	"slices"

	"github.com/muster/muster/store/internal/chain"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// CheckedEntries holds config entries to each other. Every command that writes them declares it.
//
// The rules run while a command is applied, so that no two writes can each pass and break a chain
// together. Every replica, and every later version that replays the log, must refuse the same
// commands: what this file and package chain refuse can never change without a new feature.
var CheckedEntries = engine.DefineFeature("checked-entries/1")

// A change is the write or the deletion of one entry, before it is made.
type change struct {
	entryKey
	stored *entrySet
	// proposed is nil for a deletion.
	proposed configentry.Entry
}

// after is a [chain.Source] of the entries as the change would leave them.
func (c *change) after(kind, name string) configentry.Entry {
	if (entryKey{kind, name}) == c.entryKey {
		return c.proposed
	}
	return c.stored.get(kind, name)
}

// checkChange refuses to write e under a key, or to delete the entry if e is nil, if that would
// break something that is whole. What the first release has stored broken may stay so, or it
// could not be mended one entry at a time.
func checkChange(tx *engine.Tx, key entryKey, e *ConfigEntry) (err error) {
	if !tx.Supports(CheckedEntries) {
		return nil
	}
	c := change{entryKey: key, stored: newEntrySet(tx.Conn)}
	if key.Kind == configentry.KindIntentions {
		err = c.checkIntentions(e)
	} else {
		err = c.checkSettings(e)
	}
	return cmp.Or(c.stored.err, err)
}

func (c *change) checkIntentions(e *ConfigEntry) error {
	if e == nil || !slices.ContainsFunc(e.Sources, func(s IntentionSource) bool { return s.Action == "" }) {
		return nil
	}
	// With Permissions already, the service is either fit for them or was stored broken.
	if had, err := hasPermissions(c.stored.conn, c.Name); err != nil || had {
		return err
	}
	return refusal(chain.NewChecker(c.after).Permissions(c.Name))
}

func (c *change) checkSettings(e *ConfigEntry) (err error) {
	if e != nil {
		if c.proposed, err = decodeSettings(c.entryKey, e.Settings); err != nil {
			return err
		}
	}
	if err := c.checkPermissive(); err != nil {
		return err
	}
	s, err := c.scope()
	if err != nil {
		return err
	}
	before, after := chain.NewChecker(c.stored.get), chain.NewChecker(c.after)
	for r := range s.rules(c.after) {
		// The entry of a gateway that is being written has no rule that held before.
		if fault := r(after); fault != nil && (c.Kind == configentry.KindIngress || r(before) == nil) {
			return refusal(fault)
		}
	}
	return nil
}

func refusal(f *chain.Fault) error {
	switch {
	case f == nil:
		return nil
	case f.TooLarge:
		return model.Errorf(model.TooLarge, "%v", f)
	}
	return model.Errorf(model.Rejected, "%v", f)
}

// checkPermissive guards only the step to permissive mode, so that the mesh entry can forbid it
// for others while some services still need it.
func (c *change) checkPermissive() error {
	if !isPermissive(c.proposed) || isPermissive(c.stored.get(c.Kind, c.Name)) {
		return nil
	}
	if m, ok := c.stored.get(configentry.KindMesh, configentry.MeshName).(*configentry.Mesh); ok && m.AllowEnablingPermissiveMutualTLS {
		return nil
	}
	return model.Errorf(model.Rejected, "cannot set MutualTLSMode=permissive because AllowEnablingPermissiveMutualTLS=false in the mesh config entry")
}

func isPermissive(e configentry.Entry) bool {
	switch e := e.(type) {
	case *configentry.ServiceDefaults:
		return e.MutualTLSMode == "permissive"
	case *configentry.ProxyDefaults:
		return e.MutualTLSMode == "permissive"
	}
	return false
}

// scope returns at least all that the change can break.
func (c *change) scope() (scope, error) {
	before, after, db := chain.Source(c.stored.get), chain.Source(c.after), c.stored.conn
	switch c.Kind {
	case configentry.KindProxyDefaults:
		if before.DefaultProtocol() != after.DefaultProtocol() {
			return wholeScope(db)
		}
	case configentry.KindServiceDefaults:
		if before.Protocol(c.Name) != after.Protocol(c.Name) || before.IsExternal(c.Name) != after.IsExternal(c.Name) {
			return scopeAround(db, c.Name)
		}
	case configentry.KindSplitter, configentry.KindResolver:
		return scopeAround(db, c.Name)
	case configentry.KindRouter:
		// A router counts only at the start of a chain, and cannot change the protocol of a whole one.
		return scope{chains: []string{c.Name}}, nil
	case configentry.KindIngress:
		return scope{gateways: []string{c.Name}}, nil
	}
	return scope{}, nil
}
