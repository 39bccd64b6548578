package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/store"
)

const requestAdvice = "Describe a request with -path and -method. Conditions on headers are not decided."

func (w *walk) allowAdvice(destination string) string {
	return fmt.Sprintf("If it should be allowed, run: muster intention create -replace -allow -- %s %s", shellWord(w.source), shellWord(destination))
}

// checkConnection leaves an intention with permissions to [walk.checkRequest], by the cause DependsOnRequest.
func (w *walk) checkConnection(ctx context.Context, dc, destination string) Step {
	pair := w.source + " => " + destination
	i, err := w.decide(ctx, dc, w.source, destination)
	switch {
	case err != nil:
		return intentionStage.unread("the intentions of "+destination, err)
	case i == nil && w.Default.Authorized:
		return intentionStage.ok("No intention matches %s, and the default allows it.", pair).with(w.whoseDefault(dc)...)
	case i == nil:
		return intentionStage.step(Broken, DefaultDenies, "No intention matches %s, and the default denies it.", pair).
			with(w.whoseDefault(dc)...).advise("%s", w.allowAdvice(destination))
	case i.Action == store.Allow:
		return intentionStage.ok("%s may call %s, by the intention %s => %s.", w.source, destination, i.SourceName, i.DestinationName)
	case i.Action == store.Deny:
		return intentionStage.step(Broken, IntentionDenies, "%s may not call %s, by the intention %s => %s.", w.source, destination, i.SourceName, i.DestinationName).
			advise("%s", w.allowAdvice(destination))
	}
	return intentionStage.step(Unknown, DependsOnRequest, "The intention %s => %s decides on each request.", i.SourceName, i.DestinationName).advise(requestAdvice)
}

func (w *walk) whoseDefault(dc string) []string {
	if w.isAgents(dc) {
		return nil
	}
	return []string{"That is this agent's default. Those in " + dc + " go by their own configuration."}
}

// checkIntention is about the service that is reached, since its proxy decides.
func (w *walk) checkIntention(ctx context.Context, a targetState, r Request) Step {
	t := a.target
	step := w.checkConnection(ctx, t.Datacenter, t.Service)
	if step.Cause != DependsOnRequest {
		return step
	}
	if w.protocolOf(ctx, a) == "tcp" || len(a.serving) > 0 && a.serving[0].Service.Kind == "" {
		return intentionStage.step(Broken, IntentionNeedsHTTP, "The intention for %s => %s has HTTP permissions, but %s sees only connections, so it denies them all.",
			w.source, t.Service, nameOf(a.serving[0])).
			advise("Remove the protocol from that proxy's own config, or give the intention an Action in place of its Permissions.")
	}
	matches, _, err := get(ctx, w.scan, t.Datacenter, store.MatchIntentions{Services: store.ListNames(t.Service)})
	if err != nil {
		return intentionStage.unread("the permissions of the intention for "+w.source+" => "+t.Service, err)
	}
	all := matches[t.Service]
	at := slices.IndexFunc(all, func(i store.Intention) bool { return i.SourceName == w.source || i.SourceName == store.AnyService })
	if at < 0 || all[at].Action != "" {
		return step // it has changed between the two reads
	}
	var permissions []store.IntentionPermission
	if err := json.Unmarshal(all[at].Permissions, &permissions); err != nil {
		return intentionStage.unread("the permissions of the intention for "+w.source+" => "+t.Service, err)
	}
	return w.checkRequest(&all[at], permissions, r)
}

// checkRequest decides as Envoy does: by the first permission that matches, or else by the default.
func (w *walk) checkRequest(i *store.Intention, permissions []store.IntentionPermission, r Request) Step {
	details := make([]string, len(permissions))
	for n := range permissions {
		details[n] = fmt.Sprintf("%d. %s", n+1, describePermission(&permissions[n]))
	}
	var mayAllow, mayDeny, sure bool
	var deciders []string
	consider := func(allows bool, decider string) {
		mayAllow, mayDeny, deciders = mayAllow || allows, mayDeny || !allows, append(deciders, decider)
	}
	for n := 0; n < len(permissions) && !sure; n++ {
		if m := r.meets(&permissions[n]); m != no {
			consider(permissions[n].Action == string(store.Allow), fmt.Sprintf("permission %d", n+1))
			sure = m == yes
		}
	}
	if !sure {
		consider(w.Default.Authorized, "the default")
	}
	pair, by := i.SourceName+" => "+i.DestinationName, strings.Join(deciders, " or ")
	request := strings.TrimSpace(r.Method + " " + r.Path)
	if request == "" {
		request = "every request"
	}
	switch {
	case !mayDeny:
		return intentionStage.ok("The intention %s allows %s, by %s.", pair, request, by).with(details...)
	case !mayAllow:
		return intentionStage.step(Broken, RequestDenied, "The intention %s denies %s, by %s.", pair, request, by).with(details...).
			advise("Change its Permissions in the service-intentions entry. The first that matches decides.")
	}
	return intentionStage.step(Unknown, DependsOnRequest, "The intention %s allows some requests and denies others.", pair).with(details...).advise(requestAdvice)
}

func describePermission(p *store.IntentionPermission) string {
	if p.HTTP == nil {
		return p.Action
	}
	words := describeMatch(p.HTTP.PathMatch, p.HTTP.Methods)
	for _, h := range p.HTTP.Header {
		words = append(words, "header "+h.Name)
	}
	return p.Action + " " + strings.Join(words, ", ")
}
