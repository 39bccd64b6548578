package mesh

import (
	"cmp"
	"time"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// A VaultCA is Vault as the mesh's certificate authority.
type VaultCA struct {
	Settings VaultSettings
	// IssuerID is Vault's name for the intermediate that signs leaves.
	IssuerID string
}

// storedSettings is the column ca_config.settings. While Vault is set, the column private_key is empty.
type storedSettings struct {
	CASettings
	Vault *VaultCA `json:",omitzero"`
	// Primary is set in a secondary datacenter, where the column private_key is that of its intermediate.
	Primary string `json:",omitzero"`
}

// SetVaultCA is [SetCA] for an authority whose keys are in Vault. The zero value changes nothing,
// and so serves to find out whether every server knows the command.
type SetVaultCA struct {
	serverOnly
	Config CAConfig
	Vault  VaultCA
	// Root is a new root, the active one with a new intermediate, or nil.
	Root          *CARoot   `json:",omitzero"`
	TrustOldUntil time.Time `json:",omitzero"`
}

var _ = engine.DefineCommand[SetVaultCA]("ca-set-vault/1", "request")

func (c SetVaultCA) Apply(tx *engine.Tx) (bool, error) {
	old, err := getCAProvider(tx.Reader)
	if err != nil || cmp.Or(old, &CAProvider{}).Config.ModifyIndex != c.Config.ModifyIndex {
		return false, err
	}
	if c.Root == nil && (old == nil || old.Vault == nil) {
		return false, nil // Vault has no key for the active root
	}
	if c.Root == nil && old.Config.Settings == c.Config.Settings && *old.Vault == c.Vault {
		return true, nil
	}
	settings, err := model.ToJSON(storedSettings{CASettings: c.Config.Settings, Vault: &c.Vault})
	if err != nil {
		return false, err
	}
	tx.Touch(caConfigTopic)
	err = tx.Exec(`
		INSERT INTO ca_config VALUES (1, ?1, ?2, '', ?3, ?3)
		ON CONFLICT DO UPDATE SET settings = ?2, private_key = '', modify_index = ?3`,
		c.Config.TrustDomain, settings, tx.NextIndex())
	if err != nil || c.Root == nil {
		return true, err
	}
	return true, activateRoot(tx, c.Root, c.TrustOldUntil)
}

// A CAProvider is the authority's configuration, and where its keys are.
type CAProvider struct {
	Config CAConfig
	// Vault is nil for the built-in authority.
	Vault *VaultCA `json:",omitzero"`
}

// GetCAProvider is [GetCAConfig] with Vault's settings, from which it leaves out the credentials.
type GetCAProvider struct{}

var _ = engine.DefineQuery[GetCAProvider]("ca-provider")

func (GetCAProvider) Topics() []cache.Topic { return []cache.Topic{caConfigTopic} }

func (GetCAProvider) Read(tx *engine.ReadTx) (*CAProvider, error) {
	if err := tx.Permit.Require(model.OperatorResource.Write("")); err != nil {
		return nil, err
	}
	p, err := getCAProvider(tx.Reader)
	if err != nil || p == nil || p.Vault == nil {
		return p, err
	}
	s := &p.Vault.Settings
	s.Token, s.AuthMethod.Params.RoleID, s.AuthMethod.Params.SecretID, s.AuthMethod.Params.JWT = "", "", "", ""
	return p, nil
}
