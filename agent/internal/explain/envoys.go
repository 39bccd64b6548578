package explain

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/store"
)

const (
	refusedAdvice      = "Mend what Envoy names. If a port is taken, free it or register another; the listener is then tried again."
	incompleteAdvice   = "Mend what the agent names. If it is a right, give it to the token that the proxy was started with."
	disconnectedAdvice = "Start it with muster connect envoy. If it runs, its log says why it cannot reach the agent's gRPC port; until then it learns of no change."
)

var envoyCauses = map[ProxyState]Cause{ProxyRefused: EnvoyRefused, ProxyIncomplete: EnvoyIncomplete, ProxyDisconnected: EnvoyDisconnected}

// inboundTopics are how Envoy and the agent name what a sidecar needs in order to be called, and
// commonTopics what it needs for anything.
var (
	inboundTopics = []string{"public_listener", "local_app", "envoy_public_listener_json", "envoy_local_cluster_json"}
	commonTopics  = []string{"the certificate", "the roots", "the intentions", "the mesh entry"}
)

// A proxyGroup is the proxies at one end of a path.
type proxyGroup struct {
	service string
	proxies []*store.Instance
	// topics are the names in a sidecar's trouble that tie it to this path.
	topics []string
	// failsOver means that the chain has spare targets, so the lack of one's endpoints may cost nothing.
	failsOver bool
}

// topicMatcher returns a test for the words of a refusal or a problem.
func (p *proxyGroup) topicMatcher() func(words string) bool {
	var quoted []string
	for _, topic := range slices.Concat(p.topics, commonTopics) {
		quoted = append(quoted, regexp.QuoteMeta(strings.ToValidUTF8(topic, "")))
	}
	topic, err := regexp.Compile(`(?i)(^|[^\w-])(` + strings.Join(quoted, "|") + `)($|[^\w-])`)
	return func(words string) bool { return err != nil || topic.MatchString(words) }
}

// checkProxies looks at a group's Envoys, and at its certificate if one of them is connected to this agent.
func (w *walk) checkProxies(ctx context.Context, dc string, p proxyGroup) []Step {
	steps := w.checkEnvoys(w.nameTarget(&store.ChainTarget{Service: p.service, Datacenter: dc}), dc, p)
	for _, in := range p.proxies {
		if own := w.ownProxy(dc, in); own != nil && own.Connected {
			return append(steps, w.checkLeaf(ctx, p.service, own))
		}
	}
	return steps
}

// checkEnvoys returns a step for each state that some of the proxies are in.
func (w *walk) checkEnvoys(whose, dc string, p proxyGroup) (steps []Step) {
	type group struct {
		state ProxyState
		// aside means that the trouble is with another part of the sidecar's configuration.
		aside bool
	}
	lines, concerns := map[group][]string{}, p.topicMatcher()
	for _, in := range p.proxies {
		if in.Service.Kind == "" {
			continue
		}
		seen, own := w.observe(dc, in), w.ownProxy(dc, in)
		g := group{state: seen.State}
		if (g.state == ProxyRefused || g.state == ProxyIncomplete) && seen.Kind == store.ConnectProxy {
			g.aside = !concerns(seen.Detail) && (own == nil || own.Connected && hasAccepted(own) && !concerns(own.Problem))
		}
		line := nameOf(in) + ": " + seen.Detail
		if g.state == ProxyRefused && own != nil && own.Problem != "" {
			line += "; " + own.Problem
		}
		if g.state == ProxyUnknown && seen.Status == store.Critical {
			line += " (it is critical in the catalog)"
		}
		lines[g] = append(lines[g], line)
	}
	for _, g := range []group{
		{ProxyRefused, false}, {ProxyIncomplete, false}, {ProxyDisconnected, false}, {ProxyRefused, true}, {ProxyIncomplete, true},
		{ProxyUnknown, false}, {ProxyAccepted, false},
	} {
		if len(lines[g]) == 0 {
			continue
		}
		step := envoyStep(g.state, count(len(lines[g]), "Envoy")+" of "+whose)
		if g.aside {
			step.Status, step.Text = Warning, step.Text+" That part seems to be for another path."
		} else if g.state == ProxyIncomplete && p.failsOver && !slices.ContainsFunc(lines[g], func(line string) bool { return !strings.Contains(line, ": the endpoints of ") }) {
			step.Status, step.Text = Unknown, step.Text+" Another target of the failover may make up for that."
		}
		steps = append(steps, step.with(lines[g]...))
	}
	return steps
}

func envoyStep(state ProxyState, who string) Step {
	switch state {
	case ProxyRefused:
		return envoyStage.step(Broken, EnvoyRefused, "%s refused a part of the configuration.", who).advise(refusedAdvice)
	case ProxyIncomplete:
		return envoyStage.step(Broken, EnvoyIncomplete, "%s cannot be given all of the configuration.", who).advise(incompleteAdvice)
	case ProxyDisconnected:
		return envoyStage.step(Broken, EnvoyDisconnected, "Not connected to this agent: %s.", who).advise(disconnectedAdvice)
	case ProxyAccepted:
		return envoyStage.ok("%s accepted the configuration.", who)
	default:
		return envoyStage.step(Unknown, EnvoyUnobserved, "What %s accepted is not known from this agent.", who).
			advise("Each agent knows only its own Envoys: run the same command on their nodes, or with their -http-addr.")
	}
}
