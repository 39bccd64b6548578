package mesh

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"time"

	"github.com/muster/muster/agent/internal/mesh/vault"
	"github.com/muster/muster/store"
)

// verifyUnder does what a peer does that trusts only this root.
func verifyUnder(root, c *x509.Certificate, links ...*x509.Certificate) error {
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	opts.Roots.AddCert(root)
	for _, link := range links {
		opts.Intermediates.AddCert(link)
	}
	_, err := c.Verify(opts)
	return err
}

// linkToOld returns the record of a root with a new intermediate. Unless the change says otherwise,
// peers that know only the current root accept its leaves.
func (a *Authority) linkToOld(ctx context.Context, current *store.CASigner, next vaultChange, chain []*x509.Certificate, made *vault.Intermediate, until time.Time) (*store.CARoot, error) {
	root, trustDomain := chain[0], current.Config.TrustDomain
	leaf, err := verifyIssuer(ctx, a.vaults.get(next.vault), made.IssuerID, made.Certificate, root, trustDomain)
	if err != nil {
		return nil, vaultFailed(err)
	}
	kind, _ := kindOf(root.PublicKey) // vaultRoot has checked it
	record := recordOf(root, trustDomain, kind)
	record.Name, record.RootCert, record.SigningKeyID = vaultRootName, encodeCertificates(chain), colonHex(made.Certificate.SubjectKeyId)

	old := rootInForce(current)
	switch {
	case record.ID == current.Root.ID && current.Vault != nil:
		record.IntermediateCerts = linksOf(&current.Root)
	case old == nil || next.skipCrossSigning || verifyUnder(old, leaf, made.Certificate) == nil:
	default:
		crossSigned, err := a.crossSign(ctx, current, root, until)
		if err == nil {
			err = verifyUnder(old, leaf, made.Certificate, crossSigned)
		}
		if err != nil {
			return nil, cannotCrossSign(err)
		}
		record.IntermediateCerts = afterEarlierLinks(&current.Root, encodeCertificate(crossSigned))
	}
	record.IntermediateCerts = append(record.IntermediateCerts, encodeCertificate(made.Certificate))
	return record, nil
}

// leaveVault completes the command that makes the built-in provider's new root the active one.
func (a *Authority) leaveVault(ctx context.Context, current *store.CASigner, set *store.SetCA) error {
	old := rootInForce(current)
	if old == nil || set.Root.ID == current.Root.ID {
		return nil
	}
	next, err := parseCertificate(set.Root.RootCert)
	if err != nil {
		return err
	}
	crossSigned, err := a.crossSign(ctx, current, next, set.TrustOldUntil)
	if err == nil {
		err = verifyUnder(old, crossSigned)
	}
	if err != nil {
		return cannotCrossSign(err)
	}
	set.Root.IntermediateCerts = []string{encodeCertificate(crossSigned)}
	return nil
}

// rootInForce returns nil if there is no root yet, or it has expired and can vouch for nothing.
func rootInForce(current *store.CASigner) *x509.Certificate {
	root, err := parseCertificate(current.Root.RootCert)
	if err != nil || time.Now().After(root.NotAfter) {
		return nil
	}
	return root
}

func cannotCrossSign(err error) error {
	return store.Errorf(store.Rejected, "The current root cannot sign the new one: %v. "+
		"ForceWithoutCrossSigning goes on without that, and new connections may fail until every proxy has the new root", err)
}

// crossSign has the current root, wherever its key is, vouch for the next.
func (a *Authority) crossSign(ctx context.Context, current *store.CASigner, next *x509.Certificate, until time.Time) (*x509.Certificate, error) {
	if current.Vault == nil {
		active, err := parseSigner(current)
		if err != nil {
			return nil, err
		}
		return active.crossSign(next, until)
	}
	// Vault copies the certificate that it is given, lifetime included. That has to name itself as its
	// issuer, which a root under an external authority does not. So it gets a draft, whose own signature
	// it ignores. The key for that is of the next root's type, from which Vault picks the algorithm.
	kind, err := kindOf(next.PublicKey)
	if err != nil {
		return nil, err
	}
	key, err := keyKind{kind.algorithm, defaultBits[kind.algorithm]}.generate()
	if err != nil {
		return nil, err
	}
	draft := crossTemplate(next, until)
	draft.NotBefore, draft.BasicConstraintsValid = time.Now().Add(-clockDrift), true
	der, err := x509.CreateCertificate(rand.Reader, draft, draft, next.PublicKey, key)
	if err != nil {
		return nil, err
	}
	return a.vaults.get(current.Vault.Settings).CrossSign(ctx, der)
}
