package httpapi

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/store"
)

// withACLs makes a route answer 401 while ACLs are off.
func withACLs(h handler) handler {
	return func(s *api, w http.ResponseWriter, r *request) error {
		if err := s.agent.RequireACLs(); err != nil {
			return err
		}
		return h(s, w, r)
	}
}

func isACLPath(path string) bool { return strings.HasPrefix(path, "/v1/acl/") }

// errNoACL ends as a refused token's error does, which is what clients look for.
func errNoACL(kind string) error {
	return store.Errorf(store.NotFound, "Requested %s does not exist: ACL not found", kind)
}

// sole is the shape of a list that should hold one policy, role, auth method or binding rule.
func sole[T any](kind string) shape[[]T] {
	return func(items []T) (any, error) {
		if len(items) == 0 {
			return nil, errNoACL(kind)
		}
		return &items[0], nil
	}
}

// checkBodyID refuses a policy, a role or a binding rule whose body has an ID other than the one in the path.
// A new one has neither.
func (r *request) checkBodyID(kind, id string) error {
	switch {
	case id == "" || id == r.rest:
		return nil
	case r.rest == "":
		return invalid("Cannot specify the ID when creating a new %s", kind)
	}
	return invalid("The %s's ID in URL and payload do not match", kind)
}

// tokenTenancy has the fields with which Consul Enterprise places a token.
type tokenTenancy struct {
	tenancy
	AuthMethodNamespace string
}

// A warnedPolicy is the answer to a write. Clients may send it back as it is.
type warnedPolicy struct {
	store.Policy
	Warnings []string `json:",omitempty"`
}

func (s *api) putPolicy(w http.ResponseWriter, r *request) error {
	var body struct {
		warnedPolicy
		tenancy
	}
	if err := r.decodeChecked(&body); err != nil {
		return err
	}
	if err := r.checkBodyID("policy", body.ID); err != nil {
		return err
	}
	body.ID = r.rest
	policy, warnings, err := s.agent.PutPolicy(r.Context(), r.token, store.PutPolicy{Policy: body.Policy, Create: r.rest == ""})
	if err != nil {
		return err
	}
	return writeJSON(w, r, &warnedPolicy{policy, warnings})
}

func (s *api) deletePolicy(w http.ResponseWriter, r *request) error {
	return s.applyAndConfirm(w, r, store.DeletePolicy{ID: r.rest})
}

func (s *api) policyByID(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.Policies{ID: r.rest}, sole[store.Policy]("policy"))
}

func (s *api) policyByName(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.Policies{Name: r.rest}, sole[store.Policy]("policy"))
}

// policyStub is a policy without its rules.
type policyStub struct {
	ID, Name, Description    string
	Datacenters              *[]string // null for all
	Hash                     []byte
	CreateIndex, ModifyIndex uint64
}

func (s *api) listPolicies(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.Policies{}, func(policies []store.Policy) (any, error) {
		stubs := make([]policyStub, len(policies))
		for i, p := range policies {
			stubs[i] = policyStub{p.ID, p.Name, p.Description, nil, p.Hash, p.CreateIndex, p.ModifyIndex}
			if len(p.Datacenters) > 0 {
				stubs[i].Datacenters = &p.Datacenters
			}
		}
		return stubs, nil
	})
}

func (s *api) putRole(w http.ResponseWriter, r *request) error {
	var body struct {
		store.Role
		tokenTenancy
		AuthMethod string
	}
	if err := r.decodeChecked(&body); err != nil {
		return err
	}
	if err := r.checkBodyID("role", body.ID); err != nil {
		return err
	}
	if body.AuthMethod != "" {
		return invalid("Invalid AuthMethod: a role has none")
	}
	body.ID = r.rest
	return applyAndShow(s, w, r, store.PutRole{Role: body.Role, Create: r.rest == ""})
}

func (s *api) deleteRole(w http.ResponseWriter, r *request) error {
	return s.applyAndConfirm(w, r, store.DeleteRole{ID: r.rest})
}

func (s *api) roleByID(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.Roles{ID: r.rest}, sole[store.Role]("role"))
}

func (s *api) roleByName(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.Roles{Name: r.rest}, sole[store.Role]("role"))
}

func (s *api) listRoles(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.Roles{PolicyID: r.param("policy")}, asIs)
}

func (s *api) listTemplates(w http.ResponseWriter, r *request) error {
	return serveLocal(s, w, r, store.PolicyTemplates{}, asIs)
}

func (s *api) templateByName(w http.ResponseWriter, r *request) error {
	return serveLocal(s, w, r, store.PolicyTemplates{}, func(templates map[string]store.PolicyTemplate) (any, error) {
		template, found := templates[r.rest]
		if !found {
			return nil, invalid("Invalid templated policy Name: %q", r.rest)
		}
		return &template, nil
	})
}

func (s *api) previewTemplate(w http.ResponseWriter, r *request) error {
	var variables store.TemplateVariables
	if err := r.decodeIfAny(&variables); err != nil {
		return err
	}
	return serveLocal(s, w, r, store.PreviewPolicy{TemplateName: r.rest, Variables: variables}, asIs)
}

// aclReplication has one index for all kinds, as they are copied together.
func (s *api) aclReplication(w http.ResponseWriter, r *request) error {
	if _, err := s.readOptions(r); err != nil {
		return err
	}
	report, err := s.agent.ReplicationSummary(r.Context())
	if err != nil {
		return err
	}
	var status struct {
		Enabled, Running                                           bool
		SourceDatacenter, ReplicationType, LastErrorMessage        string
		ReplicatedIndex, ReplicatedRoleIndex, ReplicatedTokenIndex uint64
		LastSuccess, LastError                                     time.Time
		WithheldDeletions                                          int `json:",omitzero"`
	}
	if slices.Contains(report.Kinds, store.ReplicatedPolicies) {
		status.Enabled, status.Running, status.SourceDatacenter = true, true, report.Primary
		status.ReplicationType, status.ReplicatedIndex, status.ReplicatedRoleIndex = "policies", report.Index, report.Index
		status.LastSuccess, status.LastError, status.LastErrorMessage = report.LastSuccess, report.LastError, report.LastErrorMessage
		status.WithheldDeletions = report.Withheld
	}
	if slices.Contains(report.Kinds, store.ReplicatedTokens) {
		status.ReplicationType, status.ReplicatedTokenIndex = "tokens", report.Index
	}
	return writeJSON(w, r, &status)
}
