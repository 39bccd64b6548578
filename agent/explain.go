package agent

import (
	"context"
	"time"

	"github.com/muster/muster/agent/internal/acl"
	"github.com/muster/muster/agent/internal/explain"
	"github.com/muster/muster/agent/internal/mesh"
	"github.com/muster/muster/store"
)

type (
	// A PathQuestion asks whether one service can reach another.
	PathQuestion = explain.Question
	// An Explanation has the steps of a path or of a look-up, and the first that is broken.
	Explanation = explain.Report
)

// Topology returns a service's neighbors in the mesh, as far as the token may see them. It is for the
// HTTP API: the result's JSON is stable, and its Go type is not.
func (a *Agent) Topology(ctx context.Context, token, service string, opts ReadOptions) (explain.Topology, error) {
	env, err := a.explainEnv(ctx, token, opts)
	if err != nil {
		return explain.Topology{}, err
	}
	return explain.Map(ctx, env, service)
}

// ExplainPath follows a connection through the mesh, as far as the token may see it.
func (a *Agent) ExplainPath(ctx context.Context, token string, q PathQuestion, opts ReadOptions) (Explanation, error) {
	env, err := a.explainEnv(ctx, token, opts)
	if err != nil {
		return Explanation{}, err
	}
	return explain.Path(ctx, env, q)
}

// ExplainName says why this agent's DNS answers as it does for a service, or for a whole name.
func (a *Agent) ExplainName(ctx context.Context, token, name string, opts ReadOptions) (Explanation, error) {
	env, err := a.explainEnv(ctx, token, opts)
	if err != nil {
		return Explanation{}, err
	}
	return explain.Name(ctx, env, explain.DNS{Server: a.dns, Rights: a.dnsPermit}, name)
}

func (a *Agent) dnsPermit(ctx context.Context) (store.Permit, error) {
	grant, err := a.access.resolve(ctx, a.access.tokens.For(acl.DNS))
	return grant.Permit, err
}

func (a *Agent) explainEnv(ctx context.Context, token string, opts ReadOptions) (*explain.Env, error) {
	grant, err := a.access.grant(ctx, token)
	if err != nil {
		return nil, err
	}
	cfg := a.Config()
	return &explain.Env{
		Node: cfg.Node.Name, Datacenters: a.datacenters, Local: a.store, Now: time.Now(),
		Default: mesh.DefaultVerdict(cfg), MergeEntries: cfg.EnableCentralServiceConfig, MeshOff: cfg.Mode.IsServer() && !cfg.Connect.Enabled,
		Token: a.access.orDefault(token), Permit: grant.Permit, Anonymous: token == "", Consistency: opts.Consistency,
	}, nil
}
