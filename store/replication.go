package store

import (
	"context"

	"github.com/muster/muster/store/internal/replication"
)

// These are documented in [replication].
type (
	ReplicatedKind   = replication.Kind
	ReplicatedKey    = replication.Key
	ReplicatedObject = replication.Object
	ReplicatedPage   = replication.Page
	ReplicatedList   = replication.List
	ListReplicated   = replication.ListObjects
	Fingerprint      = replication.Fingerprint

	Origin             = replication.Origin
	GetOrigin          = replication.GetOrigin
	SetOrigin          = replication.SetOrigin
	ReplicationSources = replication.Sources

	Replicate = replication.Replicate

	WithheldDeletion = replication.Deletion
	GetWithheld      = replication.GetWithheld
	IsWithheld       = replication.IsWithheld

	ReplicationStatus      = replication.Status
	SavedReplicationStatus = replication.SavedStatus
)

// These are documented in [replication].
const (
	ReplicatedPolicies = replication.Policies
	ReplicatedRoles    = replication.Roles
	ReplicatedTokens   = replication.Tokens
	ReplicatedEntries  = replication.Entries
)

// ReadReplicated reads the objects with the first of the keys, and with as many of the others as fit a page.
// It checks no right.
func (s *Store) ReadReplicated(ctx context.Context, keys []ReplicatedKey) (ReplicatedPage, error) {
	return replication.ReadPage(ctx, s.engine, keys)
}

// SaveReplicationStatus puts a status into the agent's own table, for an operator's SQL.
func (s *Store) SaveReplicationStatus(ctx context.Context, status ReplicationStatus) error {
	return replication.SaveStatus(ctx, s.engine, status)
}
