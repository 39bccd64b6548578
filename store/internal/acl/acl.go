package acl

import (
	"cmp"
	"strings"

	"github.com/google/uuid"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// What every datacenter starts with.
const (
	ManagementPolicyID = "00000000-0000-0000-0000-000000000001"
	ReadOnlyPolicyID   = "00000000-0000-0000-0000-000000000002"
	AnonymousSecret    = "anonymous"

	ReservedIDPrefix = "00000000-0000-0000-0000-0000000000"
)

// maxLinks bounds the policies, the roles and the identities of one token or role.
const maxLinks = 1024

var (
	anyToken  = engine.TableTopic("acl_tokens")
	anyPolicy = engine.TableTopic("acl_policies")
	anyRole   = engine.TableTopic("acl_roles")
)

// These tell those who keep what tokens allow: of one token, by its secret, and that any may have changed.
var (
	TokenGrants = engine.UnindexedKind("token grants")
	AllGrants   = engine.UnindexedKind("all grants").Named("")
)

// These tell which policy, role or global token has been written or deleted, by its ID.
var (
	PolicyChanges = engine.UnindexedKind("policy changes")
	RoleChanges   = engine.UnindexedKind("role changes")
	TokenChanges  = engine.UnindexedKind("global token changes")
)

// managesACLs is embedded by the commands that need the right to change ACLs and no other.
type managesACLs struct{}

func (managesACLs) Authorize(rights *engine.Rights) error {
	return rights.Require(model.ACLResource.Write(""))
}

// validACLName reports whether a name has only letters, digits, dashes and underscores.
func validACLName(name string, maxLength int) bool {
	return name != "" && len(name) <= maxLength && !strings.ContainsFunc(name, model.NotInPlainName)
}

// ValidateNewID checks the ID of something new. It does not quote the ID, which may be a secret.
func ValidateNewID(field, id string) error {
	if len(id) != len(model.AnonymousAccessor) || uuid.Validate(id) != nil {
		return model.Errorf(model.Rejected, "%s is not a valid UUID", field)
	}
	if strings.HasPrefix(id, ReservedIDPrefix) {
		return model.Errorf(model.Rejected, "%s: UUIDs with the prefix %q are reserved", field, ReservedIDPrefix)
	}
	return nil
}

// checkID refuses what cannot be the ID of a token, a policy, a role or a binding rule. Clients tell
// that from an ID that nothing has. It does not quote the ID, which may be a secret.
func checkID(kind, id string) error {
	if uuid.Validate(id) != nil {
		return model.Errorf(model.Invalid, "Invalid %s ID: it is not a UUID", kind)
	}
	return nil
}

// errAbsent refuses to delete what is not there.
func errAbsent(kind, id string) error {
	return cmp.Or(checkID(kind, id), model.Errorf(model.NotFound, "Cannot find %s to delete", kind))
}

// requireReadByID checks the right to read ACLs, and then the ID that a query may give.
func requireReadByID(tx *engine.ReadTx, kind, id string) error {
	if err := tx.Permit.Require(model.ACLResource.Read("")); err != nil || id == "" {
		return err
	}
	return checkID(kind, id)
}

// serverOnly keeps the embedded field out of the commands' exported names.
type serverOnly = engine.ServerOnly
