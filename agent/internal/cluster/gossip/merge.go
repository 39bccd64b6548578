package gossip

import (
	"fmt"

	"github.com/hashicorp/serf/serf"
)

// The mergeDelegate keeps out agents that do not belong in this pool.
//
// It lets in a member that has this agent's node ID. Serf does not tell it whether that member is
// alive, so it may be this agent under a former name. Nor would a refusal keep a clone out: the
// other end of a join has merged by then. It notes the member for [Pool.IDConflicts] instead.
type mergeDelegate struct{ pool *Pool }

func (d mergeDelegate) NotifyMerge(members []*serf.Member) error {
	p := d.pool
	for _, news := range members {
		m := new(memberOf(*news))
		if err := p.admit(m); err != nil {
			return err
		}
		if m.ID == p.opts.Profile.ID && m.Status != Left {
			p.noteSameID(m)
		}
		p.unlabelled.hear(m)
	}
	return nil
}

func (p *Pool) admit(m *Member) error {
	switch theirs := m.Tags["muster"]; {
	case theirs != protocol && theirs != wanProtocol:
		return fmt.Errorf("member %q is not a Muster agent of a compatible version", m.Name)
	case p.opts.WAN && theirs != wanProtocol:
		return fmt.Errorf("member %q at %s is in the LAN pool of datacenter %q: the WAN pool is joined at a server's serf_wan port",
			m.Name, m.gossipAddress(), m.Datacenter)
	case !p.opts.WAN && theirs != protocol:
		return fmt.Errorf("member %q at %s is in the WAN pool: a datacenter is joined at an agent's serf_lan port, "+
			"and the WAN pool with retry_join_wan or `muster join -wan`", m.Name, m.gossipAddress())
	case p.opts.WAN && !m.IsServer():
		return fmt.Errorf("member %q is not a server, and only servers are in the WAN pool", m.Name)
	case !p.opts.WAN && m.Datacenter != p.opts.Profile.Datacenter:
		return fmt.Errorf("member %q is part of the wrong datacenter %q", m.Name, m.Datacenter)
	}
	return nil
}
