package gossip

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/muster/muster/store"
)

// errNotEncrypted refuses work on the keyring of an agent that has none.
var errNotEncrypted = store.Errorf(store.Rejected, "Keyring is empty (encryption not enabled)")

// A KeyChange is something that every member does to its keyring.
type KeyChange int

// The changes to a keyring. UseKey makes an installed key the one that encrypts.
const (
	InstallKey KeyChange = iota
	UseKey
	RemoveKey
)

// CheckKeyring fails if the agent has no keyring.
func (p *Pool) CheckKeyring() error {
	if !p.serf.EncryptionEnabled() {
		return errNotEncrypted
	}
	return nil
}

// CheckKey fails unless the text is a gossip key.
func CheckKey(key string) error {
	if raw, err := base64.StdEncoding.DecodeString(key); err != nil || memberlist.ValidateKey(raw) != nil {
		return store.Errorf(store.Invalid, "Invalid Key: it must be 16, 24 or 32 bytes in base64")
	}
	return nil
}

// ChangeKeys has every member make the change. Each answer is also sent by way of relay others.
func (p *Pool) ChangeKeys(change KeyChange, key string, relay uint8) error {
	if err := cmp.Or(p.CheckKeyring(), CheckKey(key)); err != nil {
		return err
	}
	p.retagging.RLock()
	defer p.retagging.RUnlock()
	keys, opts := p.serf.KeyManager(), &serf.KeyRequestOptions{RelayFactor: relay}
	switch change {
	case InstallKey:
		return withMemberMessages(keys.InstallKeyWithOptions(key, opts))
	case UseKey:
		return withMemberMessages(keys.UseKeyWithOptions(key, opts))
	case RemoveKey:
		return withMemberMessages(keys.RemoveKeyWithOptions(key, opts))
	}
	return store.Errorf(store.Invalid, "Unknown change of a keyring: %d", change)
}

// Keys asks every member for its keys.
func (p *Pool) Keys(relay uint8) (*serf.KeyResponse, error) {
	if err := p.CheckKeyring(); err != nil {
		return nil, err
	}
	p.retagging.RLock()
	defer p.retagging.RUnlock()
	response, err := p.serf.KeyManager().ListKeysWithOptions(&serf.KeyRequestOptions{RelayFactor: relay})
	return response, withMemberMessages(response, err)
}

// withMemberMessages adds what each member said to an error.
func withMemberMessages(response *serf.KeyResponse, err error) error {
	if err == nil {
		return nil
	}
	lines := []string{err.Error()}
	for _, name := range slices.Sorted(maps.Keys(response.Messages)) {
		lines = append(lines, name+": "+response.Messages[name])
	}
	return store.Errorf(store.Rejected, "%s", strings.Join(lines, "\n"))
}
