package cli

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/consul/api"
)

const maxErrorBody = 64 << 10

// A request is a call that the API client has no method for, or would lose fields of.
type request struct {
	method, path string // the path is not escaped
	params       url.Values
	body         []byte
	stream       io.Reader // a body that is too large to hold
	token        string    // used if neither a flag nor the environment gives one
}

// open sends r as the API client would, and returns the body of a 200. Any other status is an
// [api.StatusError].
func (h *httpFlags) open(ctx context.Context, r request) (io.ReadCloser, error) {
	c, err := h.config()
	if err != nil {
		return nil, err
	}
	if _, err := api.NewClient(c); err != nil { // completes c: scheme and transport
		return nil, err
	}
	if r.stream == nil {
		r.stream = bytes.NewReader(r.body)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, h.url(c, r), r.stream)
	if err != nil {
		return nil, err
	}
	if c.Token == "" {
		c.Token = r.token
	}
	if c.Token != "" {
		req.Header.Set("X-Consul-Token", c.Token)
	}
	if c.HttpAuth != nil {
		req.SetBasicAuth(c.HttpAuth.Username, c.HttpAuth.Password)
	}
	resp, err := c.HttpClient.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // the status is the error
	return nil, api.StatusError{Code: resp.StatusCode, Body: strings.TrimSpace(string(text))}
}

func (h *httpFlags) url(c *api.Config, r request) string {
	params := url.Values{}
	for name, value := range map[string]string{"dc": c.Datacenter, "ns": c.Namespace, "partition": c.Partition} {
		if value != "" {
			params.Set(name, value)
		}
	}
	if h.stale && r.method == http.MethodGet {
		params.Set("stale", "")
	}
	maps.Copy(params, r.params)
	host := c.Address
	if strings.Contains(host, "/") {
		host = "localhost" // the transport dials the Unix socket
	}
	return (&url.URL{Scheme: c.Scheme, Host: host, Path: c.PathPrefix + r.path, RawQuery: params.Encode()}).String()
}

// call sends r and decodes the JSON answer into out, unless that is nil.
func (h *httpFlags) call(ctx context.Context, r request, out any) error {
	body, err := h.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	if out == nil {
		return nil
	}
	return json.UnmarshalRead(body, out)
}
