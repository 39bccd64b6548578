package cli

import (
	"cmp"

	"github.com/hashicorp/consul/api"
)

func aclRoleCommand() command {
	return command{name: "role", summary: "Manages roles", subcommands: []command{
		{name: "create", summary: "Creates a role", setup: roleCreate},
		{name: "delete", summary: "Deletes a role", setup: roleDelete},
		{name: "list", summary: "Lists the roles", setup: roleList},
		{name: "read", summary: "Shows a role", setup: roleRead},
		{name: "update", summary: "Changes a role", help: "Policies and identities are added to those it has. To rename it, give both -id and -name.", setup: roleUpdate},
	}}
}

func roleKind() aclKind {
	return aclKind{noun: "role", list: func(c aclCall) ([]api.ACLLink, error) {
		all, _, err := c.acl.RoleList(c.q)
		return mapped(all, func(r *api.ACLRole) api.ACLLink { return api.ACLLink{ID: r.ID, Name: r.Name} }), err
	}}
}

func (c aclCall) role(ref api.ACLLink) (role *api.ACLRole, err error) {
	by, key, read := "name", ref.Name, c.acl.RoleReadByName
	if ref.ID != "" || ref.Name == "" {
		by, read = "ID", c.acl.RoleRead
		if key, err = roleKind().find(c, ref); err != nil {
			return nil, err
		}
	}
	if role, _, err = read(key, c.q); err != nil {
		return nil, failf("Error reading role %q: %w", key, err)
	}
	if role == nil {
		return nil, failf("Role not found with %s %q", by, key)
	}
	return role, nil
}

func roleCreate(f *flags) action {
	role, given, out := new(api.ACLRole), f.grants("", "Give the role"), f.aclOutput()
	f.StringVar(&role.Name, "name", "", "The role's `name`. Required.")
	f.StringVar(&role.Description, "description", "", "What the role is for, as `text`.")
	return f.acl(func(c aclCall, _ []string) error {
		if err := f.require("name"); err != nil {
			return err
		}
		if err := given.expandIDs(c); err != nil {
			return err
		}
		given.applyToRole(role)
		created, _, err := c.acl.RoleCreate(role, c.w)
		if err != nil {
			return failf("Failed to create new role: %w", err)
		}
		return out.role(c.terminal, created)
	})
}

func roleUpdate(f *flags) action {
	ref, given, out := roleKind().ref(f), f.grants("", "Give the role"), f.aclOutput()
	description := f.String("description", "", "What the role is for, as `text`.")
	var replacing []*api.ACLTemplatedPolicy
	f.templates(&given.templates, "append-templated-policy", "append-templated-policy-file", "Add")
	f.templates(&replacing, "replace-templated-policy", "replace-templated-policy-file", "Give the role, in place of those it has,")
	noMerge := f.Bool("no-merge", false, "Clear whatever is not given.")
	return f.acl(func(c aclCall, _ []string) error {
		role, err := c.role(*ref)
		if err != nil {
			return err
		}
		if err := given.expandIDs(c); err != nil {
			return err
		}
		role.Name = cmp.Or(ref.Name, role.Name)
		if *noMerge {
			role = &api.ACLRole{ID: role.ID, Name: role.Name}
		}
		setIfGiven(f, "description", &role.Description, *description)
		if len(replacing) > 0 {
			role.TemplatedPolicies = replacing
		}
		grantsOfRole(role).plus(*given).applyToRole(role)
		updated, _, err := c.acl.RoleUpdate(role, c.w)
		if err != nil {
			return failf("Error updating role %q: %w", role.ID, err)
		}
		return out.role(c.terminal, updated)
	})
}

func roleRead(f *flags) action {
	ref, out := roleKind().ref(f), f.aclOutput()
	return f.acl(func(c aclCall, _ []string) error {
		role, err := c.role(*ref)
		if err != nil {
			return err
		}
		return out.role(c.terminal, role)
	})
}

func roleList(f *flags) action {
	out := f.aclOutput()
	return f.acl(func(c aclCall, _ []string) error {
		roles, _, err := c.acl.RoleList(c.q)
		if err != nil {
			return failf("Failed to retrieve the role list: %w", err)
		}
		return out.roles(c.terminal, roles)
	})
}

func roleDelete(f *flags) action {
	ref := roleKind().ref(f)
	return f.acl(func(c aclCall, _ []string) error {
		id, err := roleKind().find(c, *ref)
		if err != nil {
			return err
		}
		if err := c.delete("role", id); err != nil {
			return failf("Error deleting role %q: %w", id, err)
		}
		c.printf("Role %q deleted successfully", id)
		return nil
	})
}
