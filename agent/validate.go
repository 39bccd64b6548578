package agent

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/acl"
	"github.com/muster/muster/agent/internal/adoption"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/login"
	"github.com/muster/muster/agent/internal/tlsconfig"
	"github.com/muster/muster/store"
)

// Validate is [config.Validate], followed by the steps of [Start] that can refuse a configuration
// on any machine. They run on a database in memory: nothing is written, bound or connected to.
func Validate(ctx context.Context, args []string) (warnings []string, err error) {
	cfg, warnings, err := config.Preview(args)
	if err != nil {
		return warnings, err
	}
	// A file that is out of reach says nothing of the one on the agent's own host.
	if _, err := tlsconfig.New(cfg, nil); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return warnings, err
	}
	cfg.Checks = withoutChecksOfRegistered(ctx, cfg)
	return warnings, dryRun(ctx, cfg)
}

func dryRun(ctx context.Context, cfg *config.Config) (err error) {
	db, err := store.Open(ctx, storeOptions(cfg))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	db.SetNode(nodeOf(cfg))
	live, logger := new(liveConfig), hclog.NewNullLogger()
	live.Store(cfg)
	if _, _, err := newReplica(ctx, db, live, catalog.Open, newWakeups(), logger); err != nil {
		return err
	}
	tokens := new(acl.Tokens)
	if err := tokens.Configure(ctx, cfg.ACL, db); err != nil {
		return err
	}
	_, err = resumeLocal(ctx, db, tokens, cfg, logger)
	return err
}

// withoutChecksOfRegistered leaves out the checks that belong to a service that the agent has from the
// API, in its database or in Consul's files, which the start will find and a new database would not.
func withoutChecksOfRegistered(ctx context.Context, cfg *config.Config) []store.CheckDefinition {
	if cfg.DB == "" || len(cfg.Checks) == 0 {
		return cfg.Checks
	}
	registered := adoption.Expected(cfg)
	if file, err := store.OpenFile(ctx, cfg.DB); err == nil { // or else it is as for a new agent
		defer file.Close()
		if stored, err := file.RegisteredServices(ctx); err == nil {
			registered = append(registered, stored...)
		}
	}
	return slices.DeleteFunc(cfg.Checks, func(c store.CheckDefinition) bool { return slices.Contains(registered, c.ServiceID) })
}

// ValidatePolicy fails if an agent cannot read a policy's rules. The warnings name the parts that have no effect.
func ValidatePolicy(p store.Policy) (warnings []string, err error) {
	if err := acl.CheckRules(p.Rules); err != nil {
		return nil, err
	}
	return acl.WarningsOf(p.Rules), nil
}

// ValidateAuthMethod fails if an agent cannot use an auth method, or one of its binding rules. It does not call the issuer.
func ValidateAuthMethod(m store.AuthMethod, rules []store.BindingRule) error {
	return login.CheckStored(m, rules)
}
