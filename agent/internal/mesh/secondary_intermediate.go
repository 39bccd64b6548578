package mesh

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/mesh/vault"
	"github.com/muster/muster/store"
)

// A Primary is how the servers of a secondary datacenter reach the primary.
type Primary struct {
	Name    string
	Catalog catalog.Catalog
	// Token returns the replication token, which may change at any time.
	Token func() string
}

// primaryTimeout bounds one request to the primary, which may have to ask its Vault.
const primaryTimeout = 20 * time.Second

// roots asks without a token, as anyone may. So a new root is trusted even while the token is refused.
func (p *Primary) roots(ctx context.Context) (store.CARoots, error) {
	ctx, cancel := context.WithTimeout(ctx, primaryTimeout)
	defer cancel()
	reply, err := Roots(ctx, p.Catalog, "", catalog.ReadOptions{})
	if err != nil {
		return store.CARoots{}, store.Errorf(store.Rejected, "Cannot read the roots of the primary datacenter %s: %v", p.Name, err)
	}
	return reply.Value.(store.CARoots), nil
}

// sign has the primary certify the key of a request, and checks that the result is under this root.
func (p *Primary) sign(ctx context.Context, r intermediateRequest, root *store.CARoot) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, primaryTimeout)
	defer cancel()
	answer, err := signIntermediate.Call(ctx, p.Catalog, p.Token(), r)
	if err == nil && answer.RootID != root.ID {
		err = errors.New("its root has changed meanwhile")
	}
	var signed *x509.Certificate
	if err == nil {
		signed, err = parseCertificate(answer.Certificate)
	}
	if err == nil {
		return signed, nil
	}
	cause := strings.TrimSuffix(err.Error(), ".")
	if store.CodeOf(err) == store.Denied {
		cause += ". The replication token needs operator:write"
	}
	// The code is not passed on: whoever has asked for a change here is not the one who was refused.
	return nil, store.Errorf(store.Rejected, "The primary datacenter %s has signed no intermediate certificate: %s", p.Name, cause)
}

// An intermediate is a secondary's, with its key or with the place of that in Vault.
type intermediate struct {
	certificate *x509.Certificate
	privateKey  string
	inVault     *vault.Intermediate
	// trial is a leaf that it has signed, whose key is thrown away.
	trial *x509.Certificate
}

// newIntermediate makes a key, has the primary sign it, and tries it out.
func (a *Authority) newIntermediate(ctx context.Context, want secondaryChange, trustDomain string, record *store.CARoot) (*intermediate, error) {
	root, err := parseCertificate(record.RootCert)
	if err != nil {
		return nil, fmt.Errorf("the primary's root: %w", err)
	}
	sign := func(csr []byte) (*x509.Certificate, error) {
		return a.primary.sign(ctx, intermediateRequest{Datacenter: a.config.Datacenter, CSR: csr, TTL: intermediateTTL(want.settings)}, record)
	}
	if want.vault == nil {
		return newBuiltInIntermediate(want.kind(), trustDomain, root, sign)
	}
	client := a.vaults.get(*want.vault)
	var refusal error // the primary's, as opposed to Vault's
	made, err := client.NewIntermediateUnder(ctx, templateOf("sec", trustDomain, want.settings, want.settings.IntermediateCertTTL),
		func(csr []byte) (signed *x509.Certificate, _ error) {
			signed, refusal = sign(csr)
			return signed, refusal
		})
	if err != nil {
		return nil, cmp.Or(refusal, vaultFailed(err))
	}
	trial, err := verifyIssuer(ctx, client, made.IssuerID, made.Certificate, root, trustDomain)
	if err != nil {
		client.Discard(ctx, made)
		return nil, vaultFailed(err)
	}
	return &intermediate{certificate: made.Certificate, inVault: made, trial: trial}, nil
}

func newBuiltInIntermediate(kind keyKind, trustDomain string, root *x509.Certificate, sign func(csr []byte) (*x509.Certificate, error)) (*intermediate, error) {
	key, err := kind.generate()
	if err != nil {
		return nil, err
	}
	keyPEM, csr, err := requestFor(key)
	if err != nil {
		return nil, err
	}
	signed, err := sign(csr)
	if err != nil {
		return nil, err
	}
	trial, err := signer{root: signed, key: key}.sign(trialTemplate(trustDomain), key.Public())
	if err == nil {
		err = verifyUnder(root, trial, signed)
	}
	if err != nil {
		return nil, store.Errorf(store.Rejected, "The leaves of the intermediate certificate that the primary has signed would not be accepted: %v", err)
	}
	return &intermediate{certificate: signed, privateKey: keyPEM, trial: trial}, nil
}
