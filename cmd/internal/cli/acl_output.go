package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"
)

// aclOutput prints ACL objects in the form that the flags ask for.
type aclOutput struct {
	format *string
	meta   *bool
}

func (f *flags) aclOutput() aclOutput {
	return aclOutput{
		format: f.choice("format", "The output's `format`.", "pretty", "json"),
		meta:   f.Bool("meta", false, "Also show the hash and the indexes."),
	}
}

// print writes v as JSON, or has pretty write it.
func (o aclOutput) print(t *terminal, v any, pretty func()) error {
	if *o.format == "json" {
		return t.printJSON(v)
	}
	pretty()
	return nil
}

func (r record) grants(g grants) {
	link := func(l *api.ACLLink) string { return l.ID + " - " + l.Name }
	r.section("Policies", mapped(g.policies, link))
	r.section("Roles", mapped(g.roles, link))
	r.section("Service Identities", mapped(g.services, func(s *api.ACLServiceIdentity) string {
		return fmt.Sprintf("%s (Datacenters: %s)", s.ServiceName, cmp.Or(strings.Join(s.Datacenters, ", "), "all"))
	}))
	r.section("Node Identities", mapped(g.nodes, func(n *api.ACLNodeIdentity) string {
		return fmt.Sprintf("%s (Datacenter: %s)", n.NodeName, n.Datacenter)
	}))
	var templates []string
	for _, p := range g.templates {
		templates = append(templates, p.TemplateName)
		if name := variableOf(p); name != "" {
			templates = append(templates, "   Name: "+name)
		}
		templates = append(templates, "   Datacenters: "+cmp.Or(strings.Join(p.Datacenters, ", "), "all"))
	}
	r.section("Templated Policies", templates)
}

func (o aclOutput) writeMeta(r record, hash []byte, created, modified uint64) {
	if *o.meta {
		r.field("Hash", fmt.Sprintf("%x", hash))
	}
	o.writeIndexes(r, created, modified)
}

func (o aclOutput) writeIndexes(r record, created, modified uint64) {
	if *o.meta {
		r.field("Create Index", created)
		r.field("Modify Index", modified)
	}
}

func (o aclOutput) token(t *terminal, token *api.ACLToken) error {
	return o.print(t, token, func() { o.writeToken(t, token); t.printf("") })
}

func (o aclOutput) tokens(t *terminal, tokens []*api.ACLTokenListEntry) error {
	return o.print(t, tokens, func() {
		for _, e := range tokens {
			o.writeToken(t, &api.ACLToken{
				AccessorID: e.AccessorID, SecretID: e.SecretID, Description: e.Description, Local: e.Local,
				CreateTime: e.CreateTime, ExpirationTime: e.ExpirationTime,
				Hash: e.Hash, CreateIndex: e.CreateIndex, ModifyIndex: e.ModifyIndex,
				Policies: e.Policies, Roles: e.Roles, ServiceIdentities: e.ServiceIdentities, NodeIdentities: e.NodeIdentities,
				TemplatedPolicies: e.TemplatedPolicies, AuthMethod: e.AuthMethod, Name: e.Name,
			})
			t.printf("")
		}
	})
}

func (o aclOutput) writeToken(t *terminal, token *api.ACLToken) {
	r := record{terminal: t, width: 18}
	r.field("AccessorID", token.AccessorID)
	r.field("SecretID", token.SecretID)
	r.field("Description", token.Description)
	r.field("Local", token.Local)
	r.fieldIfSet("Name", token.Name)
	r.fieldIfSet("Auth Method", token.AuthMethod)
	r.field("Create Time", token.CreateTime)
	if token.ExpirationTime != nil && !token.ExpirationTime.IsZero() {
		r.field("Expiration Time", *token.ExpirationTime)
	}
	o.writeMeta(r, token.Hash, token.CreateIndex, token.ModifyIndex)
	r.grants(grantsOfToken(token))
}

// expandedToken prints a token, then each role and policy that it draws on.
func (o aclOutput) expandedToken(t *terminal, token *api.ACLTokenExpanded) error {
	return o.print(t, token, func() {
		o.writeToken(t, &token.ACLToken)
		for _, role := range token.ExpandedRoles {
			t.printf("\nRole Name: %s", role.Name)
			o.writeRole(listed(t), &role)
		}
		for _, policy := range token.ExpandedPolicies {
			t.printf("\nPolicy Name: %s", policy.Name)
			listed(t).field("ID", policy.ID)
			listed(t).field("Description", policy.Description)
			listed(t).section("Rules", strings.Split(strings.ReplaceAll(strings.TrimSpace(policy.Rules), "\t", "  "), "\n"))
		}
		t.printf("\nAgent Configuration Defaults:")
		t.printf("   Resolved By Agent: %q", token.ResolvedByAgent)
		t.printf("   Default Policy: %s\n   Down Policy: %s", token.AgentACLDefaultPolicy, token.AgentACLDownPolicy)
	})
}

// alone and listed lay out a policy or a role by itself, and under its name in a list.
func alone(t *terminal) record  { return record{terminal: t, width: 14} }
func listed(t *terminal) record { return record{terminal: t, indent: "   ", width: 14} }

func (r record) identify(id, name string) {
	r.field("ID", id)
	if r.indent == "" {
		r.field("Name", name)
	}
}

func (o aclOutput) policy(t *terminal, p *api.ACLPolicy) error {
	return o.print(t, p, func() {
		o.writePolicy(alone(t), &api.ACLPolicyListEntry{
			ID: p.ID, Name: p.Name, Description: p.Description, Datacenters: p.Datacenters,
			Hash: p.Hash, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
		})
		t.printf("Rules:\n%s", p.Rules)
	})
}

func (o aclOutput) policies(t *terminal, policies []*api.ACLPolicyListEntry) error {
	return o.print(t, policies, func() {
		for _, p := range policies {
			t.printf("%s:", p.Name)
			o.writePolicy(listed(t), p)
		}
		t.printf("")
	})
}

func (o aclOutput) writePolicy(r record, p *api.ACLPolicyListEntry) {
	r.identify(p.ID, p.Name)
	r.field("Description", p.Description)
	r.field("Datacenters", strings.Join(p.Datacenters, ", "))
	o.writeMeta(r, p.Hash, p.CreateIndex, p.ModifyIndex)
}

func (o aclOutput) role(t *terminal, role *api.ACLRole) error {
	return o.print(t, role, func() { o.writeRole(alone(t), role); t.printf("") })
}

func (o aclOutput) roles(t *terminal, roles []*api.ACLRole) error {
	return o.print(t, roles, func() {
		for _, role := range roles {
			t.printf("%s:", role.Name)
			o.writeRole(listed(t), role)
		}
		t.printf("")
	})
}

func (o aclOutput) writeRole(r record, role *api.ACLRole) {
	r.identify(role.ID, role.Name)
	r.field("Description", role.Description)
	o.writeMeta(r, role.Hash, role.CreateIndex, role.ModifyIndex)
	r.grants(grantsOfRole(role))
}
