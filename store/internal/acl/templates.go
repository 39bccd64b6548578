package acl

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// A TemplatedPolicy grants the rules of a built-in [PolicyTemplate].
type TemplatedPolicy struct {
	TemplateName      string
	TemplateVariables TemplateVariables `json:",omitzero"`
	// Datacenters is empty for all.
	Datacenters []string `json:",omitempty"`
}

// TemplateVariables fill in a [PolicyTemplate].
type TemplateVariables struct {
	Name string `json:"name" codec:"Name"` // as in Consul's API, and in its snapshots
}

// A PolicyTemplate is a policy that need not be written out.
type PolicyTemplate struct {
	TemplateName string
	// Schema is the JSON Schema of its variables. It is empty if there are none.
	Schema      string
	Template    string
	Description string
}

const (
	nameVariable = "{{.Name}}"
	nameSchema   = `{"type":"object","required":["name"],"properties":{"name":{"type":"string","minLength":1}}}`

	serviceTemplate = "builtin/service"
)

var templates = map[string]PolicyTemplate{
	serviceTemplate: {
		Description: "Lets a service and its sidecar register, and discover the other services.",
		Schema:      nameSchema,
		Template: `service "{{.Name}}" { policy = "write" }
service "{{.Name}}-sidecar-proxy" { policy = "write" }
service_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
`,
	},
	"builtin/node": {
		Description: "Lets an agent register its node, and compare its services with the catalog.",
		Schema:      nameSchema,
		Template: `node "{{.Name}}" { policy = "write" }
service_prefix "" { policy = "read" }
`,
	},
	"builtin/dns": {
		Description: "Lets an agent answer DNS questions about any node, service and prepared query.",
		Template: `node_prefix "" { policy = "read" }
service_prefix "" { policy = "read" }
query_prefix "" { policy = "read" }
`,
	},
	"builtin/nomad-server": {
		Description: "Lets a Nomad server register itself and manage tokens, which amounts to every right.",
		Template: `acl = "write"
agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "write" }
`,
	},
	"builtin/nomad-client": {
		Description: "Lets a Nomad client register its workloads and read keys for their templates.",
		Template: `agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "write" }
key_prefix "" { policy = "read" }
`,
	},
	"builtin/api-gateway": {
		Description: "Lets a gateway register, and discover the services behind it.",
		Schema:      nameSchema,
		Template: `mesh = "read"
node_prefix "" { policy = "read" }
service_prefix "" { policy = "read" }
service "{{.Name}}" { policy = "write" }
`,
	},
}

// validate keeps the variable to characters that cannot end the string that it is put into.
func (p TemplatedPolicy) validate() error {
	template, known := templates[p.TemplateName]
	switch name := p.TemplateVariables.Name; {
	case !known:
		return model.Errorf(model.Rejected, "Invalid templated policy: TemplateName %q is not one of %s",
			p.TemplateName, strings.Join(slices.Sorted(maps.Keys(templates)), ", "))
	case template.Schema == "" && name != "":
		return model.Errorf(model.Rejected, "Invalid templated policy %q: it takes no variables", p.TemplateName)
	case template.Schema != "" && name == "":
		return model.Errorf(model.Rejected, "Invalid templated policy %q: the variable name is required", p.TemplateName)
	case template.Schema != "" && !validIdentityName(name):
		return model.Errorf(model.Rejected, "Invalid templated policy %q: %q is an invalid name. %s", p.TemplateName, name, identityNameRule)
	}
	return nil
}

// policy renders the template. Equal rules get equal IDs.
func (p TemplatedPolicy) policy() Policy {
	rules := strings.ReplaceAll(templates[p.TemplateName].Template, nameVariable, p.TemplateVariables.Name)
	hash := model.ContentHash(rules)
	id := uuid.UUID(hash[:len(uuid.Nil)]).String()
	return Policy{
		ID: id, Name: "synthetic-policy-" + id, Description: "Made from the templated policy " + p.TemplateName,
		Rules: rules, Datacenters: p.Datacenters, Hash: hash,
	}
}

// PolicyTemplates asks for the templates, by name.
type PolicyTemplates struct{}

var _ = engine.DefineQuery[PolicyTemplates]("")

func (PolicyTemplates) Topics() []cache.Topic { return nil }

func (PolicyTemplates) Read(tx *engine.ReadTx) (map[string]PolicyTemplate, error) {
	if err := tx.Permit.Require(model.ACLResource.Read("")); err != nil {
		return nil, err
	}
	named := maps.Clone(templates)
	for name, template := range named {
		template.TemplateName = name
		named[name] = template
	}
	return named, nil
}

// PreviewPolicy asks for the policy that a template gives with these variables.
type PreviewPolicy struct {
	TemplateName string
	Variables    TemplateVariables
}

var _ = engine.DefineQuery[PreviewPolicy]("")

func (PreviewPolicy) Topics() []cache.Topic { return nil }

func (q PreviewPolicy) Read(tx *engine.ReadTx) (Policy, error) {
	if err := tx.Permit.Require(model.ACLResource.Read("")); err != nil {
		return Policy{}, err
	}
	p := TemplatedPolicy{TemplateName: q.TemplateName, TemplateVariables: q.Variables}
	if err := p.validate(); err != nil {
		return Policy{}, model.Errorf(model.Invalid, "%v", err)
	}
	return p.policy(), nil
}

// A templateTable holds the templated policies of tokens, or of roles.
type templateTable string

const (
	tokenTemplates templateTable = "acl_token_templates"
	roleTemplates  templateTable = "acl_role_templates"
)

// selectJSON is a subquery for the templated policies of the owner in a column. It is empty for none.
func (t templateTable) selectJSON(owner string) string {
	return `coalesce((SELECT templates FROM ` + string(t) + ` WHERE owner = ` + owner + `), '')`
}

// set replaces an owner's templated policies, and reports whether that changed them.
func (t templateTable) set(tx *engine.Tx, owner string, policies []TemplatedPolicy) (changed bool, err error) {
	if len(policies) == 0 {
		return tx.Change(`DELETE FROM `+string(t)+` WHERE owner = ?`, owner)
	}
	compare := func(a, b TemplatedPolicy) int {
		return cmp.Or(cmp.Compare(a.TemplateName, b.TemplateName), cmp.Compare(a.TemplateVariables.Name, b.TemplateVariables.Name),
			slices.Compare(a.Datacenters, b.Datacenters))
	}
	sorted := slices.SortedFunc(slices.Values(policies), compare)
	text, err := model.ToJSON(slices.CompactFunc(sorted, func(a, b TemplatedPolicy) bool { return compare(a, b) == 0 }))
	if err != nil {
		return false, err
	}
	return tx.Change(`INSERT INTO `+string(t)+` VALUES (?1, ?2) ON CONFLICT DO UPDATE SET templates = ?2 WHERE templates != ?2`, owner, text)
}
