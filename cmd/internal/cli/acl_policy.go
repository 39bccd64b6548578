package cli

import (
	"cmp"
	"net/http"
	"path"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/consul/api"
)

func aclPolicyCommand() command {
	return command{name: "policy", summary: "Manages policies", subcommands: []command{
		{name: "create", summary: "Creates a policy", setup: policyCreate},
		{name: "delete", summary: "Deletes a policy", setup: policyDelete},
		{name: "list", summary: "Lists the policies", setup: policyList},
		{name: "read", summary: "Shows a policy", setup: policyRead},
		{name: "update", summary: "Changes a policy", help: "To rename it, give both -id and -name.", setup: policyUpdate},
	}}
}

func policyKind() aclKind {
	return aclKind{
		noun: "policy",
		aliases: map[string]string{
			"global-management":        "00000000-0000-0000-0000-000000000001",
			"builtin/global-read-only": "00000000-0000-0000-0000-000000000002",
		},
		list: func(c aclCall) ([]api.ACLLink, error) {
			all, _, err := c.acl.PolicyList(c.q)
			return mapped(all, func(p *api.ACLPolicyListEntry) api.ACLLink { return api.ACLLink{ID: p.ID, Name: p.Name} }), err
		},
	}
}

func (c aclCall) policy(ref api.ACLLink) (*api.ACLPolicy, error) {
	id, err := policyKind().find(c, ref)
	if err != nil {
		return nil, err
	}
	policy, _, err := c.acl.PolicyRead(id, c.q)
	if err != nil {
		return nil, failf("Error reading policy %q: %w", id, err)
	}
	return policy, nil
}

// putPolicy creates a policy that has no ID, or else updates it, and prints the agent's warnings.
func (c aclCall) putPolicy(policy *api.ACLPolicy) (*api.ACLPolicy, error) {
	body, err := json.Marshal(policy)
	if err != nil {
		return nil, err
	}
	var answer struct {
		api.ACLPolicy
		Warnings []string
	}
	if err := c.call(request{method: http.MethodPut, path: path.Join("/v1/acl/policy", policy.ID), body: body}, &answer); err != nil {
		return nil, err
	}
	for _, warning := range answer.Warnings {
		c.warnf("Warning: %s", printable(warning))
	}
	return &answer.ACLPolicy, nil
}

// policyFields declares the flags for a policy's content, and returns a function that sets the ones given.
func policyFields(f *flags) func(*terminal, *api.ACLPolicy) error {
	description := f.String("description", "", "What the policy is for, as `text`.")
	rules := f.String("rules", "", "The `rules` in HCL or JSON, @FILE, or - for standard input.")
	datacenters := f.list("valid-datacenter", "A `datacenter` in which the policy applies. Default: all.")
	return func(t *terminal, policy *api.ACLPolicy) (err error) {
		setIfGiven(f, "description", &policy.Description, *description)
		setIfGiven(f, "valid-datacenter", &policy.Datacenters, *datacenters)
		if f.given("rules") {
			if policy.Rules, err = t.textArg(*rules); err != nil {
				return failf("Error loading rules: %w", err)
			}
		}
		return nil
	}
}

func policyCreate(f *flags) action {
	name, fill, out := f.String("name", "", "The policy's `name`. Required."), policyFields(f), f.aclOutput()
	return f.acl(func(c aclCall, _ []string) error {
		if err := f.require("name"); err != nil {
			return err
		}
		policy := &api.ACLPolicy{Name: *name}
		if err := fill(c.terminal, policy); err != nil {
			return err
		}
		policy, err := c.putPolicy(policy)
		if err != nil {
			return failf("Failed to create new policy: %w", err)
		}
		return out.policy(c.terminal, policy)
	})
}

func policyUpdate(f *flags) action {
	ref, fill, out := policyKind().ref(f), policyFields(f), f.aclOutput()
	noMerge := f.Bool("no-merge", false, "Clear the fields that are not given.")
	return f.acl(func(c aclCall, _ []string) error {
		policy, err := c.policy(*ref)
		if err != nil {
			return err
		}
		policy.Name = cmp.Or(ref.Name, policy.Name)
		if *noMerge {
			policy = &api.ACLPolicy{ID: policy.ID, Name: policy.Name}
		}
		if err := fill(c.terminal, policy); err != nil {
			return err
		}
		updated, err := c.putPolicy(policy)
		if err != nil {
			return failf("Error updating policy %q: %w", policy.ID, err)
		}
		return out.policy(c.terminal, updated)
	})
}

func policyRead(f *flags) action {
	ref, out := policyKind().ref(f), f.aclOutput()
	return f.acl(func(c aclCall, _ []string) error {
		policy, err := c.policy(*ref)
		if err != nil {
			return err
		}
		return out.policy(c.terminal, policy)
	})
}

func policyList(f *flags) action {
	out := f.aclOutput()
	return f.acl(func(c aclCall, _ []string) error {
		policies, _, err := c.acl.PolicyList(c.q)
		if err != nil {
			return failf("Failed to retrieve the policy list: %w", err)
		}
		return out.policies(c.terminal, policies)
	})
}

func policyDelete(f *flags) action {
	ref := policyKind().ref(f)
	return f.acl(func(c aclCall, _ []string) error {
		id, err := policyKind().find(c, *ref)
		if err != nil {
			return err
		}
		if err := c.delete("policy", id); err != nil {
			return failf("Error deleting policy %q: %w", id, err)
		}
		c.printf("Policy %q deleted successfully", id)
		return nil
	})
}
