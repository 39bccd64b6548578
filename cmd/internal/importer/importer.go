// Package importer copies Consul's state to a Muster agent, from a running Consul's HTTP API and
// from a Consul agent's data directory. It only ever reads from Consul.
//
// Every write sets an object to what Consul has, under the same ID, so an import that was cut
// short, or whose source has moved on, is simply run again. What Consul lacks is counted, and
// deleted only on request. An object that cannot be copied is named in the [Report] and holds up no other.
package importer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/store"
)

// A Request is one call of an HTTP API. Its path is not escaped.
type Request struct {
	Method, Path string
	Params       url.Values
	Body         []byte
}

// An API sends a request, and decodes the JSON of the answer into out unless that is nil. Any
// status but 200 is an [api.StatusError].
type API func(ctx context.Context, r Request, out any) error

func (call API) get(ctx context.Context, path string, out any) error {
	return call(ctx, Request{Method: http.MethodGet, Path: path}, out)
}

// status returns the status of a refusal, and 0 for any other error.
func status(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// Options say what to import. Consul, DataDir or both must be set.
type Options struct {
	Consul  API
	DataDir string
	Muster  API
	// DryRun checks all that can be checked without writing.
	DryRun bool
	// Prune removes from Muster what Consul lacks.
	Prune bool
	// TTL is given to a check whose own TTL Consul's API does not show.
	TTL time.Duration
	// Progress is told how many objects of a kind have been dealt with.
	Progress func(kind Kind, done, total int)
}

// A run is one import.
type run struct {
	Options
	Report
	source, target agentSelf
	// secondary means that the target's datacenter follows a primary.
	secondary bool
	// leases and checks are what the target had before.
	leases []store.Lease
	checks map[string]struct{}
}

// agentSelf is the part of /v1/agent/self that matters here.
type agentSelf struct {
	Config      struct{ Datacenter, NodeName, Version string }
	DebugConfig struct{ ConnectEnabled bool }
	Member      struct{ Addr string }
	Stats       map[string]map[string]string
}

// Run imports. After an error, the report tells how far it came.
func Run(ctx context.Context, opts Options) (Report, error) {
	r := &run{Options: opts}
	var own ownState
	// All that can be wrong with the command line is found before anything is written.
	steps := []func(context.Context) error{
		func(context.Context) error { return r.readDataDir(&own) }, r.readTarget,
	}
	if r.Consul != nil {
		steps = append(steps, r.readSource, r.findPrimary, r.copyAndPrune, func(ctx context.Context) error { return r.readAgent(ctx, &own) })
	}
	steps = append(steps, func(ctx context.Context) error { return r.importOwn(ctx, &own) })
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return r.Report, err
		}
	}
	return r.Report, nil
}

func (r *run) readTarget(ctx context.Context) error {
	err := r.Muster.get(ctx, "/v1/agent/self", &r.target)
	switch {
	case err != nil && r.DryRun && status(err) == 0:
		r.note(Agents, "Muster", "not reached, so nothing was compared with what it has")
		return nil
	case err != nil:
		return fmt.Errorf("ask Muster: %w", err)
	case r.target.Stats["build"]["muster_version"] == "":
		return errors.New("the agent to import into is not Muster: -from names Consul, and -http-addr names Muster")
	}
	var bridge struct{ State store.BridgeState } // an agent that cannot have one refuses to say
	if r.Muster.get(ctx, "/v1/muster/bridge", &bridge) == nil && bridge.State != store.NoBridge {
		return errors.New("the agent is bridged to Consul, which carries everything over already")
	}
	return errors.Join(r.Muster.get(ctx, "/v1/muster/leases", &r.leases), r.Muster.get(ctx, "/v1/agent/checks", &r.checks))
}

func (r *run) readSource(ctx context.Context) error {
	if err := r.Consul.get(ctx, "/v1/agent/self", &r.source); err != nil {
		return fmt.Errorf("ask Consul: %w", err)
	}
	if from, to := r.source.Config.Datacenter, r.target.Config.Datacenter; to != "" && from != to {
		r.note(Agents, "Muster", fmt.Sprintf("its datacenter is %q, so policies and upstreams that name %q do not apply to it", to, from))
	}
	return nil
}

// read asks Consul for a list. If Consul refuses, that is reported, and out stays empty.
func (r *run) read(ctx context.Context, kind Kind, path string, out any) error {
	return r.unlessRefused(kind, "all of "+path, r.Consul.get(ctx, path, out))
}

// write sends a body to Muster. A []byte goes as it is, and anything else as JSON.
func (r *run) write(ctx context.Context, path string, params url.Values, body any) (err error) {
	if r.DryRun {
		return ctx.Err()
	}
	data, raw := body.([]byte)
	if !raw {
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	return r.Muster(ctx, Request{Method: http.MethodPut, Path: path, Params: params, Body: data}, nil)
}

// importWithID writes an object whose ID Consul's API would not let a client choose.
func (r *run) importWithID(ctx context.Context, object store.Import) error {
	if err := store.Validate(object); err != nil {
		return err
	}
	return r.write(ctx, "/v1/muster/import", nil, object)
}

// each copies the items. The function returns the name of its item, and what came of it.
func each[T any](r *run, kind Kind, items []T, copyItem func(T) (name string, err error)) error {
	for i, item := range items {
		name, err := copyItem(item)
		if err := r.record(kind, name, err); err != nil {
			return err
		}
		r.progress(kind, i+1, len(items))
	}
	return nil
}

func (r *run) progress(kind Kind, done, total int) {
	if r.Progress != nil {
		r.Progress(kind, done, total)
	}
}

// maxRounds bounds how often [run.copyAndPrune] copies and prunes.
const maxRounds = 3

// copyAndPrune copies the cluster's state, and then deals with what only Muster has. In that order, what denies
// something goes only after its successor has come. But an old object can be in a new one's way, as when a
// policy has been made again under the same name. So what has failed gets another try after a removal.
func (r *run) copyAndPrune(ctx context.Context) error {
	counts, remarks := slices.Clone(r.Counts), len(r.Remarks)
	for round := 1; ; round++ {
		removed := r.removed()
		// What restricts access goes before what it protects, and tokens before the services that use them.
		for _, step := range []func(context.Context) error{
			r.importACLs, r.ifOwned(ConfigEntries, r.importConfigEntries), r.ifOwned(Intentions, r.importIntentions),
			r.importQueries, r.importKeys, r.importNodes, r.prune,
		} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		if r.Complete() || r.DryRun || r.removed() == removed || round == maxRounds {
			return nil
		}
		// The next round says all again, but for what has been removed.
		r.Counts = slices.Clone(counts)
		r.Remarks = append(r.Remarks[:remarks], slices.DeleteFunc(r.Remarks[remarks:], func(m Remark) bool { return m.Outcome != Removed })...)
		for i := range r.Extras {
			r.Extras[i].Left = 0
		}
	}
}
