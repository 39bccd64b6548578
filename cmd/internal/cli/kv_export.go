package cli

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store"
)

// An exportedPair is an element of the list that kv export prints.
type exportedPair struct {
	Key   string         `json:"key"`
	Flags uint64         `json:"flags"`
	Value string         `json:"value"` // base64
	TTL   store.Duration `json:"ttl,omitzero"`
}

func kvExport(f *flags) action {
	h := f.server()
	return func(ctx context.Context, t *terminal, args []string) error {
		prefix, err := keyArg(args, false)
		if err != nil {
			return err
		}
		// The encoder keeps the bracket to itself, so a first request that fails prints nothing.
		e := &exporter{agent: h, out: jsontext.NewEncoder(t.stdout, jsontext.WithIndent("\t"), jsontext.EscapeForHTML(true))}
		if err := e.out.WriteToken(jsontext.BeginArray); err != nil {
			return err
		}
		if err := e.exportTree(ctx, prefix); err != nil {
			return queryFailed(err)
		}
		if e.inParts {
			t.warnf("Warning: the keys did not fit in one answer, so they were not all read at the same moment")
		}
		return e.out.WriteToken(jsontext.EndArray)
	}
}

// An exporter writes the elements of an export, in the order of their keys.
type exporter struct {
	agent   *httpFlags
	out     *jsontext.Encoder
	inParts bool
}

// exportTree takes a tree that is too large for one answer a folder or a key at a time.
func (e *exporter) exportTree(ctx context.Context, prefix string) error {
	err := e.export(ctx, prefix, url.Values{"recurse": {""}})
	if statusOf(err) != http.StatusRequestEntityTooLarge {
		return err
	}
	e.inParts = true
	var names []string
	if err := e.get(ctx, prefix, url.Values{"keys": {""}, "separator": {"/"}}, &names); err != nil {
		return err
	}
	for _, name := range names {
		if name != prefix && strings.HasSuffix(name, "/") {
			err = e.exportTree(ctx, name)
		} else {
			err = e.export(ctx, name, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *exporter) export(ctx context.Context, key string, params url.Values) error {
	var pairs []storedPair
	if err := e.get(ctx, key, params, &pairs); err != nil {
		return err
	}
	for _, p := range pairs {
		pair := exportedPair{Key: p.Key, Flags: p.Flags, Value: base64.StdEncoding.EncodeToString(p.Value), TTL: p.TTL}
		if err := json.MarshalEncode(e.out, pair); err != nil {
			return err
		}
	}
	return nil
}

// get leaves the answer empty if nothing matches.
func (e *exporter) get(ctx context.Context, key string, params url.Values, answer any) error {
	err := e.agent.call(ctx, request{method: http.MethodGet, path: "/v1/kv/" + key, params: params}, answer)
	if statusOf(err) == http.StatusNotFound {
		return nil
	}
	return err
}
