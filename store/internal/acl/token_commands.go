package acl

import (
	"cmp"
	"strings"
	"time"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// CreateToken makes a token. The caller chooses its IDs and its CreateTime.
type CreateToken struct {
	managesACLs
	Token Token
}

var _ = engine.DefineCommand[CreateToken]("acl-token-create/1", "request").
	Revised("acl-token-create/2").
	ValidatedBy(CreateToken.validate)

// validate checks what can be told without the database.
func (c CreateToken) validate() error {
	t := &c.Token
	if t.AuthMethod != "" {
		return model.Errorf(model.Rejected, "Invalid Token: only a login can set AuthMethod")
	}
	if life := t.ExpirationTime.Sub(t.CreateTime); !t.ExpirationTime.IsZero() && life < minTokenLife {
		return model.Errorf(model.Rejected, "ExpirationTime cannot be less than %s in the future (was %s)", minTokenLife, life)
	}
	return cmp.Or(t.validateNew(), t.validateGrants())
}

func (c CreateToken) Apply(tx *engine.Tx) (Token, error) {
	return insertToken(tx, &c.Token, model.EventCreate)
}

// UpdateToken replaces the description, links and identities of a token. Its secret, its
// auth method and its expiry may be left out, but cannot change.
type UpdateToken struct {
	managesACLs
	Token Token
}

var _ = engine.DefineCommand[UpdateToken]("acl-token-update/1", "request").
	Revised("acl-token-update/2").
	ValidatedBy(UpdateToken.validate)

// validate checks what can be told without the database.
func (c UpdateToken) validate() error { return c.Token.validateGrants() }

func (c UpdateToken) Apply(tx *engine.Tx) (Token, error) {
	t := c.Token
	old, err := existingToken(tx.Reader, t.AccessorID, "update")
	switch {
	case err != nil:
		return Token{}, err
	case t.SecretID != "" && t.SecretID != old.SecretID:
		return Token{}, model.Errorf(model.Rejected, "Changing a token's SecretID is not permitted")
	case t.AuthMethod != "" && !strings.EqualFold(t.AuthMethod, old.AuthMethod):
		return Token{}, model.Errorf(model.Rejected, "Cannot change AuthMethod of %s", old.AccessorID)
	case t.Local != old.Local:
		return Token{}, model.Errorf(model.Rejected, "Cannot toggle local mode of %s", old.AccessorID)
	case !t.ExpirationTime.IsZero() && t.ExpirationTime.UnixMilli() != old.ExpirationTime.UnixMilli():
		return Token{}, model.Errorf(model.Rejected, "Cannot change expiration time of %s", old.AccessorID)
	}
	t.AccessorID, t.SecretID = old.AccessorID, old.SecretID
	return reviseToken(tx, &t)
}

// CloneToken makes a token with the rights and the expiry of another.
type CloneToken struct {
	managesACLs
	// From is the accessor of the original.
	From string
	// Clone gives the IDs, the CreateTime and, unless it is empty, the description.
	Clone Token
}

var _ = engine.DefineCommand[CloneToken]("acl-token-clone/1", "request").
	Revised("acl-token-clone/2").
	ValidatedBy(CloneToken.validate)

// validate checks what can be told without the database.
func (c CloneToken) validate() error { return c.Clone.validateNew() }

func (c CloneToken) Apply(tx *engine.Tx) (Token, error) {
	t, err := existingToken(tx.Reader, c.From, "clone")
	if err != nil {
		return Token{}, err
	}
	if t.AuthMethod != "" {
		return Token{}, model.Errorf(model.Rejected, "Cannot clone a token created from an auth method")
	}
	t.AccessorID, t.SecretID, t.CreateTime = c.Clone.AccessorID, c.Clone.SecretID, c.Clone.CreateTime
	t.Description = cmp.Or(c.Clone.Description, t.Description)
	return insertToken(tx, &t, model.EventCreate)
}

// DeleteToken revokes a token.
type DeleteToken struct{ AccessorID string }

var _ = engine.DefineCommand[DeleteToken]("acl-token-delete/1", "request")

func (c DeleteToken) Authorize(rights *engine.Rights) error {
	if err := rights.Require(model.ACLResource.Write("")); err != nil {
		return err
	}
	if own := rights.Accessor(); own != "" && strings.EqualFold(own, c.AccessorID) {
		return model.Errorf(model.Rejected, "Deletion of the request's authorization token is not permitted")
	}
	return nil
}

func (c DeleteToken) Apply(tx *engine.Tx) (engine.Done, error) {
	if c.AccessorID == model.AnonymousAccessor {
		return engine.Done{}, model.Errorf(model.Rejected, "Delete operation not permitted on the anonymous token")
	}
	t, err := existingToken(tx.Reader, c.AccessorID, "delete")
	if err != nil {
		return engine.Done{}, err
	}
	return engine.Done{}, t.ref().delete(tx)
}

// maxTokenExpiries bounds how many tokens one [ExpireTokens] deletes.
const maxTokenExpiries = 512

// ExpireTokens deletes tokens that have expired by a time, the earliest first, up to a bound.
type ExpireTokens struct {
	serverOnly
	By time.Time
	// LocalOnly is set in a secondary datacenter, whose global tokens are the primary's to delete.
	LocalOnly bool `json:",omitzero" revision:"2"`
}

var _ = engine.DefineCommand[ExpireTokens]("acl-token-expire/1", "TTL expired").
	Revised("acl-token-expire/2")

func (c ExpireTokens) Apply(tx *engine.Tx) (engine.Done, error) {
	return engine.Done{}, deleteTokens(tx, expiring(c.LocalOnly)+` AND expires_at <= ? ORDER BY expires_at, accessor_id LIMIT ?`,
		c.By.UnixMilli(), maxTokenExpiries)
}
