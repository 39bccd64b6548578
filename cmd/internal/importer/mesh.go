package importer

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store"
)

// entryKinds are all of Consul's, with the minor version that brought each, as an earlier one
// may answer as if it had failed. Those that Muster lacks are read so that they can be named.
var entryKinds = []struct {
	name  string
	since int
}{
	{"proxy-defaults", 5}, {"service-defaults", 5}, {"mesh", 10}, {"service-resolver", 6}, {"service-splitter", 6},
	{"service-router", 6}, {"service-intentions", 9}, {"ingress-gateway", 8}, {"terminating-gateway", 8},
	{"exported-services", 13}, {"api-gateway", 15}, {"http-route", 15}, {"tcp-route", 15}, {"inline-certificate", 15},
	{"jwt-provider", 16}, {"file-system-certificate", 19},
}

// sourceHas reports whether Consul is at least version 1.minor. One that does not say is taken to be.
func (r *run) sourceHas(minor int) bool {
	var major, actual int
	_, err := fmt.Sscanf(r.source.Config.Version, "%d.%d", &major, &actual)
	return err != nil || major > 1 || major == 1 && actual >= minor
}

func (r *run) sourceHasKind(name string) bool {
	for _, kind := range entryKinds {
		if kind.name == name {
			return r.sourceHas(kind.since)
		}
	}
	return false
}

func (r *run) importConfigEntries(ctx context.Context) error {
	var entries []store.ConfigEntry
	for _, kind := range entryKinds {
		if !r.sourceHas(kind.since) {
			continue
		}
		var ofKind []store.ConfigEntry
		err := r.Consul.get(ctx, "/v1/config/"+kind.name, &ofKind)
		if status(err) == http.StatusBadRequest { // the source has no such kind
			continue
		}
		if err := r.unlessRefused(ConfigEntries, "all of /v1/config/"+kind.name, err); err != nil {
			return err
		}
		entries = append(entries, ofKind...)
	}
	// The intentions of one destination either all have IDs or none has. Those that do come later.
	entries = slices.DeleteFunc(entries, func(e store.ConfigEntry) bool { return len(e.Sources) > 0 && e.Sources[0].LegacyID != "" })
	var parsed []store.ConfigEntry
	for _, e := range entries {
		p, err := reparse(e)
		if err == nil {
			parsed = append(parsed, p)
		} else if err := r.record(ConfigEntries, e.Kind+"/"+e.Name, err); err != nil {
			return err
		}
	}
	return r.writeEntries(ctx, parsed)
}

func reparse(e store.ConfigEntry) (store.ConfigEntry, error) {
	document, err := json.Marshal(e)
	if err != nil {
		return store.ConfigEntry{}, err
	}
	return store.ParseConfigEntry(document)
}

func (r *run) writeEntries(ctx context.Context, entries []store.ConfigEntry) error {
	var unanswered error
	written := 0
	outcomes := store.WriteEntries(entries, func(step store.EntryStep) error {
		if unanswered != nil {
			return unanswered
		}
		var params url.Values
		if step.Provisional {
			params = url.Values{"cas": {"0"}}
		}
		err := r.write(ctx, "/v1/config", params, step.Entry)
		switch {
		case err != nil && status(err) == 0:
			unanswered = err
		case err == nil && !step.Provisional:
			written++
			r.progress(ConfigEntries, written, len(entries))
		}
		return err
	})
	for i, e := range entries {
		if err := r.record(ConfigEntries, e.Kind+"/"+e.Name, outcomes[i]); err != nil {
			return err
		}
	}
	if written < len(entries) {
		r.progress(ConfigEntries, len(entries), len(entries))
	}
	return nil
}

type consulIntention struct {
	ID, Description             string
	SourceName, DestinationName string
	SourceNS, DestinationNS     string
	Action                      store.IntentionAction
	Meta                        map[string]string
	CreatedAt, UpdatedAt        time.Time
}

func (r *run) importIntentions(ctx context.Context) error {
	var intentions []consulIntention
	err := r.Consul.get(ctx, "/v1/connect/intentions", &intentions)
	if status(err) == http.StatusInternalServerError && !r.source.DebugConfig.ConnectEnabled {
		return nil // some versions refuse while the mesh is off
	} else if err != nil {
		return r.unlessRefused(Intentions, "all", err)
	}
	intentions = slices.DeleteFunc(intentions, func(i consulIntention) bool { return i.ID == "" }) // came with their entries
	return each(r, Intentions, intentions, func(i consulIntention) (string, error) {
		name := i.SourceName + " => " + i.DestinationName
		for _, namespace := range []string{i.SourceNS, i.DestinationNS} {
			if err := store.DefaultTenancy(namespace, ""); err != nil {
				return name, err
			}
		}
		return name, r.importWithID(ctx, store.Import{Intention: &store.ImportedIntention{
			Destination: i.DestinationName,
			Source: store.IntentionSource{
				Name: i.SourceName, Action: i.Action, Description: i.Description,
				LegacyID: i.ID, LegacyMeta: i.Meta, LegacyCreateTime: i.CreatedAt, LegacyUpdateTime: i.UpdatedAt,
			},
		}})
	})
}

func (r *run) importQueries(ctx context.Context) error {
	var documents []jsontext.Value
	if err := r.read(ctx, Queries, "/v1/query", &documents); err != nil {
		return err
	}
	return each(r, Queries, documents, func(document jsontext.Value) (string, error) {
		var q store.PreparedQuery
		var beyond struct {
			Service struct{ Peer, SamenessGroup string }
		}
		err := cmp.Or(json.Unmarshal(document, &q), json.Unmarshal(document, &beyond))
		switch name := cmp.Or(q.Name, q.ID); {
		case err != nil:
			return name, unfit("%v", err)
		case q.Session != "":
			return name, skip("it ends with its session, and sessions do not carry over")
		case q.Token == hidden:
			return name, errHidden
		case beyond.Service.Peer+beyond.Service.SamenessGroup != "":
			return name, unfit("it looks in a peer, and Muster has no cluster peering")
		default:
			return name, r.importWithID(ctx, store.Import{Query: &q})
		}
	})
}
