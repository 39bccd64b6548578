package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/google/uuid"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/adoption"
	"github.com/muster/muster/agent/internal/cluster"
	"github.com/muster/muster/store"
)

const (
	// Version is Muster's own version.
	Version = "0.2.0"
	// ConsulVersion is the version of Consul whose API Muster speaks, and reports to clients.
	ConsulVersion = "1.21.0"
)

// A FormerMemberError refuses to run standalone on the database of a member of a cluster.
type FormerMemberError struct {
	DB   string
	Mode config.Mode
}

func (e *FormerMemberError) Error() string {
	return fmt.Sprintf("the database %s belongs to a %s of a cluster, and would now run standalone: "+
		"set server = %t, or use a new database", e.DB, e.Mode, e.Mode == config.Server)
}

// identify returns the node's ID, which the database remembers together with the mode. joining
// means that a standalone agent's database is about to become a client's.
func identify(ctx context.Context, db *store.Store, cfg *config.Config, joining bool) (string, error) {
	before, err := db.Identity(ctx)
	if err != nil {
		return "", err
	}
	if cfg.Mode == config.Standalone && before.Mode != "" && before.Mode != string(config.Standalone) {
		return "", &FormerMemberError{DB: cfg.DB, Mode: config.Mode(before.Mode)}
	}
	consulID, err := adoption.Begin(ctx, db, cfg, before == store.Identity{})
	if err != nil {
		return "", err
	}
	id, err := chooseNodeID(cfg, cmp.Or(consulID, before.NodeID))
	if err != nil {
		return "", fmt.Errorf("keep the node ID: %w", err)
	}
	now := store.Identity{NodeID: id, Mode: string(cfg.Mode)}
	if cfg.Mode == config.Dev {
		now.Mode = string(config.Server)
	}
	if joining {
		// Something may have been written since the standalone agent looked.
		if err := requireNothingToLose(ctx, db, cfg.Node.Name); err != nil {
			return "", err
		}
		now.Mode = cmp.Or(before.Mode, string(config.Standalone)) // until it has joined
	}
	self := nodeOf(cfg)
	self.ID = id
	db.SetNode(self)
	if now == before {
		return id, nil
	}
	if before.Mode == string(config.Standalone) && before.NodeID != id {
		// The node with the old ID would keep the name reserved.
		if _, err := db.Apply(ctx, store.Deregister{Node: cfg.Node.Name}); err != nil {
			return "", err
		}
	}
	return id, db.SetIdentity(ctx, now)
}

// chooseNodeID prefers, on a server, the ID that goes with Raft's log to the database's: that file
// may be new, or a copy of another server's.
func chooseNodeID(cfg *config.Config, inDatabase string) (string, error) {
	if cfg.Mode != config.Server {
		return cmp.Or(cfg.Node.ID, inDatabase, uuid.NewString()), nil
	}
	if cfg.Node.ID != "" {
		return cfg.Node.ID, cluster.KeepGeneratedID(cfg, "")
	}
	withLog, err := cluster.GeneratedID(cfg)
	if err != nil {
		return "", err
	}
	id := cmp.Or(withLog, inDatabase, uuid.NewString())
	return id, cluster.KeepGeneratedID(cfg, id)
}

// nodeOf returns the agent's node as the catalog should have it.
func nodeOf(cfg *config.Config) store.Node {
	meta := map[string]string{"consul-network-segment": "", "consul-version": ConsulVersion}
	maps.Copy(meta, cfg.Node.Meta)
	return store.Node{
		ID: cfg.Node.ID, Name: cfg.Node.Name, Address: cfg.Node.Address, Datacenter: cfg.Datacenter,
		TaggedAddresses: cfg.Node.TaggedAddresses, Meta: meta, Locality: cfg.Node.Locality,
	}
}
