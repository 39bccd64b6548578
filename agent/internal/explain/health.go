package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/store"
)

// An exclusion is why one instance gets no traffic.
type exclusion struct {
	in     *store.Instance
	cause  Cause
	detail string
}

// exclusionTexts has what to say of each, those first that bring others with them.
var exclusionTexts = []struct {
	cause        Cause
	text, advice string
}{
	{NodeDown, "a node is down", "Start the node's agent, or see why gossip cannot reach it: muster members."},
	{NodeMaintenance, "a node is in maintenance", "On that node, run: muster maint -disable"},
	{NodeCheckCritical, "a check of a node is critical", "Mend what the check reports. It counts against every service on its node."},
	{ServiceMaintenance, "an instance is in maintenance", "On its node, run muster maint -disable -service with the instance's ID."},
	{CheckCritical, "a check is critical", "Mend what the check reports. muster history says when it began."},
	{EnvoyRefused, "an Envoy has refused its configuration", refusedAdvice},
	{EnvoyIncomplete, "an Envoy cannot be configured", incompleteAdvice},
	{EnvoyDisconnected, "an Envoy is not connected", disconnectedAdvice},
	{SidecarCritical, "a sidecar's check is critical", "See that the proxy runs. The agent on its node knows more: ask that one."},
	{GatewayCritical, "a gateway's check is critical", "See that the gateway runs. The agent on its node knows more: ask that one."},
	{OnlyPassing, "a check warns, and only passing instances are used", "Mend what the check reports, or turn off the subset's OnlyPassing, or for DNS dns_config.only_passing."},
	{ZeroWeight, "an instance has the weight 0", "Register it with a weight above 0 for its present status."},
}

func rank(cause Cause) int {
	for i := range exclusionTexts {
		if exclusionTexts[i].cause == cause {
			return i
		}
	}
	return len(exclusionTexts)
}

func causeOf(c *store.Check, kind store.ServiceKind) Cause {
	switch {
	case c.ID == store.SerfCheckID:
		return NodeDown
	case c.ID == store.NodeMaintenanceID:
		return NodeMaintenance
	case c.ServiceID == "":
		return NodeCheckCritical
	case strings.HasPrefix(c.ID, store.ServiceMaintenancePrefix):
		return ServiceMaintenance
	case kind == "":
		return CheckCritical
	case kind == store.ConnectProxy:
		return SidecarCritical
	}
	return GatewayCritical
}

// exclusionOf is for an instance that is known to get no traffic. behind is the instance of a sidecar, or nil.
func (s *scan) exclusionOf(dc string, in, behind *store.Instance, onlyPassing bool) exclusion {
	worst := exclusion{in, ZeroWeight, fmt.Sprintf("its weight while %s is 0", in.Status())}
	consider := func(a exclusion) {
		if rank(a.cause) < rank(worst.cause) {
			worst = a
		}
	}
	candidates := []*store.Instance{in}
	// A sidecar fails with its instance only by a check that mirrors it, whose output says less than the original's.
	if behind != nil && slices.ContainsFunc(in.Checks, func(c store.Check) bool { return c.Type == store.CheckAlias && c.Status != store.Passing }) {
		candidates = []*store.Instance{behind, in}
	}
	for _, candidate := range candidates {
		for i := range candidate.Checks {
			if c := &candidate.Checks[i]; c.Status == store.Critical {
				consider(exclusion{candidate, causeOf(c, candidate.Service.Kind), describeCheck(c)})
			} else if c.Status == store.Warning && onlyPassing {
				consider(exclusion{candidate, OnlyPassing, describeCheck(c)})
			}
		}
	}
	if worst.cause == SidecarCritical || worst.cause == GatewayCritical {
		if p := s.observe(dc, in); envoyCauses[p.State] != "" {
			consider(exclusion{in, envoyCauses[p.State], p.Detail})
		}
	}
	return worst
}

func describeCheck(c *store.Check) string {
	said := cmp.Or(strings.TrimSpace(c.Output), c.Notes, "it has no output")
	return fmt.Sprintf("check %q is %s: %s", c.ID, c.Status, said)
}

// checkHealth sums up a set of instances, of which the excluded get no traffic.
func checkHealth(what, noun string, total int, excluded []exclusion) Step {
	if len(excluded) == 0 {
		return healthStage.ok("%s: %d of %s can take traffic.", what, total, count(total, noun))
	}
	slices.SortStableFunc(excluded, func(a, b exclusion) int { return cmp.Compare(rank(a.cause), rank(b.cause)) })
	details := make([]string, len(excluded))
	for i, a := range excluded {
		details[i] = nameOf(a.in) + ": " + a.detail
	}
	status, first := Warning, exclusionTexts[rank(excluded[0].cause)]
	if len(excluded) == total {
		status = Broken
	}
	return healthStage.step(status, first.cause, "%s: %d of %s can take traffic, as %s.", what, total-len(excluded), count(total, noun), first.text).
		with(details...).advise("%s", first.advice)
}

// absent is the step for a service of which the caller sees no instance.
func (s *scan) absent(ctx context.Context, dc, service string, seen listing) Step {
	if seen.partial {
		return registrationStage.hidden("whether " + service + " has instances")
	}
	if s.isAgents(dc) {
		own, err := store.Get(ctx, s.Local, s.Permit, store.LocalServices{})
		if err != nil {
			return registrationStage.unread("this agent's services", err)
		}
		if slices.ContainsFunc(own, func(l store.Service) bool { return strings.EqualFold(l.Name, service) }) {
			return registrationStage.step(Broken, NotSynced, "%s is registered with this agent, but is not in the catalog.", service).
				advise("muster doctor says why it is not synced. Usually its token lacks service:write, or the agent's node:write.")
		}
	}
	return registrationStage.step(Broken, NotRegistered, "%s is not registered in %s.", service, cmp.Or(dc, s.home)).
		advise("Check the name against muster catalog services. If it was there before, run: muster history -service %s", shellWord(service))
}
