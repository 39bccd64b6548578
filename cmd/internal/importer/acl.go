package importer

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/muster/muster/store"
)

// hidden is what Consul shows of a secret to a token that may not write ACLs.
const hidden = "<hidden>"

var errHidden = unfit("Consul hides its secret: import with a management token")

// consulToken is a token with the field that Muster's lack.
type consulToken struct {
	store.Token
	Rules string
}

func (r *run) importACLs(ctx context.Context) error {
	var self store.Token
	err := r.Consul.get(ctx, "/v1/acl/token/self", &self)
	if status(err) == http.StatusUnauthorized { // Consul has ACLs off
		return nil
	} else if err != nil && status(err) == 0 {
		return err
	}
	if !slices.ContainsFunc(self.Policies, func(l store.Link) bool { return l.ID == store.ManagementPolicyID }) {
		r.note(Agents, "Consul", "the token is not a management token, and Consul silently leaves out what it may not read")
	}
	if r.target.Stats["consul"]["acl"] == "disabled" {
		return r.record(Policies, "all, with the roles and tokens", unfit("Consul has ACLs, but Muster has them off: set acl.enabled"))
	}
	for _, step := range []func(context.Context) error{
		r.ifOwned(Policies, r.importPolicies), r.ifOwned(Roles, r.importRoles), r.importAuthMethods, r.importTokens,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) importPolicies(ctx context.Context) error {
	var policies []store.Policy
	if err := r.read(ctx, Policies, "/v1/acl/policies", &policies); err != nil {
		return err
	}
	builtin := func(p store.Policy) bool { return p.ID == store.ManagementPolicyID || p.ID == store.ReadOnlyPolicyID }
	return each(r, Policies, slices.DeleteFunc(policies, builtin), func(p store.Policy) (string, error) {
		if err := r.Consul.get(ctx, "/v1/acl/policy/"+p.ID, &p); err != nil { // the list has no rules
			return p.Name, err
		}
		return p.Name, r.importWithID(ctx, store.Import{Policy: &p})
	})
}

func (r *run) importRoles(ctx context.Context) error {
	var roles []store.Role
	if err := r.read(ctx, Roles, "/v1/acl/roles", &roles); err != nil {
		return err
	}
	return each(r, Roles, roles, func(role store.Role) (string, error) {
		return role.Name, r.importWithID(ctx, store.Import{Role: &role})
	})
}

func (r *run) importTokens(ctx context.Context) error {
	var tokens []consulToken
	if err := r.read(ctx, Tokens, "/v1/acl/tokens", &tokens); err != nil {
		return err
	}
	tokens = slices.DeleteFunc(tokens, func(t consulToken) bool { return r.secondary && !t.Local })
	return each(r, Tokens, tokens, func(t consulToken) (string, error) {
		return cmp.Or(t.AccessorID, t.Description), r.importToken(ctx, t)
	})
}

func (r *run) importToken(ctx context.Context, t consulToken) error {
	if t.AccessorID != "" && t.SecretID == "" { // older versions list no secrets
		if err := r.Consul.get(ctx, "/v1/acl/token/"+t.AccessorID, &t); err != nil {
			return err
		}
	}
	switch {
	case t.AccessorID == "" || t.Rules != "":
		return unfit("it is a legacy token: upgrade it in Consul, with `consul acl token update -upgrade-legacy`")
	case t.SecretID == hidden:
		return errHidden
	}
	return r.importWithID(ctx, store.Import{Token: &t.Token})
}

func (r *run) importAuthMethods(ctx context.Context) error {
	var methods []store.AuthMethod
	if err := r.read(ctx, AuthMethods, "/v1/acl/auth-methods", &methods); err != nil {
		return err
	}
	return each(r, AuthMethods, methods, func(m store.AuthMethod) (string, error) {
		return m.Name, r.importAuthMethod(ctx, m)
	})
}

// importAuthMethod copies one with its binding rules.
func (r *run) importAuthMethod(ctx context.Context, m store.AuthMethod) error {
	if m.Type != "jwt" && m.Type != "kubernetes" {
		return unfit("Muster's auth methods are jwt and kubernetes, and this one is %q", m.Type)
	}
	if err := r.Consul.get(ctx, "/v1/acl/auth-method/"+m.Name, &m); err != nil { // the list has no Config
		return err
	}
	var rules []store.BindingRule
	ofMethod := Request{Method: http.MethodGet, Path: "/v1/acl/binding-rules", Params: url.Values{"authmethod": {m.Name}}}
	if err := r.Consul(ctx, ofMethod, &rules); err != nil {
		return err
	}
	if err := r.importWithID(ctx, store.Import{AuthMethod: &m}); err != nil {
		return err
	}
	for _, rule := range rules {
		if err := r.importWithID(ctx, store.Import{BindingRule: &rule}); err != nil {
			return err
		}
	}
	return nil
}
