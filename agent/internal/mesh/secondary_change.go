package mesh

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/agent/internal/tlsconfig"
	"github.com/muster/muster/store"
)

// trustSpread is the time that proxies get to learn of a root before leaves come that need it.
const trustSpread = 3 * time.Second

// A secondaryChange is what a secondary decides for itself, complete and checked.
type secondaryChange struct {
	settings store.CASettings
	// vault is nil for the built-in provider.
	vault *store.VaultSettings
	// joinAnyMesh accepts a primary whose trust domain has changed.
	joinAnyMesh bool
}

func (c secondaryChange) kind() keyKind {
	return keyKind{c.settings.PrivateKeyType, c.settings.PrivateKeyBits}
}

// keepSettings returns the change that keeps a datacenter's settings, less those of a root of its own.
func keepSettings(current *store.CASigner) secondaryChange {
	same := secondaryChange{settings: current.Config.Settings}
	same.settings.RootCert = ""
	if same.kind().check() != nil { // an operator's key may be of any size
		same.settings.PrivateKeyBits = defaultBits[same.settings.PrivateKeyType]
	}
	if current.Vault != nil {
		same.vault = &current.Vault.Settings
	}
	return same
}

// forSecondary completes a change from the current configuration. own are the settings for Vault in this server's files.
func (c *Change) forSecondary(current *store.CASigner, own store.VaultSettings, primary string) (secondaryChange, error) {
	for _, given := range []struct{ name, value string }{{"PrivateKey", c.PrivateKey}, {"RootCert", c.Settings.RootCert}} {
		if given.value != "" {
			return secondaryChange{}, fmt.Errorf("%s is for the root, which belongs to the primary datacenter %s: set it there", given.name, primary)
		}
	}
	if c.Provider == VaultProvider {
		next, err := c.forVault(current, own)
		return secondaryChange{settings: next.settings, vault: &next.vault, joinAnyMesh: c.SkipCrossSigning}, err
	}
	settings, err := c.forIntermediate(current.Config.Settings)
	return secondaryChange{settings: settings, joinAnyMesh: c.SkipCrossSigning}, err
}

// configureSecondary needs the primary only for a new intermediate, or to join another mesh.
func (a *Authority) configureSecondary(ctx context.Context, leader catalog.Leader, current *store.CASigner, change Change) error {
	want, err := change.forSecondary(current, a.config.Connect.CA.Vault, a.primary.Name)
	if err != nil {
		return invalidChange(err)
	}
	defer a.reviewPrimary.Raise()
	t, err := a.beginTransition(ctx, leader, current)
	if err != nil {
		return err
	}
	if !want.joinAnyMesh {
		if kept, err := t.keepIntermediate(ctx, want); kept || err != nil {
			return err
		}
	}
	theirs, err := a.primary.roots(ctx)
	if err != nil {
		return err
	}
	return t.follow(ctx, theirs, want)
}

// A transition takes a secondary's rows from one state to the next, in one command or a few. It fails
// with errChangedMeanwhile if another has come between.
type transition struct {
	*Authority
	leader catalog.Leader
	// current and roots are as stored. Before the first intermediate, current has only settings.
	current store.CASigner
	roots   []store.CARoot
}

func (a *Authority) beginTransition(ctx context.Context, leader catalog.Leader, current *store.CASigner) (*transition, error) {
	// If these are newer than current, its index is out of date and no command takes effect.
	ours, err := catalog.Get(ctx, a.own, "", store.GetCARoots{}, catalog.ReadOptions{})
	return &transition{Authority: a, leader: leader, current: *current, roots: ours.Roots}, err
}

// unchanged returns the command that stores what is stored, with these roots.
func (t *transition) unchanged(roots []store.CARoot) store.SetSecondaryCA {
	return store.SetSecondaryCA{Config: t.current.Config, Primary: t.current.Primary, Roots: roots, Vault: t.current.Vault}
}

func (t *transition) commit(ctx context.Context, set store.SetSecondaryCA) error {
	old := &t.current
	sameVault := set.Vault == old.Vault || set.Vault != nil && old.Vault != nil && *set.Vault == *old.Vault
	if set.Config == old.Config && set.Primary == old.Primary && set.PrivateKey == "" && sameVault && sameRoots(set.Roots, t.roots) {
		return nil // which spares the log an entry at each review
	}
	index, err := catalog.Commit(ctx, t.leader, set)
	if err != nil {
		return err
	}
	if index == 0 {
		return errChangedMeanwhile
	}
	stored := store.CARoots{Roots: set.Roots}
	t.current, t.roots = store.CASigner{Config: set.Config, Root: *stored.Active(), Primary: set.Primary, Vault: set.Vault}, set.Roots
	t.current.Config.ModifyIndex = index
	return nil
}

// An otherMeshError says that the primary has lost the trust domain that this datacenter had from it.
type otherMeshError struct{ primary, theirs, ours string }

func (e *otherMeshError) Error() string {
	return fmt.Sprintf("the primary datacenter %s has the trust domain %s in place of %s, as if it had been built anew", e.primary, e.theirs, e.ours)
}

// follow trusts the primary's roots, and gets an intermediate under the active one unless there is one that still serves.
func (t *transition) follow(ctx context.Context, theirs store.CARoots, want secondaryChange) error {
	sameMesh := theirs.TrustDomain == t.current.Config.TrustDomain
	// Following would change every identity here, and again once the primary's snapshot is restored.
	// To name another primary is an operator's decision already.
	if !sameMesh && strings.EqualFold(t.current.Primary, t.primary.Name) && !want.joinAnyMesh {
		return &otherMeshError{primary: t.primary.Name, theirs: theirs.TrustDomain, ours: t.current.Config.TrustDomain}
	}
	if sameMesh && t.current.Primary != "" {
		t.logIfNew(theirs.Active())
		if err := t.trust(ctx, theirs); err != nil {
			return err
		}
	}
	if sameMesh && t.current.Root.ID == theirs.ActiveRootID && !isDue(&t.current.Root) {
		if kept, err := t.keepIntermediate(ctx, want); kept || err != nil {
			return err
		}
	}
	return t.replaceIntermediate(ctx, theirs, want)
}

func (t *transition) logIfNew(root *store.CARoot) {
	for _, known := range t.roots {
		if known.ID == root.ID && (known.Active || awaited(known)) {
			return
		}
	}
	t.logger.Info("the primary datacenter has another root for the mesh", "primary", t.primary.Name, "root", root.ID)
}

// trust stores the primary's roots. The active one here stays as it is.
func (t *transition) trust(ctx context.Context, theirs store.CARoots) error {
	settings := t.current.Config.Settings
	set := t.unchanged(mergeRoots(t.roots, theirs.Roots, t.current.Root, endOfTrust(settings, settings)))
	if set.Primary != "" && theirs.TrustDomain == set.Config.TrustDomain {
		set.Primary = t.primary.Name
	}
	return t.commit(ctx, set)
}

// isDue reports whether an intermediate is to be replaced. If it lasts as long as its root, another would gain nothing.
func isDue(root *store.CARoot) bool {
	inUse := IntermediateOf(root)
	return inUse != nil && !time.Now().Before(halfLife(inUse)) && inUse.NotAfter.Before(root.NotAfter)
}

// keepIntermediate stores the settings, and reports true, if they ask for no other key than the one in use.
func (t *transition) keepIntermediate(ctx context.Context, want secondaryChange) (bool, error) {
	if t.current.Primary == "" || (want.vault == nil) != (t.current.Vault == nil) {
		return false, nil
	}
	root, err := parseCertificate(t.current.Root.RootCert)
	inUse := IntermediateOf(&t.current.Root)
	if err != nil || inUse == nil || !want.kind().isOf(inUse) {
		return false, err
	}
	set := t.unchanged(t.roots)
	set.Config.Settings = want.settings
	if want.vault != nil {
		set.Vault = &store.VaultCA{Settings: *want.vault, IssuerID: t.current.Vault.IssuerID}
		if found, err := t.prepareVault(ctx, *want.vault, set.Vault.IssuerID); !found || err != nil {
			return false, err
		}
		if *set.Vault != *t.current.Vault {
			if _, err := verifyIssuer(ctx, t.vaults.get(*want.vault), set.Vault.IssuerID, inUse, root, set.Config.TrustDomain); err != nil {
				return false, vaultFailed(err)
			}
		}
	}
	return true, t.commit(ctx, set)
}

// prepareVault logs in, readies the intermediate's mount, and reports whether that has the issuer.
func (a *Authority) prepareVault(ctx context.Context, settings store.VaultSettings, issuerID string) (found bool, err error) {
	client := a.vaults.get(settings)
	if _, err = client.KeepToken(ctx); err == nil {
		found, err = client.Prepare(ctx, issuerID)
	}
	if err != nil {
		return false, vaultFailed(err)
	}
	return found, nil
}

// replaceIntermediate makes the primary's active root and trust domain this datacenter's.
func (t *transition) replaceIntermediate(ctx context.Context, theirs store.CARoots, want secondaryChange) error {
	if want.vault != nil {
		if _, err := t.prepareVault(ctx, *want.vault, ""); err != nil {
			return err
		}
	}
	made, err := t.newIntermediate(ctx, want, theirs.TrustDomain, theirs.Active())
	if err != nil {
		return err
	}
	old := t.current.Config
	err = t.switchTo(ctx, made, theirs, want)
	// After any other failure the command may yet take effect.
	if made.inVault != nil && (errors.Is(err, errChangedMeanwhile) || store.CodeOf(err) == store.Rejected) {
		t.vaults.get(*want.vault).Discard(ctx, made.inVault)
	}
	if err != nil {
		return err
	}
	t.logger.Info("got an intermediate certificate for the mesh", "primary", t.primary.Name, "root", theirs.ActiveRootID, "expires", made.certificate.NotAfter)
	if old.ModifyIndex != 0 && old.TrustDomain != theirs.TrustDomain {
		t.logger.Warn("the mesh has taken on the trust domain of the primary datacenter, and every leaf is being renewed", "from", old.TrustDomain, "to", theirs.TrustDomain)
	}
	return nil
}

func (t *transition) switchTo(ctx context.Context, made *intermediate, theirs store.CARoots, want secondaryChange) error {
	active := withIntermediate(*theirs.Active(), made.certificate)
	// Without cross-signing from the root in use, a proxy that has only that one would refuse the new leaves.
	links := tlsconfig.ParsePEM([]byte(strings.Join(active.IntermediateCerts, "")))
	if old := rootInForce(&t.current); old != nil && verifyUnder(old, made.trial, links...) != nil {
		if err := t.trust(ctx, theirs); err != nil {
			return err
		}
		if !loop.Sleep(ctx, trustSpread) {
			return context.Cause(ctx)
		}
	}
	set := store.SetSecondaryCA{
		Config: t.current.Config, Primary: t.primary.Name, PrivateKey: made.privateKey,
		Roots: mergeRoots(t.roots, theirs.Roots, active, endOfTrust(t.current.Config.Settings, want.settings)),
	}
	set.Config.TrustDomain, set.Config.Settings = theirs.TrustDomain, want.settings
	if made.inVault != nil {
		set.Vault = &store.VaultCA{Settings: *want.vault, IssuerID: made.inVault.IssuerID}
	}
	return t.commit(ctx, set)
}

// firstChange is for a secondary that has no rows yet: it has the settings in the server's files.
func (a *Authority) firstChange() (secondaryChange, error) {
	ca := a.config.Connect.CA
	first := beforeFirstRoot(ca)
	if ca.Provider != VaultProvider {
		return keepSettings(first), nil
	}
	want, err := (&Change{Provider: VaultProvider, Vault: ca.Vault}).forSecondary(first, ca.Vault, a.primary.Name)
	if err != nil {
		return want, fmt.Errorf("connect.ca_config: %w", err)
	}
	return want, nil
}
