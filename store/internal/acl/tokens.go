package acl

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// minTokenLife is the shortest time for which a token can be made.
const minTokenLife = time.Minute

// A Token is a secret with the rights that it carries. Its times are kept to the millisecond.
type Token struct {
	// AccessorID names the token in public.
	AccessorID  string
	SecretID    string
	Name        string `json:",omitzero"`
	Description string
	Policies    []Link `json:",omitempty"`
	Roles       []Link `json:",omitempty"`
	Identities
	Local bool
	// AuthMethod is set if the token came from a login.
	AuthMethod     string    `json:",omitzero" revision:"2"`
	ExpirationTime time.Time `json:",omitzero"`
	CreateTime     time.Time
	Hash           []byte
	CreateIndex    uint64
	ModifyIndex    uint64
}

type tokenRow struct {
	AccessorID, SecretID, Name, Description, Identities, Policies, Roles, Templates, AuthMethod string

	Local                    bool
	CreatedAt                int64
	ExpiresAt                *int64
	CreateIndex, ModifyIndex uint64
}

func (r *tokenRow) token() (Token, error) {
	t := Token{
		AccessorID: r.AccessorID, SecretID: r.SecretID, Name: r.Name, Description: r.Description, Local: r.Local, AuthMethod: r.AuthMethod,
		CreateTime: time.UnixMilli(r.CreatedAt).UTC(), CreateIndex: r.CreateIndex, ModifyIndex: r.ModifyIndex,
		Hash: model.ContentHash(r.Name, r.Description, r.Identities, r.Policies, r.Roles+r.Templates),
	}
	if r.ExpiresAt != nil {
		t.ExpirationTime = time.UnixMilli(*r.ExpiresAt).UTC()
	}
	err := errors.Join(model.FromJSON(r.Identities, &t.Identities), model.FromJSON(r.Policies, &t.Policies), model.FromJSON(r.Roles, &t.Roles),
		model.FromJSON(r.Templates, &t.TemplatedPolicies))
	return t, err
}

func selectTokens(tx *engine.Reader, where string, args ...any) ([]Token, error) {
	return sqlite.SelectAs(tx.Conn, (*tokenRow).token, `
		SELECT k.*, `+tokenPolicies.selectJSON("k.accessor_id")+` AS policies, `+tokenRoles.selectJSON("k.accessor_id")+` AS roles,
			`+tokenTemplates.selectJSON("k.accessor_id")+` AS templates,
			coalesce((SELECT auth_method FROM acl_logins l WHERE l.accessor_id = k.accessor_id),
				(SELECT auth_method FROM acl_copied_logins l WHERE l.accessor_id = k.accessor_id), '') AS auth_method
		FROM acl_tokens k WHERE `+where+` ORDER BY accessor_id`, args...)
}

// existingToken does not quote the ID in its refusal, as people mistake secrets for accessors.
func existingToken(tx *engine.Reader, accessor, purpose string) (Token, error) {
	t, err := oneToken(tx, `accessor_id = ?`, accessor)
	if err != nil {
		return Token{}, err
	}
	if t.AccessorID == "" {
		return Token{}, cmp.Or(checkID("token", accessor), model.Errorf(model.NotFound, "Cannot find token to %s", purpose))
	}
	return t, nil
}

// oneToken returns the zero value if no token meets the condition.
func oneToken(tx *engine.Reader, where, id string) (Token, error) {
	tokens, err := selectTokens(tx, where, id)
	if err != nil || len(tokens) == 0 {
		return Token{}, err
	}
	return tokens[0], nil
}

func (t *Token) validateGrants() error {
	for _, s := range t.ServiceIdentities {
		if t.Local && len(s.Datacenters) > 0 {
			return model.Errorf(model.Rejected, "Service identity %q cannot specify a list of datacenters on a local token", s.ServiceName)
		}
	}
	return t.validate(t.Policies, t.Roles)
}

// validateTimes refuses what could be stored but not written as JSON again.
func (t *Token) validateTimes() error {
	for _, at := range []time.Time{t.CreateTime, t.ExpirationTime} {
		if year := at.UTC().Year(); year < 1 || year > 9999 {
			return model.Errorf(model.Invalid, "Invalid Token: the year %d is out of range", year)
		}
	}
	return nil
}

func (t *Token) validateNew() error {
	return cmp.Or(t.validateTimes(),
		ValidateNewID("Invalid Token: AccessorID", t.AccessorID), ValidateNewID("Invalid Token: SecretID", t.SecretID))
}

// A tokenRef is what others are told of a token that has changed.
type tokenRef struct {
	AccessorID, SecretID, Description string
	Local                             bool
}

func (t *Token) ref() tokenRef { return tokenRef{t.AccessorID, t.SecretID, t.Description, t.Local} }

func (r tokenRef) note(tx *engine.Tx, event string) {
	tx.NoteChange(model.Change{Kind: model.KindToken, Name: strings.ToLower(r.AccessorID), Event: event, Detail: r.Description})
}

func (r tokenRef) changed(tx *engine.Tx, event string) {
	tx.Touch(anyToken)
	r.note(tx, event)
	tx.Wake(TokenGrants.Named(r.SecretID))
	if !r.Local {
		tx.Wake(TokenChanges.Of(r.AccessorID))
	}
}

// insertToken keeps accessors apart from secrets, since accessors are shown to those who only read.
func insertToken(tx *engine.Tx, t *Token, event string) (Token, error) {
	taken, err := sqlite.SelectValue[struct{ Accessor, Secret bool }](tx.Conn, `
		SELECT EXISTS (SELECT 1 FROM acl_tokens WHERE accessor_id = ?1 OR secret_id = ?1) AS accessor,
			EXISTS (SELECT 1 FROM acl_tokens WHERE accessor_id = ?2 OR secret_id = ?2) AS secret`, t.AccessorID, t.SecretID)
	switch {
	case err != nil:
		return Token{}, err
	case taken.Accessor:
		return Token{}, model.Errorf(model.Rejected, "Invalid Token: AccessorID is already in use")
	case taken.Secret || strings.EqualFold(t.AccessorID, t.SecretID):
		return Token{}, model.Errorf(model.Rejected, "Invalid Token: SecretID is already in use")
	}
	var expiresAt *int64
	if !t.ExpirationTime.IsZero() {
		expiresAt = new(t.ExpirationTime.UnixMilli())
	}
	err = tx.Exec(`
		INSERT INTO acl_tokens (accessor_id, secret_id, name, description, identities, local, created_at, expires_at, create_index, modify_index)
		VALUES (?1, ?2, '', '', '{}', ?3, ?4, ?5, ?6, ?6)`, t.AccessorID, t.SecretID, t.Local, t.CreateTime.UnixMilli(), expiresAt, tx.NextIndex())
	if err != nil {
		return Token{}, err
	}
	if t.AuthMethod != "" {
		if err := recordLogin(tx, t); err != nil {
			return Token{}, err
		}
	}
	t.ref().changed(tx, event)
	return reviseToken(tx, t)
}

// reviseToken stores the fields of a token that can change.
func reviseToken(tx *engine.Tx, t *Token) (Token, error) {
	identities, err := t.stored()
	if err != nil {
		return Token{}, err
	}
	policiesChanged, err := tokenPolicies.set(tx, t.AccessorID, t.Policies)
	if err != nil {
		return Token{}, err
	}
	rolesChanged, err := tokenRoles.set(tx, t.AccessorID, t.Roles)
	if err != nil {
		return Token{}, err
	}
	templatesChanged, err := tokenTemplates.set(tx, t.AccessorID, t.TemplatedPolicies)
	if err != nil {
		return Token{}, err
	}
	changed, err := tx.Change(`
		UPDATE acl_tokens SET name = ?2, description = ?3, identities = ?4, modify_index = ?5
		WHERE accessor_id = ?1 AND (?6 OR (name, description, identities) != (?2, ?3, ?4))`,
		t.AccessorID, t.Name, t.Description, identities, tx.NextIndex(), policiesChanged || rolesChanged || templatesChanged)
	if err != nil {
		return Token{}, err
	}
	if changed {
		t.ref().changed(tx, model.EventUpdate)
	}
	return oneToken(tx.Reader, `accessor_id = ?`, t.AccessorID)
}

func (r tokenRef) delete(tx *engine.Tx) error {
	r.changed(tx, model.EventDelete)
	return tx.Exec(`DELETE FROM acl_tokens WHERE secret_id = ?`, r.SecretID)
}

// deleteTokens deletes those that the rest of a query selects.
func deleteTokens(tx *engine.Tx, where string, args ...any) error {
	refs, err := sqlite.SelectAll[tokenRef](tx.Conn, `SELECT accessor_id, secret_id, description, local FROM acl_tokens WHERE `+where, args...)
	if err != nil {
		return err
	}
	for _, r := range refs {
		if err := r.delete(tx); err != nil {
			return err
		}
	}
	return nil
}

// expiring is the condition for the tokens that expire. Each form has an index.
func expiring(localOnly bool) string {
	if localOnly {
		return `expires_at IS NOT NULL AND local`
	}
	return `expires_at IS NOT NULL`
}
