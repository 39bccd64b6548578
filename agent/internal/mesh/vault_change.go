package mesh

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/mesh/vault"
	"github.com/muster/muster/store"
)

// setVault makes in Vault what the change needs, tries it out, and only then commits it. Until
// that, the current provider goes on as before.
func (a *Authority) setVault(ctx context.Context, leader catalog.Leader, current *store.CASigner, next vaultChange) error {
	if current.Vault == nil {
		// An older server is to be found before anything is made in Vault.
		if _, err := leader(ctx, store.SetVaultCA{}); err != nil {
			return err
		}
	}
	client := a.vaults.get(next.vault)
	chain, err := vaultRoot(ctx, client, current, next)
	if err != nil {
		return vaultFailed(err)
	}
	set := store.SetVaultCA{Config: current.Config, Vault: store.VaultCA{Settings: next.vault}}
	set.Config.Settings = next.settings
	if current.Vault != nil {
		set.Vault.IssuerID = current.Vault.IssuerID
	}
	found, err := client.Prepare(ctx, set.Vault.IssuerID)
	if err != nil {
		return vaultFailed(err)
	}
	if inUse := IntermediateOf(&current.Root); found && current.Root.RootCert == encodeCertificates(chain) && stillServes(inUse, chain[0], next.settings) {
		if _, err := verifyIssuer(ctx, client, set.Vault.IssuerID, inUse, chain[0], set.Config.TrustDomain); err != nil {
			return vaultFailed(err)
		}
		return commitChange(ctx, leader, set)
	}

	made, err := client.NewIntermediate(ctx, templateOf("sec", set.Config.TrustDomain, next.settings, next.settings.IntermediateCertTTL))
	if err != nil {
		return vaultFailed(err)
	}
	set.Vault.IssuerID, set.TrustOldUntil = made.IssuerID, endOfTrust(current.Config.Settings, next.settings)
	if set.Root, err = a.linkToOld(ctx, current, next, chain, made, set.TrustOldUntil); err != nil {
		client.Discard(ctx, made)
		return err
	}
	// After any other failure the command may yet take effect.
	if err = commitChange(ctx, leader, set); errors.Is(err, errChangedMeanwhile) {
		client.Discard(ctx, made)
	}
	return err
}

func vaultFailed(err error) error { return store.Errorf(store.Rejected, "Cannot use Vault: %v", err) }

func templateOf(rank, trustDomain string, s store.CASettings, life store.Duration) vault.Template {
	return vault.Template{
		Name: authorityName(rank, VaultProvider, trustDomain), URI: spiffeID(trustDomain),
		KeyType: s.PrivateKeyType, KeyBits: s.PrivateKeyBits, TTL: time.Duration(life),
	}
}

// vaultRoot logs in, and returns the root followed by any external authorities above it.
func vaultRoot(ctx context.Context, client *vault.Client, current *store.CASigner, next vaultChange) ([]*x509.Certificate, error) {
	if _, err := client.KeepToken(ctx); err != nil {
		return nil, err
	}
	chain, err := client.Root(ctx, templateOf("pri", current.Config.TrustDomain, next.settings, next.settings.RootCertTTL))
	if err != nil {
		return nil, err
	}
	_, keyErr := kindOf(chain[0].PublicKey)
	if err := cmp.Or(checkRoot(chain[0]), keyErr); err != nil {
		return nil, fmt.Errorf("the root at RootPKIPath: %w", err)
	}
	return chain, nil
}

func halfLife(c *x509.Certificate) time.Time { return c.NotBefore.Add(c.NotAfter.Sub(c.NotBefore) / 2) }

// stillServes reports whether there is no need of another intermediate. If this one lasts as long
// as the root, another would gain nothing.
func stillServes(intermediate, root *x509.Certificate, s store.CASettings) bool {
	return intermediate != nil && keyKind{s.PrivateKeyType, s.PrivateKeyBits}.isOf(intermediate) &&
		(time.Now().Before(halfLife(intermediate)) || !intermediate.NotAfter.Before(root.NotAfter))
}

// verifyIssuer has a leaf signed whose key is thrown away, and checks that the root vouches for it.
func verifyIssuer(ctx context.Context, client *vault.Client, issuerID string, intermediate, root *x509.Certificate, trustDomain string) (*x509.Certificate, error) {
	_, csr, err := newRequest()
	if err != nil {
		return nil, err
	}
	leaf, err := signInVault(ctx, client, issuerID, intermediate, csr, trialTemplate(trustDomain))
	if err != nil {
		return nil, err
	}
	if err := verifyUnder(root, leaf, intermediate); err != nil {
		return nil, fmt.Errorf("its leaves would not be accepted: %w", err)
	}
	return leaf, nil
}

func trialTemplate(trustDomain string) *x509.Certificate {
	return &x509.Certificate{URIs: []*url.URL{spiffeID(trustDomain, "trial")}, NotAfter: time.Now().Add(time.Hour)}
}
