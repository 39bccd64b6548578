package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"
)

func aclCommand() command {
	return command{
		name:    "acl",
		summary: "Manages tokens, policies, roles and auth methods",
		help: `An ID may be shortened to any prefix that is unique.

    $ muster acl bootstrap
    $ muster acl policy create -name readers -rules @readers.hcl
    $ muster acl token create -policy-name readers`,
		subcommands: []command{
			aclBootstrapCommand(), aclPolicyCommand(), aclRoleCommand(), aclTokenCommand(), aclSetAgentTokenCommand(),
			aclAuthMethodCommand(), aclBindingRuleCommand(), aclTemplatedPolicyCommand(),
			{name: "translate-rules", absent: "there are no legacy ACLs"},
		},
	}
}

// An aclCall is what an acl subcommand works with.
type aclCall struct {
	*terminal
	acl *api.ACL
	q   *api.QueryOptions
	w   *api.WriteOptions
	// call sends what the API client would lose a part of.
	call func(r request, out any) error
}

// delete is not the API client's, which drops the text of a refusal.
func (c aclCall) delete(kind, id string) error {
	return c.call(request{method: http.MethodDelete, path: "/v1/acl/" + kind + "/" + id}, nil)
}

// acl declares the flags that reach the servers, and makes an action of run.
func (f *flags) acl(run func(c aclCall, args []string) error) action {
	h := f.server()
	return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, args []string) error {
		if err := f.checkVariables(); err != nil {
			return err
		}
		call := func(r request, out any) error { return h.call(ctx, r, out) }
		return run(aclCall{t, client.ACL(), h.query(ctx), h.write(ctx), call}, args)
	})
}

func aclBootstrapCommand() command {
	return command{
		name:    "bootstrap",
		summary: "Creates the first management token",
		args:    "[FILE]",
		help:    "FILE, or - for standard input, holds the UUID to use as the token's secret. Without it one is generated.",
		setup: func(f *flags) action {
			out := f.aclOutput()
			return f.acl(func(c aclCall, args []string) error {
				if err := checkArgs(args, 0, 1); err != nil {
					return err
				}
				var secret string
				if len(args) == 1 {
					text, err := c.readText(args[0])
					if err != nil {
						return failf("Error reading provided token: %w", err)
					}
					secret = strings.TrimSpace(text)
					if secret == "" {
						return failf("Error reading provided token: %s is empty", args[0])
					}
				}
				token, _, err := c.acl.BootstrapWithToken(secret)
				if err != nil {
					return failf("Failed ACL bootstrapping: %w", err)
				}
				return out.token(c.terminal, token)
			})
		},
	}
}

func aclSetAgentTokenCommand() command {
	return command{
		name:    "set-agent-token",
		summary: "Sets a token that the agent itself uses",
		args:    "TYPE TOKEN",
		help:    "TYPE is default, agent, recovery, replication, config_file_service_registration or dns. TOKEN is a secret, @FILE, or - for standard input.",
		setup: func(f *flags) action {
			h := f.server()
			return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, args []string) error {
				if len(args) != 2 {
					return failf("Error! Expected TYPE and TOKEN arguments, got %d", len(args))
				}
				agent := client.Agent()
				set := map[string]func(string, *api.WriteOptions) (*api.WriteMeta, error){
					"default":                          agent.UpdateDefaultACLToken,
					"agent":                            agent.UpdateAgentACLToken,
					"recovery":                         agent.UpdateAgentRecoveryACLToken,
					"master":                           agent.UpdateAgentRecoveryACLToken,
					"replication":                      agent.UpdateReplicationACLToken,
					"config_file_service_registration": agent.UpdateConfigFileRegistrationToken,
					"dns":                              agent.UpdateDNSToken,
				}[args[0]]
				if set == nil {
					return failf("Unknown token type")
				}
				secret, err := t.textArg(args[1])
				if err != nil {
					return err
				}
				if _, err := set(strings.TrimSpace(secret), h.write(ctx)); err != nil {
					return failf("Failed to set ACL token %q: %w", args[0], err)
				}
				t.printf("ACL token %q set successfully", args[0])
				return nil
			})
		},
	}
}

// An aclKind is policies, roles, tokens or binding rules, for finding one of them.
type aclKind struct {
	noun    string
	aliases map[string]string // well-known IDs
	list    func(aclCall) ([]api.ACLLink, error)
}

// find returns the ID for ref, which gives an ID, a unique prefix of one, or else a name.
func (k aclKind) find(c aclCall, ref api.ACLLink) (string, error) {
	if ref == (api.ACLLink{}) {
		return "", failf("Must specify either the -id or -name parameters")
	}
	if id, ok := k.aliases[ref.ID]; ok {
		return id, nil
	}
	if uuid.Validate(ref.ID) == nil {
		return ref.ID, nil
	}
	id, err := k.search(c, ref)
	if err != nil {
		return "", failf("Error determining %s ID: %w", k.noun, err)
	}
	return id, nil
}

func (k aclKind) search(c aclCall, ref api.ACLLink) (string, error) {
	all, err := k.list(c)
	if err != nil {
		return "", err
	}
	var ids []string
	for _, each := range all {
		if ref.ID != "" && strings.HasPrefix(each.ID, ref.ID) || ref.ID == "" && strings.EqualFold(each.Name, ref.Name) {
			ids = append(ids, each.ID)
		}
	}
	switch {
	case len(ids) == 1:
		return ids[0], nil
	case len(ids) > 1:
		return "", failf("Partial %s ID is not unique", k.noun)
	case ref.ID != "":
		return "", failf("No such %s ID with prefix: %s", k.noun, ref.ID)
	}
	return "", failf("No such %s with name %s", k.noun, ref.Name)
}

// ref declares the -id and -name flags that select a policy or a role.
func (k aclKind) ref(f *flags) *api.ACLLink {
	ref := new(api.ACLLink)
	f.StringVar(&ref.ID, "id", "", fmt.Sprintf("The %s's `ID`, or a unique prefix of it.", k.noun))
	f.StringVar(&ref.Name, "name", "", fmt.Sprintf("The %s's `name`.", k.noun))
	return ref
}
