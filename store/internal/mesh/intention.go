package mesh

import (
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/model"
)

// AnyService stands for every service in an intention.
const AnyService = configentry.Wildcard

// An IntentionAction is what an intention decides. It is empty if HTTP permissions decide instead.
type IntentionAction string

// The actions of an intention.
const (
	Allow IntentionAction = "allow"
	Deny  IntentionAction = "deny"
)

// An IntentionSource is an intention as its destination's config entry lists it.
type IntentionSource struct {
	Name        string          `json:",omitzero"`
	Action      IntentionAction `json:",omitzero"`
	Permissions jsontext.Value  `json:",omitempty"`
	Precedence  int             `json:",omitzero"`
	Type        string          `json:",omitzero"`
	Description string          `json:",omitzero"`

	// The rest is set only in an intention that is addressed by an ID.
	LegacyID         string            `json:",omitzero"`
	LegacyMeta       map[string]string `json:",omitempty"`
	LegacyCreateTime time.Time         `json:",omitzero"`
	LegacyUpdateTime time.Time         `json:",omitzero"`
}

// precedence ranks an intention with Consul's numbers: the destination counts before the source.
func precedence(source, destination string) int {
	rank := 9
	if destination == AnyService {
		rank -= 3
	}
	if source == AnyService {
		rank--
	}
	return rank
}

// rankSources fills in what follows from the names, and puts the sources in the order they count in.
func rankSources(e *ConfigEntry) {
	e.Sources = slices.Clone(e.Sources)
	for i := range e.Sources {
		s := &e.Sources[i]
		s.Precedence, s.Type = precedence(s.Name, e.Name), "consul"
	}
	slices.SortStableFunc(e.Sources, func(a, b IntentionSource) int { return b.Precedence - a.Precedence })
}

func intentionRight(service string, access model.Access) model.Right {
	right := model.Right{Resource: model.IntentionResource, Access: access}
	switch {
	case service != AnyService:
		right.Name = service
	case access == model.WriteAccess:
		right.Scope = model.EveryName
	default:
		right.Scope = model.SomeName
	}
	return right
}
