package importer

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store"
)

// removalOrder has each kind of entry before those that it relies on. One of service-intentions goes with its last intention.
var removalOrder = []string{
	"ingress-gateway", "terminating-gateway", "service-router", "service-splitter", "service-resolver", "service-defaults", "proxy-defaults", "mesh",
}

func (r *run) extraEntries(ctx context.Context) (extras []extra, err error) {
	for _, kind := range removalOrder {
		if !r.sourceHasKind(kind) { // so none of these has come from it
			continue
		}
		entries, err := lacking(ctx, r, "/v1/config/"+kind, func(e store.ConfigEntry) string { return cmp.Or(e.Name, kind) })
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			name := kind + "/" + cmp.Or(e.Name, kind) // the mesh entry has no name
			unlink, err := withoutFailover(e)
			if err != nil {
				return nil, err
			}
			extras = append(extras, extra{name: name, removal: deletion("/v1/config/" + name), unlink: unlink})
		}
	}
	return extras, nil
}

// withoutFailover returns the write that takes the Failover out of an entry that has one. Of resolvers
// that fail over to each other's subsets, none can be deleted before that.
func withoutFailover(e store.ConfigEntry) (*Request, error) {
	var settings map[string]jsontext.Value
	if len(e.Settings) == 0 {
		return nil, nil
	} else if err := json.Unmarshal(e.Settings, &settings); err != nil || settings["Failover"] == nil {
		return nil, err
	}
	delete(settings, "Failover")
	var err error
	if e.Settings, err = json.Marshal(settings); err != nil {
		return nil, err
	}
	body, err := json.Marshal(e)
	return &Request{Method: http.MethodPut, Path: "/v1/config", Body: body}, err
}

// extraIntentions goes by their ends, which stay the same when Consul turns them into config entries.
func (r *run) extraIntentions(ctx context.Context) (extras []extra, err error) {
	type intention struct {
		SourceName, SourcePeer, DestinationName string
		Action                                  store.IntentionAction
	}
	intentions, err := lacking(ctx, r, "/v1/connect/intentions", func(i intention) string {
		return i.SourcePeer + "\x00" + i.SourceName + "\x00" + i.DestinationName
	})
	var denials []extra
	for _, i := range intentions {
		e := extra{name: i.SourceName + " => " + i.DestinationName, removal: deletion("/v1/connect/intentions/exact")}
		e.removal.Params = url.Values{"source": {i.SourceName}, "destination": {i.DestinationName}}
		if i.Action == "allow" {
			extras = append(extras, e)
		} else {
			denials = append(denials, e) // last, or a wildcard that is about to go would let its source in
		}
	}
	return slices.Concat(extras, denials), err
}

func (r *run) extraQueries(ctx context.Context) (extras []extra, err error) {
	type query struct {
		ID, Name, Session string
		Service           struct{ Service string }
	}
	queries, err := lacking(ctx, r, "/v1/query", func(q query) string { return q.ID })
	for _, q := range queries {
		extras = append(extras, extra{
			name:    cmp.Or(q.Name, "for "+q.Service.Service), // the ID of one without a name is a secret
			removal: deletion("/v1/query/" + q.ID), kept: keptIf(q.Session != "", heldInMuster),
		})
	}
	return extras, err
}
