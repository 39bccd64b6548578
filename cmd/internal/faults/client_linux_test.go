package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
)

// The client has no proxy, and never repeats a write.
var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}

// A statusError is an answer other than 200.
type statusError struct {
	code int
	body string
}

func (e *statusError) Error() string { return fmt.Sprintf("status %d: %s", e.code, e.body) }

// statusOf returns 0 unless the agent answered with an error.
func statusOf(err error) int {
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.code
	}
	return 0
}

// call sends a string as it is and any other body as JSON. An answer is JSON too, unless it is
// read into a *[]byte. It returns X-Consul-Index.
func (n *node) call(ctx context.Context, method, path string, body, answer any) (index uint64, err error) {
	var data []byte
	if text, ok := body.(string); ok {
		data = []byte(text)
	} else if data, err = json.Marshal(body); err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+n.address+":8500"+path, bytes.NewReader(data))
	if err != nil {
		return 0, err
	}
	if n.datacenter != "" {
		request.URL.RawQuery += "&dc=" + n.datacenter
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	index, _ = strconv.ParseUint(response.Header.Get("X-Consul-Index"), 10, 64) // writes have none
	switch data, err = io.ReadAll(response.Body); {
	case err != nil:
		return 0, err
	case response.StatusCode != http.StatusOK:
		return index, &statusError{response.StatusCode, string(data)}
	case answer == nil:
		return index, nil
	}
	if raw, ok := answer.(*[]byte); ok {
		*raw = data
		return index, nil
	}
	return index, json.Unmarshal(data, answer)
}

func (n *node) get(ctx context.Context, path string, answer any) error {
	_, err := n.call(ctx, http.MethodGet, path, "", answer)
	return err
}

func (n *node) put(ctx context.Context, path string, body, answer any) error {
	_, err := n.call(ctx, http.MethodPut, path, body, answer)
	return err
}

// An entry is a key as the API shows it. One that does not exist is the zero entry.
type entry struct {
	Key          string
	Value        []byte
	Session      string
	FencingToken uint64
	ModifyIndex  uint64
}

// key reads one key, which may be followed by parameters.
func (n *node) key(ctx context.Context, key string) (e entry, index uint64, err error) {
	var entries [1]entry
	if index, err = n.call(ctx, http.MethodGet, "/v1/kv/"+key, "", &entries); statusOf(err) == http.StatusNotFound {
		err = nil
	}
	return entries[0], index, err
}

// object is a JSON object in a request.
type object = map[string]any

func (n *node) register(ctx context.Context, service object) error {
	return n.put(ctx, "/v1/agent/service/register", service, nil)
}

// pause waits for a random time below the limit, and reports whether ctx goes on.
func pause(ctx context.Context, random *rand.Rand, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(random.Int64N(int64(limit)))):
	}
	return ctx.Err() == nil
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
