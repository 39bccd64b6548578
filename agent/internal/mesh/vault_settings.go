package mesh

import (
	"cmp"
	"errors"

	"github.com/muster/muster/agent/internal/mesh/vault"
	"github.com/muster/muster/store"
)

// A vaultChange is a configuration for Vault as the provider, complete and checked.
type vaultChange struct {
	settings         store.CASettings
	vault            store.VaultSettings
	skipCrossSigning bool
}

// forVault completes a change from the current configuration, and checks it without asking Vault.
// own are the settings in this server's files.
func (c *Change) forVault(current *store.CASigner, own store.VaultSettings) (vaultChange, error) {
	if c.PrivateKey != "" || c.Settings.RootCert != "" {
		return vaultChange{}, errors.New("PrivateKey and RootCert are for the built-in provider: put a root of your own at RootPKIPath")
	}
	settings, err := c.forIntermediate(current.Config.Settings)
	if err != nil {
		return vaultChange{}, err
	}
	next := vaultChange{settings: settings, skipCrossSigning: c.SkipCrossSigning}
	var stored store.VaultSettings
	if current.Vault != nil {
		stored = current.Vault.Settings
	}
	next.vault = withStored(c.Vault, stored)
	if err := next.vault.Validate(); err != nil {
		return next, err
	}
	// Otherwise a caller could have any file of the server sent to an address of their choice.
	if files := vault.FilesOf(next.vault.AuthMethod); files != (vault.Files{}) &&
		!sendsFiles(own, next.vault, files) && !sendsFiles(stored, next.vault, files) {
		return next, errors.New("a login may read only the files that connect.ca_config names on the leader, with the same Address and TLS settings")
	}
	return next, nil
}

func sendsFiles(s, to store.VaultSettings, files vault.Files) bool {
	return sameServer(s, to) && vault.FilesOf(s.AuthMethod) == files
}

// sameServer reports whether what was entrusted to the one Vault may be sent to the other.
func sameServer(a, b store.VaultSettings) bool {
	return a.Address == b.Address && a.CAFile == b.CAFile && a.CAPath == b.CAPath &&
		a.TLSServerName == b.TLSServerName && a.TLSSkipVerify == b.TLSSkipVerify
}

// withStored fills in the credentials that a reader of the configuration is not shown, and so cannot write back.
func withStored(s, stored store.VaultSettings) store.VaultSettings {
	switch method := &s.AuthMethod; {
	case s == store.VaultSettings{}:
		return stored
	case !sameServer(s, stored):
	case *method == store.VaultAuthMethod{}:
		s.Token = cmp.Or(s.Token, stored.Token)
	case method.Type == stored.AuthMethod.Type && method.MountPath == stored.AuthMethod.MountPath:
		p, old := &method.Params, stored.AuthMethod.Params
		if p.RoleIDFilePath == old.RoleIDFilePath {
			p.RoleID = cmp.Or(p.RoleID, old.RoleID)
		}
		if p.SecretIDFilePath == old.SecretIDFilePath {
			p.SecretID = cmp.Or(p.SecretID, old.SecretID)
		}
		if p.Path == old.Path && p.TokenPath == old.TokenPath {
			p.JWT = cmp.Or(p.JWT, old.JWT)
		}
	}
	return s
}
