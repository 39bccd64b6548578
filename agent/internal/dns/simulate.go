package dns

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"github.com/muster/muster/store"
)

// The errors of [Server.SubjectOf].
var (
	ErrNotAName    = errors.New("DNS cannot carry it")
	ErrNoSuchForm  = errors.New("it has none of the forms that the agent answers")
	ErrNotAService = errors.New("it is not the name of a service's instances")
)

// A Subject is a name that asks for instances, as the server reads it.
type Subject struct {
	// Name is the whole of it, with the final dot.
	Name                     string
	Service, Tag, Datacenter string
	// Mesh and Ingress ask for the service's proxies or its ingress gateways, in place of its own instances.
	Mesh, Ingress bool

	lookup lookup
}

// SubjectOf reads a name in one of the agent's domains. Any other text is taken as the name of a
// service, which is looked for in the given datacenter, or with "" in the agent's own.
func (s *Server) SubjectOf(text, datacenter string) (Subject, error) {
	z, name := s.zone.Load(), dns.Fqdn(strings.ToLower(text))
	rest, _, ours := z.match(name)
	whole := ours && rest != "" // the servers' own service has the name of the usual domain
	if !whole {
		name = strings.ToLower(text+".service."+strings.TrimPrefix(datacenter+".", ".")) + z.Domain
	}
	subject := Subject{Name: name, Service: text, Datacenter: datacenter}
	if _, ok := dns.IsDomainName(name); !ok || len(name) >= 255 {
		return subject, ErrNotAName
	}
	rest, _, _ = z.match(name)
	l, ok := parseName(rest)
	switch {
	case !whole && (!ok || l.name != strings.ToLower(text)):
		return subject, ErrNotAName
	case !ok:
		return subject, ErrNoSuchForm
	case l.kind != serviceKind && l.kind != connectKind && l.kind != ingressKind:
		return subject, ErrNotAService
	}
	return Subject{
		Name: name, Service: l.name, Tag: l.tag, Datacenter: l.datacenter, Mesh: l.kind == connectKind, Ingress: l.kind == ingressKind, lookup: l,
	}, nil
}

// Candidates returns the instances that the server would choose from just now, healthy or not.
func (s *Server) Candidates(ctx context.Context, subject Subject) ([]store.Instance, error) {
	r := resolver{backend: s.backend, mode: MayWait}
	return r.instances(ctx, subject.lookup)
}

// Serves reports whether an instance is healthy enough to be in an answer.
func (s *Server) Serves(in *store.Instance) bool { return s.zone.Load().isHealthy(in) }

// HostNameOf returns the name that stands for an instance's address in an answer, or "" if it has an IP address.
func (s *Server) HostNameOf(subject Subject, in *store.Instance) string {
	if r := (resolver{zone: s.zone.Load(), translateWAN: s.translateWAN}); r.translates(subject.Datacenter) {
		in = instanceOverWAN(in)
	}
	h, _ := instanceHost(in, subject.Name)
	return h.name
}

// A Simulation is how the server would answer one question.
type Simulation struct {
	// Code is such as NOERROR or NXDOMAIN.
	Code string
	// Records has the answer over TCP, each as its type and its data.
	Records []string
	// OverUDP counts those that a client without EDNS gets, and Flagged reports whether it is told of others.
	OverUDP int
	Flagged bool
	// Capped reports that a_record_limit has left addresses out.
	Capped bool
}

// Simulate answers a question of a type such as "SRV" as if the catalog had only these instances. It asks
// no recursor and follows no alias, so the answer tells of nothing else.
func (s *Server) Simulate(ctx context.Context, subject Subject, recordType string, instances []store.Instance) (Simulation, error) {
	simulated := &Server{backend: fixedBackend{subject.lookup, instances}, translateWAN: s.translateWAN, log: hclog.NewNullLogger()}
	z := *s.zone.Load()
	z.Recursors = nil
	request, err := new(dns.Msg).SetQuestion(subject.Name, dns.StringToType[recordType]).Pack()
	if err != nil {
		return Simulation{}, err
	}
	ask := func(z zone, via transport) (reply dns.Msg, err error) {
		simulated.zone.Store(&z)
		wire, _ := simulated.respond(ctx, query{wire: request, via: via}, MayWait, nil)
		err = reply.Unpack(wire)
		return reply, err
	}
	whole, wholeErr := ask(z, tcp)
	short, shortErr := ask(z, udp)
	z.ARecordLimit = 0
	uncapped, uncappedErr := ask(z, tcp)
	r := Simulation{
		Code: dns.RcodeToString[whole.Rcode], OverUDP: len(short.Answer), Flagged: short.Truncated,
		Capped: recordType != "SRV" && len(uncapped.Answer) > len(whole.Answer),
	}
	for _, rr := range whole.Answer {
		r.Records = append(r.Records, dns.TypeToString[rr.Header().Rrtype]+" "+strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	return r, errors.Join(wholeErr, shortErr, uncappedErr)
}

// A fixedBackend is a catalog with the instances of one look-up, and nothing else.
type fixedBackend struct {
	lookup    lookup
	instances []store.Instance
}

func (b fixedBackend) of(k kind, datacenter, service string) []store.Instance {
	if k != b.lookup.kind || datacenter != b.lookup.datacenter || service != b.lookup.name {
		return nil
	}
	return b.instances
}

func (b fixedBackend) Instances(_ context.Context, _ Mode, datacenter, service string, mesh bool) ([]store.Instance, error) {
	if mesh {
		return b.of(connectKind, datacenter, service), nil
	}
	return b.of(serviceKind, datacenter, service), nil
}

func (b fixedBackend) Ingress(_ context.Context, _ Mode, datacenter, service string) ([]store.Instance, error) {
	return b.of(ingressKind, datacenter, service), nil
}

func (fixedBackend) VirtualIP(context.Context, Mode, string, string) (string, error) { return "", nil }

func (fixedBackend) Node(context.Context, Mode, string, string) (*store.Node, error) { return nil, nil }

func (fixedBackend) Owners(context.Context, Mode, netip.Addr) (nodes, services []string, err error) {
	return nil, nil, nil
}

func (fixedBackend) Execute(context.Context, Mode, string, string, netip.Addr) (*QueryResult, error) {
	return nil, nil
}
