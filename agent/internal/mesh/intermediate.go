package mesh

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/mesh/vault"
	"github.com/muster/muster/store"
)

// maxRequest bounds a request for an intermediate. One for an RSA key of 4096 bits has 1.2 KiB.
const maxRequest = 8 << 10

// signIntermediate is served by the primary, to the leaders of the other datacenters.
const signIntermediate catalog.Procedure[intermediateRequest, signedIntermediate] = "ca-sign-intermediate"

type intermediateRequest struct {
	// Datacenter is for the log.
	Datacenter string
	CSR        []byte
	// TTL is granted up to the primary's own IntermediateCertTTL.
	TTL store.Duration
}

type signedIntermediate struct {
	// Certificate is in PEM.
	Certificate string
	RootID      string
}

// intermediateTTL is long enough for leaves to get all of their life from an intermediate that is
// replaced at half of its own. The built-in provider of a primary has never insisted on that.
func intermediateTTL(s store.CASettings) store.Duration {
	return max(s.IntermediateCertTTL, 3*s.LeafCertTTL)
}

func (a *Authority) signIntermediate(ctx context.Context, in catalog.Invocation, r intermediateRequest) (signedIntermediate, error) {
	if err := in.Permit.Require(store.OperatorResource.Write("")); err != nil {
		return signedIntermediate{}, err
	}
	key, err := r.key()
	if err != nil {
		return signedIntermediate{}, store.Errorf(store.Invalid, "Invalid request for an intermediate certificate: %v", err)
	}
	if a.primary != nil {
		return signedIntermediate{}, store.Errorf(store.Rejected,
			"The datacenter %s is not the primary: its primary_datacenter is %s", a.config.Datacenter, a.primary.Name)
	}
	current, err := a.current(ctx)
	if err != nil {
		return signedIntermediate{}, err
	}
	if current.Primary != "" {
		a.rootWanted.Raise()
		return signedIntermediate{}, store.Errorf(store.Rejected, "The datacenter %s was a secondary, and has yet to make a root of its own", a.config.Datacenter)
	}
	signed, err := a.signWithRootKey(ctx, current, r, key)
	if err != nil {
		return signedIntermediate{}, store.Errorf(cmp.Or(store.CodeOf(err), store.Rejected), "Cannot sign the intermediate certificate: %v", err)
	}
	a.logger.Info("signed an intermediate certificate for the mesh", "datacenter", r.Datacenter, "key", colonHex(signed.SubjectKeyId), "expires", signed.NotAfter)
	return signedIntermediate{Certificate: encodeCertificate(signed), RootID: current.Root.ID}, nil
}

// key checks the request, and returns the key that is to be certified.
func (r intermediateRequest) key() (crypto.PublicKey, error) {
	switch {
	case r.Datacenter == "" || len(r.Datacenter) > maxName:
		return nil, fmt.Errorf("the Datacenter must have from 1 to %d bytes", maxName)
	case time.Duration(r.TTL) < minLeafTTL:
		return nil, errors.New("the TTL must be at least 1h")
	case len(r.CSR) > maxRequest:
		return nil, fmt.Errorf("the CSR is larger than %d KiB", maxRequest>>10)
	}
	return requestedKey(r.CSR)
}

// signWithRootKey makes an intermediate that can sign leaves and nothing else.
func (a *Authority) signWithRootKey(ctx context.Context, current *store.CASigner, r intermediateRequest, key crypto.PublicKey) (*x509.Certificate, error) {
	trustDomain, life := current.Config.TrustDomain, time.Duration(min(r.TTL, intermediateTTL(current.Config.Settings)))
	if current.Vault == nil {
		root, err := parseSigner(current)
		if err != nil {
			return nil, err
		}
		return root.sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: authorityName("sec", BuiltInProvider, trustDomain)},
			URIs:    []*url.URL{spiffeID(trustDomain)}, NotAfter: time.Now().Add(life),
			IsCA: true, MaxPathLenZero: true, KeyUsage: authorityUsage,
		}, key)
	}
	defer a.vaults.signing.Add(-1)
	if a.vaults.signing.Add(1) > maxSigning {
		return nil, errVaultBusy
	}
	template := vault.Template{Name: authorityName("sec", VaultProvider, trustDomain), URI: spiffeID(trustDomain), TTL: life}
	signed, err := a.vaults.get(current.Vault.Settings).SignIntermediate(ctx, template, r.CSR)
	if err != nil {
		return nil, vaultFailed(err)
	}
	return signed, nil
}
