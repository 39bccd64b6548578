package explain

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"time"

	"github.com/muster/muster/agent/internal/mesh"
	"github.com/muster/muster/store"
)

// rootNotice is how long before its end a root is reported, as by the doctor.
const rootNotice = 30 * 24 * time.Hour

func (w *walk) authorityOf(ctx context.Context, dc string) Step {
	if w.MeshOff && w.isAgents(dc) {
		return certificateStage.step(Broken, MeshOff, "The mesh is turned off.").advise("Set connect.enabled = true on the servers, and restart them.")
	}
	roots, _, err := get(ctx, w.scan, dc, store.GetCARoots{})
	if err != nil {
		return certificateStage.unread("the roots of "+dc, err)
	}
	const rotate = "Rotate the CA with muster connect ca set-config. If it should have renewed itself, muster doctor on the leader says why not."
	root, signing := mesh.Expiries(roots)
	switch {
	case root.IsZero():
		return certificateStage.step(Broken, NoRoot, "The mesh has no root certificate in %s.", dc).
			advise("See that the servers have connect.enabled = true. With Vault, or in a secondary datacenter, muster doctor says what the leader waits for.")
	case !w.Now.Before(root):
		return certificateStage.step(Broken, CAExpired, "The root certificate of %s expired at %s.", dc, stamp(root)).advise(rotate)
	case !w.Now.Before(signing):
		return certificateStage.step(Broken, CAExpired, "The intermediate certificate of %s expired at %s.", dc, stamp(signing)).advise(rotate)
	case root.Sub(w.Now) < rootNotice:
		return certificateStage.step(Warning, CAExpiring, "The root certificate of %s expires at %s.", dc, stamp(root)).advise(rotate)
	}
	return certificateStage.ok("The CA of %s can sign until %s.", dc, stamp(signing))
}

// checkTrust compares the CA of a target's datacenter with the caller's.
func (w *walk) checkTrust(ctx context.Context, dc string) []Step {
	if w.isHome(dc) {
		return nil
	}
	step := w.authorityOf(ctx, dc)
	ours, _, ourErr := get(ctx, w.scan, w.home, store.GetCARoots{})
	theirs, _, theirErr := get(ctx, w.scan, dc, store.GetCARoots{})
	if step.Status != Broken && ourErr == nil && theirErr == nil && ours.TrustDomain != theirs.TrustDomain {
		step = certificateStage.step(Broken, TrustMismatch, "%s and %s have different trust domains, so their proxies refuse each other.", w.home, dc).
			with(w.home+": "+ours.TrustDomain, dc+": "+theirs.TrustDomain).
			advise("Give the servers of both the same primary_datacenter.")
	}
	return []Step{step}
}

// checkLeaf looks at the certificate that this agent holds for a service whose Envoy is connected to it.
func (w *walk) checkLeaf(ctx context.Context, service string, own *store.LocalProxy) Step {
	what := "the certificate of " + service
	leaf, err := store.Get(ctx, w.Local, w.Permit, store.GetLeaf{Service: service})
	if isDenied(err) {
		return certificateStage.hidden(what).advise("Ask with a token that has service:write on it.")
	}
	if err != nil {
		return certificateStage.unread(what, err)
	}
	if leaf == nil {
		step := certificateStage.step(Broken, LeafMissing, "This agent has no valid certificate for %s.", service).
			advise("The proxy's token needs service:write on the service, and the servers a leader that can sign.")
		if own.Problem != "" {
			return step.with(own.Problem)
		}
		return step
	}
	block, _ := pem.Decode([]byte(leaf.Certificate))
	if block == nil {
		return certificateStage.unread(what, errors.New("it is not PEM"))
	}
	c, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return certificateStage.unread(what, err)
	}
	// A leaf is renewed by nine tenths of its life at the latest.
	if c.NotAfter.Sub(w.Now) < c.NotAfter.Sub(c.NotBefore)/20 {
		return certificateStage.step(Warning, LeafOverdue, "The certificate of %s should have been renewed, and expires at %s.", service, stamp(c.NotAfter)).
			advise("The agent's log says why it cannot be renewed.")
	}
	return certificateStage.ok("This agent's certificate for %s is valid until %s.", service, stamp(c.NotAfter))
}
