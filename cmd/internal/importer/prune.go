package importer

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/store"
)

// An extra is an object that Muster has and Consul lacks.
type extra struct {
	name    string
	removal Request
	// kept is why it must stay, if it must.
	kept string
	// unlink drops its references. It is sent when extras refer to each other, so that none can go first.
	unlink *Request
}

func deletion(path string) Request { return Request{Method: http.MethodDelete, Path: path} }

// An extraFinder finds the extras of one kind.
type extraFinder struct {
	kind Kind
	find func(context.Context) ([]extra, error)
}

// prune counts the extras, and removes them if it is asked to. A kind that cannot be read in full is left alone.
func (r *run) prune(ctx context.Context) error {
	if r.target.Config.NodeName == "" { // a dry run that has not reached Muster
		return nil
	}
	hasACLs, err := r.requireFullView(ctx)
	if err != nil {
		return r.notCompared(Agents, "Consul", err)
	}
	// Each kind goes before those that it relies on, and what is protected before what restricts access to it.
	finders := []extraFinder{
		{Nodes, r.extraNodes}, {ExternalServices, r.extraServices}, {ExternalChecks, r.extraChecks},
		{Keys, r.extraKeys}, {Queries, r.extraQueries}, {Intentions, r.extraIntentions}, {ConfigEntries, r.extraEntries},
	}
	if hasACLs && r.target.Stats["consul"]["acl"] != "disabled" {
		// Tokens lead, as a revoked one is the most urgent.
		finders = slices.Concat([]extraFinder{{Tokens, r.extraTokens}, {BindingRules, r.extraBindingRules}, {AuthMethods, r.extraAuthMethods}},
			finders, []extraFinder{{Roles, r.extraRoles}, {Policies, r.extraPolicies}})
	}
	for _, s := range slices.DeleteFunc(finders, func(s extraFinder) bool { return !r.owns(s.kind) }) {
		extras, err := s.find(ctx)
		if err == nil && len(extras) > 0 {
			_, err = r.requireFullView(ctx) // the token may have lost rights meanwhile
		}
		if err != nil {
			err = r.notCompared(s.kind, "all", err)
		} else {
			err = r.remove(ctx, s.kind, extras)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// notCompared reports a refusal, which is a failure only if something was to be removed. It returns any other error.
func (r *run) notCompared(kind Kind, name string, err error) error {
	if status(err) == 0 && store.CodeOf(err) == "" {
		return r.unlessRefused(kind, name, err)
	}
	if r.Prune {
		r.fail(kind, name, "not pruned: "+err.Error())
	} else {
		r.note(kind, name, "what has been deleted in Consul is not counted: "+err.Error())
	}
	return nil
}

// requireFullView fails unless Consul's lists are whole. It leaves out what a token may not read, and older versions do not say so.
func (r *run) requireFullView(ctx context.Context) (hasACLs bool, err error) {
	var self store.Token
	err = r.Consul.get(ctx, "/v1/acl/token/self", &self)
	switch {
	case status(err) == http.StatusUnauthorized:
		return false, r.requireNoACLs(ctx)
	case err != nil:
		return true, err
	// A denial in a further policy would outrank global-management.
	case len(self.Policies) != 1 || self.Policies[0].ID != store.ManagementPolicyID || len(self.Roles) > 0:
		return true, unfit("Consul may hide objects from this token: use one with the policy global-management, and no other policy or role")
	}
	return true, nil
}

// requireNoACLs is for an agent that has ACLs off. Its servers may have them on, and filter its lists.
func (r *run) requireNoACLs(ctx context.Context) error {
	var members []struct{ Tags map[string]string }
	if err := r.Consul.get(ctx, "/v1/agent/members", &members); err != nil {
		return err
	}
	// Not every version has the tag, so the servers are also asked something that takes a right.
	err := r.Consul.get(ctx, "/v1/operator/raft/configuration", nil)
	filtered := status(err) == http.StatusForbidden
	for _, m := range members {
		filtered = filtered || m.Tags["role"] == "consul" && m.Tags["acls"] != "" && m.Tags["acls"] != "0"
	}
	if filtered {
		return unfit("this agent of Consul's has ACLs off, but its servers have them on and may hide objects: import from a server")
	}
	return err
}

// latest reads from Consul's leader, as a server that lags lacks what is new.
func (r *run) latest(ctx context.Context, path string, out any) error {
	return r.Consul(ctx, Request{Method: http.MethodGet, Path: path, Params: url.Values{"consistent": {""}}}, out)
}

// lacking returns the items of Muster's list at path that Consul's list lacks.
func lacking[T any](ctx context.Context, r *run, path string, id func(T) string) ([]T, error) {
	var ours, theirs []T
	if err := r.Muster.get(ctx, path, &ours); err != nil || len(ours) == 0 {
		return nil, err
	}
	if err := r.latest(ctx, path, &theirs); err != nil {
		return nil, err
	}
	return without(ours, theirs, id), nil
}

// without compares IDs in any case, as Consul does.
func without[T any](ours, theirs []T, id func(T) string) []T {
	known := make(map[string]bool, len(theirs))
	for _, item := range theirs {
		known[strings.ToLower(id(item))] = true
	}
	return slices.DeleteFunc(ours, func(item T) bool { return known[strings.ToLower(id(item))] })
}

// remove tries again what is refused, for as long as others have gone meanwhile.
func (r *run) remove(ctx context.Context, kind Kind, extras []extra) error {
	var pending []*extra
	for i, e := range extras {
		if e.kept == "" {
			pending = append(pending, &extras[i])
			r.extra(kind).Left++
		} else if r.Prune {
			r.note(kind, e.name, "Consul lacks it, but it stays: "+e.kept)
		}
	}
	if !r.Prune {
		return nil
	}
	refusals := map[*extra]error{}
	for total := len(pending); len(pending) > 0; {
		var refused []*extra
		for i, e := range pending {
			switch err := r.send(ctx, e.removal); {
			case err == nil || status(err) == http.StatusNotFound:
				r.noteRemoval(kind, e.name)
				r.progress("removed "+kind, total-len(pending)+i+1-len(refused), total)
			case status(err) == 0:
				return r.unlessRefused(kind, e.name, err)
			default:
				refusals[e], refused = err, append(refused, e)
			}
		}
		stuck := len(refused) == len(pending)
		if pending = refused; stuck && !r.breakCycles(ctx, pending) {
			break
		}
	}
	for _, e := range pending {
		r.fail(kind, e.name, "not removed: "+refusals[e].Error())
	}
	return nil
}

// breakCycles reports whether it has changed anything. It tries each extra once.
func (r *run) breakCycles(ctx context.Context, extras []*extra) (changed bool) {
	for _, e := range extras {
		if e.unlink != nil {
			changed = r.send(ctx, *e.unlink) == nil || changed
			e.unlink = nil
		}
	}
	return changed
}

func (r *run) send(ctx context.Context, request Request) error {
	if r.DryRun {
		return ctx.Err()
	}
	return r.Muster(ctx, request, nil)
}
