package acl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/store/internal/model"
)

// A ServiceIdentity grants what a service and its sidecar need.
type ServiceIdentity struct {
	ServiceName string
	// Datacenters is empty for all.
	Datacenters []string `json:",omitempty"`
}

// A NodeIdentity grants what a node's agent needs.
type NodeIdentity struct{ NodeName, Datacenter string }

// Identities stand for policies that need not be written out.
type Identities struct {
	ServiceIdentities []ServiceIdentity `json:",omitempty"`
	NodeIdentities    []NodeIdentity    `json:",omitempty"`
	TemplatedPolicies []TemplatedPolicy `json:",omitempty" revision:"2"`
}

func (ids Identities) validate(links ...[]Link) error {
	count := len(ids.ServiceIdentities) + len(ids.NodeIdentities) + len(ids.TemplatedPolicies)
	for _, l := range links {
		count += len(l)
	}
	if count > maxLinks {
		return model.Errorf(model.TooLarge, "Too many policies, roles and identities (%d > %d)", count, maxLinks)
	}
	for _, s := range ids.ServiceIdentities {
		if !validIdentityName(s.ServiceName) {
			return model.Errorf(model.Rejected, "Service identity %q has an invalid name. %s", s.ServiceName, identityNameRule)
		}
	}
	for _, n := range ids.NodeIdentities {
		if !validIdentityName(n.NodeName) {
			return model.Errorf(model.Rejected, "Node identity %q has an invalid name. %s", n.NodeName, identityNameRule)
		}
		if n.Datacenter == "" {
			return model.Errorf(model.Rejected, "Node identity %q is missing the datacenter field", n.NodeName)
		}
	}
	for _, p := range ids.TemplatedPolicies {
		if err := p.validate(); err != nil {
			return err
		}
	}
	return nil
}

// stored returns the service and node identities as JSON: sorted, and each once.
func (ids Identities) stored() (string, error) {
	services := slices.Clone(ids.ServiceIdentities)
	slices.SortStableFunc(services, func(a, b ServiceIdentity) int { return cmp.Compare(a.ServiceName, b.ServiceName) })
	var merged Identities
	for _, s := range services {
		if n := len(merged.ServiceIdentities); n > 0 && merged.ServiceIdentities[n-1].ServiceName == s.ServiceName {
			earlier := merged.ServiceIdentities[n-1].Datacenters
			merged.ServiceIdentities = merged.ServiceIdentities[:n-1]
			if len(earlier) == 0 || len(s.Datacenters) == 0 {
				s.Datacenters = nil
			} else {
				s.Datacenters = slices.Concat(earlier, s.Datacenters)
			}
		}
		s.Datacenters = slices.Compact(slices.Sorted(slices.Values(s.Datacenters)))
		merged.ServiceIdentities = append(merged.ServiceIdentities, s)
	}
	merged.NodeIdentities = slices.Compact(slices.SortedFunc(slices.Values(ids.NodeIdentities), func(a, b NodeIdentity) int {
		return cmp.Or(cmp.Compare(a.NodeName, b.NodeName), cmp.Compare(a.Datacenter, b.Datacenter))
	}))
	return model.ToJSON(merged)
}

const identityNameRule = "Only lowercase alphanumeric characters, '-' and '_' are allowed"

func validIdentityName(name string) bool {
	return validACLName(name, 256) && name == strings.ToLower(name) && name == strings.Trim(name, "-_")
}
