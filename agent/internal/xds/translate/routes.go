package translate

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/store"
)

func anyHost(name string, routes ...*routev3.Route) *routev3.VirtualHost {
	return &routev3.VirtualHost{Name: name, Domains: []string{"*"}, Routes: routes}
}

func everyPath(action *routev3.RouteAction) *routev3.Route {
	return &routev3.Route{Match: routeMatch(nil), Action: &routev3.Route_Route{Route: action}}
}

func toCluster(name string) *routev3.RouteAction {
	return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: name}}
}

// routesOf returns the routes of an HTTP chain, in the order in which they are tried.
func routesOf(c *store.Chain) []*routev3.Route {
	start := c.Nodes[c.StartNode]
	if len(start.Routes) == 0 {
		return []*routev3.Route{everyPath(actionFor(c, start))}
	}
	routes := make([]*routev3.Route, len(start.Routes))
	for i, r := range start.Routes {
		route := everyPath(actionFor(c, c.Nodes[r.NextNode]))
		if match := r.Definition.Match; match != nil {
			route.Match = routeMatch(match.HTTP)
		}
		if d := r.Definition.Destination; d != nil {
			applyDestination(route, d)
		}
		routes[i] = route
	}
	return routes
}

// actionFor takes a splitter or a resolver.
func actionFor(c *store.Chain, node *store.ChainNode) *routev3.RouteAction {
	if node.Resolver != nil {
		action := toCluster(clusterName(c, node.Resolver.Target))
		action.Timeout, action.HashPolicy = timeout(node.Resolver.RequestTimeout), hashPolicies(node.LoadBalancer)
		return action
	}
	shares := new(routev3.WeightedCluster)
	var longest time.Duration
	for _, split := range node.Splits {
		resolver := c.Nodes[split.NextNode].Resolver
		longest = max(longest, time.Duration(resolver.RequestTimeout))
		share := &routev3.WeightedCluster_ClusterWeight{
			Name: clusterName(c, resolver.Target), Weight: wrapperspb.UInt32(uint32(math.Round(float64(split.Weight) * 100))),
		}
		share.RequestHeadersToAdd, share.RequestHeadersToRemove = headerChanges(split.Definition.RequestHeaders)
		share.ResponseHeadersToAdd, share.ResponseHeadersToRemove = headerChanges(split.Definition.ResponseHeaders)
		shares.Clusters = append(shares.Clusters, share)
	}
	return &routev3.RouteAction{
		ClusterSpecifier: &routev3.RouteAction_WeightedClusters{WeightedClusters: shares},
		Timeout:          timeout(longest), HashPolicy: hashPolicies(node.LoadBalancer),
	}
}

// routeMatch takes nil for every request.
func routeMatch(m *store.HTTPMatch) *routev3.RouteMatch {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}}
	if m == nil {
		return match
	}
	switch {
	case m.PathExact != "":
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: m.PathExact}
	case m.PathPrefix != "":
		match.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: m.PathPrefix}
	case m.PathRegex != "":
		match.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: matching(m.PathRegex).GetSafeRegex()}
	}
	if m.CaseInsensitive {
		match.CaseSensitive = wrapperspb.Bool(false)
	}
	for _, h := range m.Header {
		match.Headers = append(match.Headers, headerMatcher(h.Name, textTest{exact: h.Exact, prefix: h.Prefix, suffix: h.Suffix, regex: h.Regex}, h.Invert))
	}
	if len(m.Methods) > 0 {
		match.Headers = append(match.Headers, methodMatcher(m.Methods))
	}
	for _, q := range m.QueryParam {
		parameter := &routev3.QueryParameterMatcher{Name: q.Name, QueryParameterMatchSpecifier: &routev3.QueryParameterMatcher_PresentMatch{PresentMatch: true}}
		if value := (textTest{exact: q.Exact, regex: q.Regex}).matcher(); value != nil {
			parameter.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_StringMatch{StringMatch: value}
		}
		match.QueryParameters = append(match.QueryParameters, parameter)
	}
	return match
}

func applyDestination(route *routev3.Route, d *store.RouteDestination) {
	action := route.GetRoute()
	action.PrefixRewrite, action.RetryPolicy = d.PrefixRewrite, retryPolicy(d)
	action.Timeout, action.IdleTimeout = cmp.Or(timeout(d.RequestTimeout), action.Timeout), timeout(d.IdleTimeout)
	route.RequestHeadersToAdd, route.RequestHeadersToRemove = headerChanges(d.RequestHeaders)
	route.ResponseHeadersToAdd, route.ResponseHeadersToRemove = headerChanges(d.ResponseHeaders)
}

func retryPolicy(d *store.RouteDestination) *routev3.RetryPolicy {
	causes := slices.Clone(d.RetryOn)
	if d.RetryOnConnectFailure {
		causes = append(causes, "connect-failure")
	}
	if len(d.RetryOnStatusCodes) > 0 {
		causes = append(causes, "retriable-status-codes")
	}
	if len(causes) == 0 && d.NumRetries == 0 {
		return nil
	}
	return &routev3.RetryPolicy{RetryOn: strings.Join(causes, ","), NumRetries: unlessZero(d.NumRetries), RetriableStatusCodes: d.RetryOnStatusCodes}
}

func headerChanges(m *store.HeaderModifiers) (add []*corev3.HeaderValueOption, remove []string) {
	if m == nil {
		return nil, nil
	}
	return append(
		headerValues(m.Add, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD),
		headerValues(m.Set, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)...), m.Remove
}

func headerValues(values map[string]string, action corev3.HeaderValueOption_HeaderAppendAction) (options []*corev3.HeaderValueOption) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		options = append(options, &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: values[name]}, AppendAction: action})
	}
	return options
}

func hashPolicies(lb *store.LoadBalancer) (policies []*routev3.RouteAction_HashPolicy) {
	if !lb.IsHashBased() {
		return nil
	}
	for _, p := range lb.HashPolicies {
		policy := &routev3.RouteAction_HashPolicy{Terminal: p.Terminal}
		switch {
		case p.SourceIP:
			policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
				ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
			}
		case p.Field == "header":
			policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: p.FieldValue}}
		case p.Field == "query_parameter":
			policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{
				QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: p.FieldValue},
			}
		case p.Field == "cookie":
			cookie := &routev3.RouteAction_HashPolicy_Cookie{Name: p.FieldValue}
			if c := p.CookieConfig; c != nil {
				cookie.Path, cookie.Ttl = c.Path, timeout(c.TTL)
				if c.Session {
					cookie.Ttl = durationpb.New(0)
				}
			}
			policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{Cookie: cookie}
		default:
			continue // it names nothing to hash
		}
		policies = append(policies, policy)
	}
	return policies
}
