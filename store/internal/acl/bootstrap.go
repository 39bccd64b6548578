package acl

import (
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// BootstrapACLs makes a management token without needing one. That works once, and again for
// whoever knows the reset index. Repeating the command returns the same token.
type BootstrapACLs struct {
	serverOnly
	// Token gives the IDs, the description and the CreateTime.
	Token      Token
	ResetIndex uint64 `json:",omitzero"`
	// Configured is set for the token in a server's configuration. That may be any text, is made
	// whether or not there has been a bootstrap, and is left as it is if it exists.
	Configured bool `json:",omitzero"`
}

var _ = engine.DefineCommand[BootstrapACLs]("acl-bootstrap/1", "request").
	Revised("acl-bootstrap/2").
	ValidatedBy(BootstrapACLs.validate)

// validate checks what can be told without the database.
func (c BootstrapACLs) validate() error {
	if c.Configured {
		return c.Token.validateTimes()
	}
	return c.Token.validateNew()
}

func (c BootstrapACLs) Apply(tx *engine.Tx) (Token, error) {
	old, err := oneToken(tx.Reader, `secret_id = ?`, c.Token.SecretID)
	if err != nil {
		return Token{}, err
	}
	if old.AccessorID != "" && (c.Configured || old.AccessorID == c.Token.AccessorID) {
		return old, nil
	}
	resetIndex, err := getResetIndex(tx.Reader)
	if err != nil {
		return Token{}, err
	}
	if !c.Configured {
		if err := (ACLState{ResetIndex: resetIndex}).AllowsBootstrap(c.ResetIndex); err != nil {
			return Token{}, err
		}
	}
	if !c.Configured || resetIndex == 0 {
		if err := tx.Exec(`INSERT INTO acl_bootstrap VALUES (1, ?1) ON CONFLICT DO UPDATE SET reset_index = ?1`, tx.NextIndex()); err != nil {
			return Token{}, err
		}
	}
	return insertToken(tx, &Token{
		AccessorID: c.Token.AccessorID, SecretID: c.Token.SecretID, Description: c.Token.Description,
		CreateTime: c.Token.CreateTime, Policies: []Link{{ID: ManagementPolicyID}},
	}, model.EventBootstrap)
}
