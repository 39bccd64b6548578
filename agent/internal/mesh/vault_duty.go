package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// Reviews are at least minReviewPause apart, whatever asks for them, and at most maxReviewPause.
	minReviewPause, maxReviewPause = time.Second, 10 * time.Minute
	// maxVaultRetry is the longest pause after a review has failed.
	maxVaultRetry = 15 * time.Second
)

// keepVault is the leader's duty while Vault is the provider, or is to be the first. It reviews
// Vault's state after a change, after a failure to sign, and when the token or the intermediate is due.
func (a *Authority) keepVault(ctx context.Context, leader catalog.Leader) error {
	defer a.vaults.keepOnly(nil)
	defer a.vaultFault.Store(nil)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		// This also tells of a restored snapshot.
		for _, err := range catalog.Watch(ctx, a.own, catalog.Token(""), store.GetCAProvider{}, catalog.WatchOptions{}) {
			if err != nil {
				a.logger.Debug("cannot read the CA's configuration", "error", err)
			}
			a.vaults.review.Raise()
		}
	})
	a.warnIfFileIsUnused(ctx)
	retry := backoff.ExponentialBackOff{InitialInterval: minReviewPause, MaxInterval: maxVaultRetry, Multiplier: 2}
	for wait := loop.Forever; a.vaults.review.Wait(ctx, wait); {
		next, err := a.reviewVault(ctx, leader)
		pause := minReviewPause
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			pause, next = retry.NextBackOff(), time.Now()
			a.logger.Warn("the mesh's certificate authority cannot use Vault", "error", err, "retry_in", pause)
			a.vaults.disconnect() // its TLS files may have been renewed
		case a.VaultFault() != nil:
			retry.Reset()
			a.logger.Info("the mesh's certificate authority works again")
		}
		a.vaultFault.Store(&err)
		loop.Sleep(ctx, pause)
		wait = loop.Until(next)
	}
	return nil
}

// VaultFault says why this server, while it leads, could not use Vault when it last tried.
func (a *Authority) VaultFault() error {
	if fault := a.vaultFault.Load(); fault != nil {
		return *fault
	}
	return nil
}

func (a *Authority) warnIfFileIsUnused(ctx context.Context) {
	stored, err := catalog.Get(ctx, a.own, "", store.GetCAProvider{}, catalog.ReadOptions{})
	if err == nil && stored != nil && stored.Vault == nil && a.config.Connect.CA.Provider == VaultProvider {
		a.logger.Warn("connect.ca_provider counts only for the first root, and the built-in provider is in use: move to Vault with `muster connect ca set-config`")
	}
}

// reviewVault does what is due. It returns when to call it next, or the zero time if Vault is not in use.
func (a *Authority) reviewVault(ctx context.Context, leader catalog.Leader) (time.Time, error) {
	// A change in progress has a client that may be about to come into use, with a secret ID that is
	// good for only one login. It asks for another review when it ends.
	idle := a.vaults.changing.Load() == 0
	current, err := catalog.Get(ctx, a.own, "", store.GetCASigner{}, catalog.ReadOptions{})
	if err != nil {
		return time.Time{}, err
	}
	var settings *store.VaultSettings
	if current == nil && a.config.Connect.CA.Provider == VaultProvider {
		settings = &a.config.Connect.CA.Vault
	} else if current != nil && current.Vault != nil {
		settings = &current.Vault.Settings
	}
	if idle && a.vaults.changing.Load() == 0 {
		a.vaults.keepOnly(settings)
	}
	switch {
	case settings == nil:
		return time.Time{}, nil
	case current == nil && a.primary != nil: // the token must last until the primary signs
		return a.vaults.get(*settings).KeepToken(ctx)
	case current == nil:
		current = beforeFirstRoot(a.config.Connect.CA)
		first, err := (&Change{Vault: *settings}).forVault(current, *settings)
		if err != nil {
			return time.Time{}, fmt.Errorf("connect.ca_config: %w", err)
		}
		return time.Time{}, ignoreConflict(a.setVault(ctx, leader, current, first))
	}
	return a.keepSigning(ctx, leader, current)
}

// keepSigning renews the token and the intermediate, and puts back what Vault has lost.
func (a *Authority) keepSigning(ctx context.Context, leader catalog.Leader, current *store.CASigner) (time.Time, error) {
	client := a.vaults.get(current.Vault.Settings)
	tokenDue, err := client.KeepToken(ctx)
	if err != nil {
		return time.Time{}, err
	}
	next := time.Now().Add(maxReviewPause)
	next = earlier(next, cmp.Or(tokenDue, next))
	found, err := client.Prepare(ctx, current.Vault.IssuerID)
	if err != nil {
		return time.Time{}, err
	}
	if inUse := IntermediateOf(&current.Root); found && inUse != nil && time.Now().Before(halfLife(inUse)) {
		return earlier(next, halfLife(inUse)), nil
	}
	if current.Primary != "" { // the intermediate is not under a root in this Vault
		if !found {
			a.reviewPrimary.Raise()
			a.rootWanted.Raise()
			return time.Time{}, errors.New("it has lost the intermediate certificate")
		}
		return next, nil
	}
	return next, ignoreConflict(a.renewIntermediate(ctx, leader, current))
}

// renewIntermediate also follows a root that has been replaced within Vault. The old one can sign
// nothing by then, so the choice is between no cross-signing and a mesh whose certificates run out.
func (a *Authority) renewIntermediate(ctx context.Context, leader catalog.Leader, current *store.CASigner) error {
	same := vaultChange{settings: current.Config.Settings, vault: current.Vault.Settings, skipCrossSigning: true}
	if err := a.setVault(ctx, leader, current, same); err != nil {
		return err
	}
	renewed, err := a.current(ctx)
	switch {
	case err != nil:
		return err
	case renewed.Root.ID != current.Root.ID:
		a.logger.Warn("Vault has another root, which is now the mesh's, without cross-signing", "root", renewed.Root.ID)
	case renewed.Root.SigningKeyID != current.Root.SigningKeyID:
		a.logger.Info("renewed the mesh's intermediate certificate in Vault", "key", renewed.Root.SigningKeyID)
	}
	return nil
}

// ignoreConflict drops the error that another change has come first. That change starts the next review.
func ignoreConflict(err error) error {
	if errors.Is(err, errChangedMeanwhile) {
		return nil
	}
	return err
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
