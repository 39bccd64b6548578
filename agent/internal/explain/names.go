package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/agent/internal/dns"
	"github.com/muster/muster/store"
)

// DNS is the agent's DNS server, with the token that it reads by.
type DNS struct {
	Server *dns.Server
	Rights func(context.Context) (store.Permit, error)
}

// A lookUp explains one name. It speaks only of the instances that the caller may see, whatever DNS may.
type lookUp struct {
	*scan
	DNS
	dns.Subject
	steps []Step
	// answer sums up the records, once there are any.
	answer string
}

var usualLabel = regexp.MustCompile(`^[a-zA-Z0-9-]+$`)

func (l *lookUp) add(steps ...Step) { l.steps = append(l.steps, steps...) }

// Name explains the answers for a service, or for a whole name such as v1.web.service.consul.
func Name(ctx context.Context, env *Env, server DNS, name string) (Report, error) {
	if err := checkName("name", name); err != nil {
		return Report{}, err
	}
	s, err := newScan(ctx, env)
	if err != nil {
		return Report{}, err
	}
	l, dc := &lookUp{scan: s, DNS: server}, ""
	if !s.isAgents(s.home) {
		dc = s.home
	}
	if len(server.Server.Addrs()) == 0 {
		l.add(dnsStage.step(Broken, DNSOff, "This agent does not serve DNS.").advise("Set ports.dns, or ask the agent that your resolver uses."))
	}
	l.Subject, err = server.Server.SubjectOf(name, dc)
	switch {
	case errors.Is(err, dns.ErrNotAService):
		return Report{}, store.Errorf(store.Invalid, "Invalid name: %q is not under service, connect or ingress, which are those that can be explained", name)
	case errors.Is(err, dns.ErrNoSuchForm):
		l.add(dnsStage.step(Broken, DNSBadName, "%s has none of the forms that the agent answers.", l.Name).
			advise("A service is [TAG.]NAME.service[.DATACENTER] before the domain."))
	case err != nil:
		l.add(dnsStage.step(Broken, DNSBadName, "DNS cannot carry %q as the name of a service.", name).
			advise("A service's name must be one label: at most 63 bytes, and no dot, since what precedes that is read as a tag. To ask about a tag, give the whole name with its domain."))
	default:
		if err := l.explain(ctx); err != nil {
			return Report{}, err
		}
	}
	return conclude(s.Node, l.steps, l.answer), ctx.Err()
}

func (l *lookUp) explain(ctx context.Context) error {
	if err := l.Permit.Require(store.ServiceResource.Read(l.Service)); err != nil {
		return err
	}
	// A whole name says by itself where to look, whichever datacenter the request is addressed to.
	here, err := l.Datacenters.In("")
	if err != nil {
		return err
	}
	l.home = here.Name
	seen, err := l.list(ctx)
	if err != nil && l.isHome(l.Datacenter) {
		return err
	}
	if err != nil {
		l.add(l.unreached(l.Datacenter, l.Service, err))
		return nil
	}
	if !usualLabel.MatchString(l.Service) {
		l.add(dnsStage.step(Warning, DNSUnusualName, "The agent answers for %q, but some resolvers refuse such a name.", l.Service).
			advise("Keep to letters, digits and hyphens."))
	}
	if len(seen.all) == 0 {
		l.add(l.nothingListed(ctx, seen))
		return nil
	}
	l.add(registrationStage.ok("%s stands for %s.", l.Name, count(len(seen.all), "instance")))
	first := len(l.steps)
	if served := l.healthy(l.tagged(l.seenByDNS(ctx, seen.all))); len(served) > 0 {
		if err := l.simulate(ctx, served); err != nil {
			return err
		}
	}
	if seen.partial {
		// DNS may well answer with the others.
		for i := first; i < len(l.steps); i++ {
			if step := &l.steps[i]; step.Status == Broken && step.Cause != DNSFails {
				step.Status = Warning
			}
		}
		l.add(registrationStage.hidden("any other instances of " + l.Service + ", which DNS may answer with"))
	}
	return nil
}

func (l *lookUp) list(ctx context.Context) (listing, error) {
	switch {
	case l.Ingress:
		all, partial, err := get(ctx, l.scan, l.Datacenter, store.IngressInstances{Service: l.Service})
		return listing{all, partial}, err
	case l.Mesh:
		return l.meshInstances(ctx, l.Datacenter, l.Service)
	}
	return l.instances(ctx, l.Datacenter, l.Service)
}

func (l *lookUp) nothingListed(ctx context.Context, seen listing) Step {
	var step Step
	switch {
	case seen.partial || !l.Ingress && !l.Mesh:
		step = l.absent(ctx, l.Datacenter, l.Service, seen)
	case l.Ingress:
		step = upstreamStage.step(Broken, NotOnIngress, "No registered ingress gateway leads to %s.", l.Service).
			advise("Add it to an ingress-gateway entry, as muster connect expose does, and start that gateway.")
	default:
		step = noSidecar(l.Service)
	}
	if step.Status == Broken {
		step.Text += " DNS answers NXDOMAIN."
	}
	return step
}

// severity is Broken if nothing is left.
func severity(left int) Status {
	if left == 0 {
		return Broken
	}
	return Warning
}

// seenByDNS returns those of the instances that the server has too, as it has them.
func (l *lookUp) seenByDNS(ctx context.Context, all []store.Instance) (shared []store.Instance) {
	limited, cancel := context.WithTimeout(ctx, remoteReadTime)
	defer cancel()
	permit, err := l.Rights(limited)
	var candidates []store.Instance
	if err == nil {
		candidates, err = l.Server.Candidates(limited, l.Subject)
	}
	if err != nil {
		l.add(dnsStage.step(Broken, DNSFails, "DNS cannot read the catalog, and answers SERVFAIL: %v.", err).
			advise("If its token is gone, set another with muster acl set-agent-token dns."))
		return nil
	}
	type place struct{ node, id string }
	theirs := make(map[place]*store.Instance, len(candidates))
	for i := range candidates {
		theirs[place{candidates[i].Node.Name, candidates[i].Service.ID}] = &candidates[i]
	}
	var denied, missed []string
	for i := range all {
		in := &all[i]
		switch same := theirs[place{in.Node.Name, in.Service.ID}]; {
		case same != nil:
			shared = append(shared, *same)
		case !permit.Allows(store.ServiceResource.Read(l.Service)) || !permit.Allows(store.ServiceResource.Read(in.Service.Name)):
			denied = append(denied, nameOf(in)+": it lacks service:read")
		case !permit.Allows(store.NodeResource.Read(in.Node.Name)):
			denied = append(denied, nameOf(in)+": it lacks node:read")
		default:
			missed = append(missed, nameOf(in))
		}
	}
	if len(denied) > 0 {
		l.add(dnsStage.step(severity(len(shared)), DNSTokenDenied, "The token that DNS uses may not see %d of %s.", len(denied), count(len(all), "instance")).with(denied...).
			advise("Make a token with the templated policy builtin/dns, and set it with muster acl set-agent-token dns."))
	}
	if len(missed) > 0 {
		l.add(dnsStage.step(severity(len(shared)), DNSBehind, "DNS does not have %d of %s, though its token may see them here.", len(missed), count(len(all), "instance")).with(missed...).
			advise("Ask again: DNS may read from a server that lags, by dns_config.allow_stale. For another datacenter, its token must be a global one."))
	}
	return shared
}

func (l *lookUp) tagged(all []store.Instance) []store.Instance {
	if l.Tag == "" || len(all) == 0 {
		return all
	}
	kept := slices.DeleteFunc(slices.Clone(all), func(in store.Instance) bool { return !in.Service.HasTag(l.Tag) })
	if len(kept) > 0 {
		l.add(dnsStage.ok("The tag %s leaves %d of %s.", l.Tag, len(kept), count(len(all), "instance")))
		return kept
	}
	details := make([]string, len(all))
	for i := range all {
		details[i] = nameOf(&all[i]) + " has " + cmp.Or(strings.Join(all[i].Service.Tags, ", "), "no tags")
	}
	l.add(dnsStage.step(Broken, DNSNoSuchTag, "No instance of %s has the tag %s.", l.Service, l.Tag).with(details...).
		advise("Whatever precedes the service's name is read as a tag. Leave it out, or register an instance with it."))
	return nil
}

func (l *lookUp) healthy(all []store.Instance) (served []store.Instance) {
	if len(all) == 0 {
		return nil
	}
	var excluded []exclusion
	for i := range all {
		if in := &all[i]; l.Server.Serves(in) {
			served = append(served, *in)
		} else {
			excluded = append(excluded, l.exclusionOf(l.Datacenter, in, nil, true))
		}
	}
	step := checkHealth(l.Service, "instance", len(all), excluded)
	if len(served) == 0 {
		step.Advice += " While no instance is healthy, DNS answers NXDOMAIN."
	}
	l.add(step)
	return served
}

// simulate has the server answer for the instances that are left.
func (l *lookUp) simulate(ctx context.Context, served []store.Instance) error {
	answers := map[string]dns.Simulation{}
	types := []string{"A", "AAAA", "SRV"}
	for _, recordType := range types {
		r, err := l.Server.Simulate(ctx, l.Subject, recordType, served)
		if err != nil {
			return fmt.Errorf("answer %s for %q: %w", recordType, l.Name, err)
		}
		slices.Sort(r.Records)
		answers[recordType] = r
	}
	l.checkAddresses(served, answers["A"], answers["AAAA"])
	var counts []string
	for _, recordType := range types {
		r := answers[recordType]
		if len(r.Records) == 0 && recordType == "AAAA" {
			continue
		}
		counts = append(counts, count(len(r.Records), "record")+" for "+recordType)
		l.add(dnsStage.ok("A question for %s gets %s and %s.", recordType, r.Code, count(len(r.Records), "record")).with(r.Records...))
		if r.Capped {
			l.add(dnsStage.step(Warning, DNSRecordsCapped, "An answer for %s has %d of the addresses, chosen at random.", recordType, len(r.Records)).
				advise("For more, raise dns_config.a_record_limit."))
		}
		if r.OverUDP < len(r.Records) {
			l.add(truncation(recordType, r))
		}
	}
	l.answer = l.Name + " has " + strings.Join(counts, ", ") + "."
	return nil
}

func truncation(recordType string, r dns.Simulation) Step {
	told := "is not told of the others"
	if r.Flagged {
		told = "is told to ask again by TCP"
	}
	return dnsStage.step(Warning, DNSTruncated, "By UDP without EDNS, a client gets %d of the %d records for %s, and %s.", r.OverUDP, len(r.Records), recordType, told).
		advise("For all of them, use EDNS or TCP, or set dns_config.enable_truncate. dns_config.udp_answer_limit is the bound.")
}

func (l *lookUp) checkAddresses(served []store.Instance, v4, v6 dns.Simulation) {
	var named, weightless []string
	for i := range served {
		in := &served[i]
		if host := l.Server.HostNameOf(l.Subject, in); host != "" {
			named = append(named, nameOf(in)+" has the address "+host)
		}
		if in.Status() == store.Warning && in.Service.Weights.Warning == 0 || in.Status() == store.Passing && in.Service.Weights.Passing == 0 {
			weightless = append(weightless, fmt.Sprintf("%s is %s", nameOf(in), in.Status()))
		}
	}
	const useAddresses = "Register IP addresses, or ask for SRV, which lists every instance."
	switch aliased := len(v4.Records) > 0 && strings.HasPrefix(v4.Records[0], "CNAME"); {
	case len(named) > 0 && aliased:
		l.add(dnsStage.step(Warning, DNSHostname, "A question for A gets an alias of one host name, which is not followed here.").with(named...).
			advise("Outside its domain, the agent adds that name's addresses only if it has recursors. %s", useAddresses))
	case len(named) > 0:
		l.add(dnsStage.step(severity(len(v4.Records)+len(v6.Records)), DNSHostname, "Answers for A leave out %s with a host name.", count(len(named), "instance")).
			with(named...).advise("An answer cannot hold both an alias and addresses, nor an alias that is no valid name. %s", useAddresses))
	case len(v4.Records) == 0:
		l.add(dnsStage.step(severity(len(v6.Records)), DNSNoIPv4, "No healthy instance has an IPv4 address, so a question for A gets no record.").
			advise("Ask for AAAA, or give the instances a tagged address lan_ipv4."))
	}
	if len(weightless) > 0 {
		l.add(dnsStage.step(Warning, ZeroWeight, "SRV gives %s the weight 0, and A takes no account of weights.", count(len(weightless), "instance")).with(weightless...).
			advise("To leave out instances that warn, set dns_config.only_passing."))
	}
}
