package dns

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const headerSize = 12

type transport string

const (
	udp transport = "udp"
	tcp transport = "tcp"
)

// A query is a message from a client.
type query struct {
	wire     []byte
	client   netip.Addr
	via      transport
	received time.Time
}

// respond returns the reply to a query, in buf if it has room, or nil if the query deserves none.
// In the mode NoWait it may report instead that it must wait.
func (s *Server) respond(ctx context.Context, q query, mode Mode, buf []byte) (wire []byte, mustWait bool) {
	var request, reply dns.Msg
	malformed := request.Unpack(q.wire) != nil // its header may be good enough to answer with
	if len(q.wire) < headerSize || request.Response {
		return nil, false
	}
	z := s.zone.Load()
	reply.MsgHdr = replyHeader(&request, z)
	switch {
	case request.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case malformed || len(request.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	default:
		reply.Question = request.Question
		if errors.Is(s.answer(ctx, z, q, mode, &request, &reply), ErrMustWait) {
			return nil, true
		}
	}
	wire, err := pack(z, &reply, sizeLimit(&request, q.via), buf)
	if err != nil {
		s.log.Error("cannot encode an answer", "question", reply.Question, "error", err)
		return failure(q), false
	}
	return wire, false
}

// failure returns a SERVFAIL reply, for a query that there is no room for, or whose answer cannot be encoded.
func failure(q query) []byte {
	var request, reply dns.Msg
	if request.Unpack(q.wire) != nil {
		return nil
	}
	wire, _ := reply.SetRcode(&request, dns.RcodeServerFailure).Pack() // what was unpacked can be packed
	return wire
}

func replyHeader(request *dns.Msg, z *zone) dns.MsgHdr {
	return dns.MsgHdr{
		Id:                 request.Id,
		Response:           true,
		Opcode:             request.Opcode,
		RecursionDesired:   request.RecursionDesired,
		CheckingDisabled:   request.CheckingDisabled,
		RecursionAvailable: len(z.Recursors) > 0,
	}
}

// answer fills in the reply to a well-formed request. Its only error is ErrMustWait.
func (s *Server) answer(ctx context.Context, z *zone, q query, mode Mode, request, reply *dns.Msg) error {
	question, edns := request.Question[0], request.IsEdns0()
	r := resolver{
		zone: z, backend: s.backend, recursors: &s.recursors, translateWAN: s.translateWAN,
		mode: mode, client: clientAddr(q.client, edns), limit: answerLimit(z, request, q.via),
	}
	name := strings.ToLower(question.Name)
	rest, domain, ours := z.match(name)
	switch {
	case edns != nil && edns.Version() != 0:
		reply.Rcode = dns.RcodeBadVers
	case question.Qtype == dns.TypeAXFR || question.Qtype == dns.TypeIXFR:
		reply.Rcode = dns.RcodeNotImplemented
	case ours:
		found, err := r.resolve(ctx, question, rest, domain)
		if r.mustWait(err) {
			return err
		}
		s.fillReply(&r, reply, found, domain, err)
		s.observe(Forward, q)
	case strings.HasSuffix(name, ".arpa."):
		found, err := r.reverse(ctx, question, name)
		if r.mustWait(err) {
			return err
		}
		if errors.Is(err, errNoSuchName) && len(z.Recursors) > 0 {
			return s.forward(ctx, &r, q, request, reply)
		}
		s.fillReply(&r, reply, found, z.Domain, err)
		s.observe(Reverse, q)
	case len(z.Recursors) > 0:
		return s.forward(ctx, &r, q, request, reply)
	default:
		reply.Rcode = dns.RcodeRefused
	}
	if edns != nil {
		reply.Extra = append(reply.Extra, replyOptions(edns, r.perClient))
	}
	return nil
}

func (r *resolver) mustWait(err error) bool { return r.mode == NoWait && errors.Is(err, ErrMustWait) }

// fillReply puts the outcome of a look-up in the reply: what it found, or its error.
func (s *Server) fillReply(r *resolver, reply *dns.Msg, found sections, domain string, err error) {
	switch {
	case err == nil:
		reply.Answer, reply.Ns, reply.Extra = found.answer, found.authority, found.extra
	case errors.Is(err, errNoSuchName):
		reply.Rcode = dns.RcodeNameError
	default:
		s.log.Warn("look-up failed", "name", reply.Question[0].Name, "error", err)
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Authoritative = true
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{r.soa(domain)} // tells caches how long to remember that
	}
	if limit := leadingAliases(reply.Answer) + r.limit; len(reply.Answer) > limit {
		keepAnswers(reply, limit)
		reply.Truncated = r.EnableTruncate
	}
}

// forward replaces the reply with a recursor's. Its only error is ErrMustWait.
func (s *Server) forward(ctx context.Context, r *resolver, q query, request, reply *dns.Msg) error {
	if r.mode == NoWait {
		return ErrMustWait
	}
	if theirs := s.recursors.ask(ctx, r.zone, request, q.via); theirs != nil {
		theirs.Truncate(sizeLimit(request, q.via))
		*reply = *theirs
		return nil
	}
	reply.Rcode = dns.RcodeServerFailure
	if edns := request.IsEdns0(); edns != nil {
		reply.Extra = []dns.RR{replyOptions(edns, false)}
	}
	return nil
}

func (s *Server) observe(d Direction, q query) {
	if s.observer != nil {
		s.observer(d, q.received)
	}
}

func clientSubnet(edns *dns.OPT) *dns.EDNS0_SUBNET {
	if edns != nil {
		for _, option := range edns.Option {
			if subnet, ok := option.(*dns.EDNS0_SUBNET); ok {
				return subnet
			}
		}
	}
	return nil
}

// clientAddr returns who is asking, which a forwarding resolver may say with EDNS.
func clientAddr(sender netip.Addr, edns *dns.OPT) netip.Addr {
	if subnet := clientSubnet(edns); subnet != nil {
		if addr, ok := netip.AddrFromSlice(subnet.Address); ok {
			return addr.Unmap()
		}
	}
	return sender.Unmap()
}

// replyOptions echoes a client's subnet. Its scope tells caches whether others may get this answer.
func replyOptions(edns *dns.OPT, perClient bool) *dns.OPT {
	options := &dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT}}
	options.SetUDPSize(edns.UDPSize())
	if subnet := clientSubnet(edns); subnet != nil {
		echo := *subnet
		echo.SourceScope = 0
		if perClient {
			echo.SourceScope = subnet.SourceNetmask
		}
		options.Option = []dns.EDNS0{&echo}
	}
	return options
}
