package dns

import (
	"slices"
	"sort"

	"github.com/miekg/dns"
)

const (
	safeUDPSize = 1232  // crosses any IPv6 path in one piece
	maxUDPSize  = 65507 // what an IPv4 datagram holds
	// minRecordSize is that of a compressed A record.
	minRecordSize = 16
)

// sizeLimit returns the size of the largest reply that the client takes.
func sizeLimit(request *dns.Msg, via transport) int {
	if via == tcp {
		return dns.MaxMsgSize
	}
	if edns := request.IsEdns0(); edns != nil {
		return min(max(int(edns.UDPSize()), dns.MinMsgSize), maxUDPSize)
	}
	return dns.MinMsgSize
}

func answerLimit(z *zone, request *dns.Msg, via transport) int {
	size := sizeLimit(request, via)
	if size == dns.MinMsgSize && z.UDPAnswerLimit > 0 {
		return z.UDPAnswerLimit
	}
	return size / minRecordSize
}

// pack encodes a reply in at most size bytes, dropping records if it must.
func pack(z *zone, reply *dns.Msg, size int, buf []byte) ([]byte, error) {
	reply.Compress = !z.DisableCompression
	wire, err := reply.PackBuffer(buf)
	if err != nil {
		return nil, err
	}
	if len(wire) <= size {
		return wire, nil
	}
	answers := len(reply.Answer)
	shrink(reply, size)
	if len(reply.Answer) < answers && z.EnableTruncate {
		reply.Truncated = true
	}
	return reply.PackBuffer(buf)
}

// shrink keeps as many answers as fit with the addresses of their targets. Metadata goes first,
// and one answer stays, with the aliases that lead to it, unless even that is too large.
func shrink(reply *dns.Msg, size int) {
	reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeTXT })
	fitting := sort.Search(len(reply.Answer), func(n int) bool {
		trial := *reply
		keepAnswers(&trial, n+1)
		return trial.Len() > size
	})
	keepAnswers(reply, min(max(fitting, leadingAliases(reply.Answer)+1), len(reply.Answer)))
	if reply.Len() <= size {
		return
	}
	reply.Ns = nil
	reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeOPT })
	reply.Compress = true
	if reply.Len() > size {
		reply.Answer, reply.Truncated = nil, true // only TCP can carry it
	}
}

// keepAnswers drops all but the first n answers, and what was added only for the others.
// It leaves the slices that it replaces as they were.
func keepAnswers(reply *dns.Msg, n int) {
	kept, dropped := reply.Answer[:n], reply.Answer[n:]
	reply.Answer = kept
	if len(reply.Extra) == 0 {
		return
	}
	unneeded := make(map[string]bool)
	for _, rr := range dropped {
		if srv, ok := rr.(*dns.SRV); ok {
			unneeded[srv.Target] = true
		}
	}
	for _, rr := range kept {
		if srv, ok := rr.(*dns.SRV); ok {
			delete(unneeded, srv.Target)
		}
	}
	reply.Extra = slices.DeleteFunc(slices.Clone(reply.Extra), func(rr dns.RR) bool { return unneeded[rr.Header().Name] })
}

// leadingAliases counts the records that only lead to the answers. Stub resolvers do not follow
// a chain that is cut short.
func leadingAliases(answer []dns.RR) int {
	for i, rr := range answer {
		if t := rr.Header().Rrtype; t != dns.TypeCNAME && t != dns.TypeDNAME {
			return i
		}
	}
	return len(answer)
}
