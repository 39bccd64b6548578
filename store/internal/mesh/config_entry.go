package mesh

import (
	jsonv1 "encoding/json"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/cost"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// GatewayEntries are the kinds ingress-gateway and terminating-gateway. A server of the first release
// would store one without what follows from it, so none is written while there is such a server.
var GatewayEntries = engine.DefineFeature("gateway-entries/1")

func featureOfKind(kind string) engine.Feature {
	if kind == configentry.KindIngress || kind == configentry.KindTerminating {
		return GatewayEntries
	}
	return ""
}

// maxEntrySize bounds the JSON of one config entry as it is written.
const maxEntrySize = 512 << 10

// A ConfigEntry is configuration that the whole datacenter shares. Its JSON is Consul's.
type ConfigEntry struct {
	Kind string
	Name string
	// Sources are those of a service-intentions entry.
	Sources []IntentionSource `json:",omitempty"`
	// Settings is a JSON object of the members that have no field here.
	Settings    jsontext.Value `json:",embed"`
	CreateIndex uint64
	ModifyIndex uint64
}

// ParseConfigEntry reads and checks a JSON document whose keys are in CamelCase or snake_case.
func ParseConfigEntry(document []byte) (ConfigEntry, error) {
	if len(document) > maxEntrySize {
		return ConfigEntry{}, model.Errorf(model.TooLarge, "Config entry is too large: %d bytes, and the limit is %d", len(document), maxEntrySize)
	}
	if err := cost.CheckJSON(document); err != nil {
		return ConfigEntry{}, err
	}
	e, err := parseEntry(document)
	if err != nil {
		return ConfigEntry{}, refuseEntry("config entry", err)
	}
	return e, nil
}

// refuseEntry turns an error of [configentry.Parse] into a domain error.
func refuseEntry(what string, err error) error {
	code := model.Invalid
	if _, ok := errors.AsType[configentry.LimitError](err); ok || model.CodeOf(err) == model.TooLarge {
		code = model.TooLarge
	}
	return model.Errorf(code, "Invalid %s: %v", what, err)
}

func parseEntry(document []byte) (ConfigEntry, error) {
	parsed, err := configentry.Parse(document)
	if err != nil {
		return ConfigEntry{}, err
	}
	if resolver, ok := parsed.(*configentry.Resolver); ok {
		if err := checkFilters(resolver.Subsets); err != nil {
			return ConfigEntry{}, err
		}
	}
	return entryFrom(parsed)
}

// entryFrom returns an entry in its stored form.
func entryFrom(parsed configentry.Entry) (ConfigEntry, error) {
	normal, err := jsonv1.Marshal(parsed)
	if err != nil {
		return ConfigEntry{}, err
	}
	var e ConfigEntry
	if err := json.Unmarshal(normal, &e); err != nil {
		return ConfigEntry{}, err
	}
	e.Name, e.CreateIndex, e.ModifyIndex = parsed.GetName(), 0, 0
	// Free-form settings are decoded when they are merged, which a number such as 1e999 would fail.
	return e, model.FromJSON(string(e.Settings), new(model.Opaque))
}

// checkEntry returns a domain error unless e is what [ParseConfigEntry] could have returned.
func checkEntry(e ConfigEntry) error {
	document, err := model.ToJSON(e)
	if err != nil {
		return err
	}
	parsed, err := ParseConfigEntry([]byte(document))
	if err != nil {
		return err
	}
	if again, err := model.ToJSON(parsed); err != nil || again != document {
		return model.Errorf(model.Invalid, "Invalid config entry: it is not in its normal form")
	}
	return nil
}

func checkEntryKind(kind string) error {
	if err := configentry.CheckKind(kind); err != nil {
		return model.Errorf(model.Invalid, "%v", err)
	}
	return nil
}

// entryRight is the right to an entry. Those that configure the whole mesh are open to any reader.
func entryRight(kind, name string, access model.Access) (right model.Right, needed bool) {
	switch kind {
	case configentry.KindProxyDefaults, configentry.KindMesh:
		return model.MeshResource.Write(""), access == model.WriteAccess
	case configentry.KindIntentions:
		return intentionRight(name, access), true
	case configentry.KindIngress, configentry.KindTerminating:
		// A gateway opens the mesh for any service that it lists.
		if access == model.WriteAccess {
			return model.MeshResource.Write(""), true
		}
	}
	return model.Right{Resource: model.ServiceResource, Name: name, Access: access}, true
}

// MayReadEntry reports whether the caller may read the entry, whether or not there is one.
func MayReadEntry(tx *engine.Reader, kind, name string) bool {
	right, needed := entryRight(kind, name, model.ReadAccess)
	return !needed || tx.May(right)
}

func requireEntryWrite(c *engine.Rights, kind, name string) error {
	right, _ := entryRight(kind, name, model.WriteAccess) // every write needs one
	return c.Require(right)
}
