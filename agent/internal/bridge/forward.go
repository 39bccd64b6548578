package bridge

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

const (
	// maxForwardedAnswer bounds what Consul answers to one forwarded request.
	maxForwardedAnswer = 64 << 20
	// maxBlockingTime is above the longest that Consul lets a query wait.
	maxBlockingTime = 11 * time.Minute
	// firstReadTimeout is just above the time for which Consul holds a request during an election.
	firstReadTimeout = 8 * time.Second
)

// A Request is one of the HTTP API that Consul is to answer.
type Request struct {
	Method, Path string
	Query        url.Values
	Body         []byte
	// Token is the caller's.
	Token string
	// ReadOnly is set if it may be sent twice.
	ReadOnly bool
}

// A Response is Consul's answer.
type Response struct {
	// Again means that the request was not sent, as the bridge has changed. It is to be dealt with afresh.
	Again  bool
	Status int
	Header http.Header
	Body   []byte
}

const forwardCall catalog.Procedure[Request, Response] = "bridge-forward"

// Forward has the leader pass a request on to Consul, which checks its token.
func Forward(ctx context.Context, c catalog.Catalog, r Request) (Response, error) {
	if r.ReadOnly || strings.HasPrefix(r.Path, "/v1/session/renew/") { // a second renewal does no harm
		return forwardCall.Call(ctx, c, "", r)
	}
	// Consul has no way to recognise a write that is sent again.
	response, err := forwardCall.Call(catalog.WithoutRetries(ctx), c, "", r)
	if store.CodeOf(err) == store.Unavailable {
		return response, store.Errorf(store.Unavailable, "%v. The request may have taken effect.", err)
	}
	return response, err
}

// followedAfter lists the starts of the paths that are forwarded, with the followers that a write there concerns.
// Whoever reaches the servers' port can ask for a forward, and must not reach the rest of Consul's API that way.
var followedAfter = map[string][]store.FollowedKind{
	"/v1/kv/": nil, "/v1/txn": nil, "/v1/session/": nil, "/v1/catalog/register": nil, "/v1/catalog/deregister": nil,
	"/v1/coordinate/update": nil, "/v1/connect/ca/configuration": nil,

	"/v1/acl/policy":       {store.FollowedPolicies},
	"/v1/acl/role":         {store.FollowedRoles},
	"/v1/acl/binding-rule": {store.FollowedBindingRules},
	"/v1/acl/auth-method":  {store.FollowedAuthMethods},
	"/v1/acl/token":        {store.FollowedTokens},
	"/v1/acl/log":          {store.FollowedTokens},
	"/v1/acl/bootstrap":    {store.FollowedTokens},
	"/v1/query":            {store.FollowedQueries},
	"/v1/config":           entryKinds,

	"/v1/connect/intentions": {intentionsKind},
}

func (mgr *manager) forward(ctx context.Context, _ catalog.Invocation, r Request) (Response, error) {
	kinds, forwardable := kindsOf(r.Path)
	if !forwardable {
		return Response{}, errBridged
	}
	// The caller's word counts only for a transaction, whose operations the agent has looked at.
	if r.Method == http.MethodGet || r.ReadOnly && r.Path == "/v1/txn" {
		return mgr.forwardRead(ctx, r)
	}
	if r.Path == "/v1/session/create" {
		if err := mgr.rewriteSession(ctx, &r); err != nil {
			return Response{}, err
		}
	}
	response, err := mgr.forwardWrite(ctx, r)
	if l := mgr.link.Load(); err == nil && response.Status == http.StatusOK && l != nil {
		l.refresh(ctx, kinds) // so that the caller can use at once what it has written
	}
	return response, err
}

func kindsOf(path string) (kinds []store.FollowedKind, forwardable bool) {
	if slices.Contains(strings.Split(path, "/"), "..") {
		return nil, false
	}
	for start, kinds := range followedAfter {
		if strings.HasPrefix(path, start) || path+"/" == start {
			return kinds, true
		}
	}
	return nil, false
}

// linkIn returns nil unless the link is at work, in one of the states.
func (mgr *manager) linkIn(ctx context.Context, states ...store.BridgeState) (*link, error) {
	b, err := mgr.bridge(ctx)
	if err != nil || !slices.Contains(states, b.State) {
		return nil, err
	}
	return mgr.link.Load(), nil
}

// forwardWrite acknowledges a write only if it is sure to be in the snapshot that ends the bridge.
// On this server, that snapshot waits for the lock. Another server could take it too:
//  1. This server is cut off from the others, and sends the write.
//  2. A new leader finishes the bridge, with a snapshot from before the write.
//  3. Consul applies the write. To acknowledge it now would lose it.
//
// So the server confirms afterwards that it has led all along.
func (mgr *manager) forwardWrite(ctx context.Context, r Request) (Response, error) {
	mgr.writes.RLock()
	defer mgr.writes.RUnlock()
	l, err := mgr.linkIn(ctx, store.BridgeRunning)
	if err != nil || l == nil {
		return Response{Again: true}, err
	}
	sending, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := l.relay(sending, r)
	if err != nil {
		return Response{}, err
	}
	if err := mgr.server.VerifyLeadership(ctx); err != nil {
		return Response{}, err
	}
	if mgr.link.Load() != l {
		return Response{}, store.Errorf(store.Unavailable, "The bridge's leader has changed")
	}
	return response, nil
}

func (mgr *manager) forwardRead(ctx context.Context, r Request) (Response, error) {
	l, err := mgr.linkIn(ctx, store.BridgeRunning, store.BridgeFinishing)
	if err != nil || l == nil {
		return Response{Again: true}, err
	}
	sending, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.lifetime, cancel)()
	response, err := l.relayRead(sending, r)
	if l.lifetime.Err() != nil { // Consul may no longer be the owner
		return Response{Again: true}, nil
	}
	return response, err
}

// relayRead asks a second server if the first hangs.
func (l *link) relayRead(ctx context.Context, r Request) (response Response, err error) {
	limits := []time.Duration{firstReadTimeout, callTimeout}
	if r.Query.Has("index") {
		limits = []time.Duration{maxBlockingTime}
	}
	for _, limit := range limits {
		sending, cancel := context.WithTimeout(ctx, limit)
		response, err = l.relay(sending, r)
		timedOut := errors.Is(sending.Err(), context.DeadlineExceeded)
		cancel()
		if err == nil || !timedOut {
			break
		}
	}
	return response, err
}

func (l *link) relay(ctx context.Context, r Request) (Response, error) {
	// Without a token, Consul's server would use its own default one.
	c := call{method: r.Method, path: r.Path, query: r.Query, body: r.Body, token: cmp.Or(r.Token, store.AnonymousSecret)}
	if r.Query.Has("index") {
		c.offset = rand.Int64N(int64(len(l.consul.addresses))) // each server limits the connections from one address
	}
	answer, err := l.consul.send(ctx, c)
	if err != nil {
		return Response{}, errUnreachable(r, err)
	}
	defer answer.Body.Close()
	response := Response{Status: answer.StatusCode, Header: http.Header{}}
	response.Body, err = io.ReadAll(io.LimitReader(answer.Body, maxForwardedAnswer+1))
	if err != nil {
		return Response{}, errUnreachable(r, err)
	}
	if len(response.Body) > maxForwardedAnswer {
		return Response{}, store.Errorf(store.TooLarge, "Consul's answer is larger than the %d MiB that the bridge forwards", maxForwardedAnswer>>20)
	}
	for name, values := range answer.Header {
		if name == "Content-Type" || strings.HasPrefix(name, "X-Consul-") {
			response.Header[name] = values
		}
	}
	return response, nil
}

func errUnreachable(r Request, cause error) error {
	if r.ReadOnly || errors.Is(cause, errNotSent) {
		return store.Errorf(store.Rejected, "Consul owns this while the bridge runs, and cannot be reached: %v", cause)
	}
	return store.Errorf(store.Rejected, "Consul owns this while the bridge runs, and has not answered: %v. The request may have taken effect.", cause)
}
