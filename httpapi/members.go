package httpapi

import (
	"net/http"

	"github.com/muster/muster/agent"
)

func (s *api) members(w http.ResponseWriter, r *request) error {
	f, err := r.filter()
	if err != nil {
		return err
	}
	if segment := r.param("segment"); segment != "" && segment != "_all" {
		return invalid("Invalid segment %q: Muster has no network segments", segment)
	}
	wan, err := r.boolParam("wan")
	if err != nil {
		return err
	}
	list := s.agent.Members
	if wan {
		list = s.agent.WANMembers
	}
	members, err := list(r.Context(), r.token)
	if err != nil {
		return err
	}
	kept, err := matching(f, members)
	if err != nil {
		return err
	}
	return writeJSON(w, r, kept)
}

func (s *api) leave(_ http.ResponseWriter, r *request) error {
	return s.agent.LeaveFor(r.Context(), r.token)
}

func (s *api) join(_ http.ResponseWriter, r *request) error {
	wan, err := r.boolParam("wan")
	if err != nil {
		return err
	}
	if wan {
		return s.agent.JoinWAN(r.Context(), r.token, r.rest)
	}
	return s.agent.Join(r.Context(), r.token, r.rest)
}

func (s *api) forceLeave(_ http.ResponseWriter, r *request) error {
	wan, err := r.boolParam("wan")
	if err != nil {
		return err
	}
	if wan {
		return s.agent.ForceLeaveWAN(r.Context(), r.token, r.rest, r.has("prune"))
	}
	return s.agent.ForceLeave(r.Context(), r.token, r.rest, r.has("prune"))
}

func (s *api) leader(w http.ResponseWriter, r *request) error {
	if _, err := s.readOptions(r); err != nil {
		return err
	}
	leader, err := s.agent.Leader(r.Context())
	if err != nil {
		return err
	}
	return writeJSON(w, r, leader)
}

func (s *api) peers(w http.ResponseWriter, r *request) error {
	if _, err := s.readOptions(r); err != nil {
		return err
	}
	peers, err := s.agent.Peers(r.Context())
	if err != nil {
		return err
	}
	return writeJSON(w, r, peers)
}

// maxRelayFactor is Consul's limit.
const maxRelayFactor = 5

func (r *request) relayFactor() (uint8, error) {
	factor, err := r.uintParam("relay-factor")
	if err != nil {
		return 0, err
	}
	if factor > maxRelayFactor {
		return 0, invalid("Invalid relay-factor: it must be between 0 and %d", maxRelayFactor)
	}
	return uint8(factor), nil
}

func (s *api) listGossipKeys(w http.ResponseWriter, r *request) error {
	relay, err := r.relayFactor()
	if err != nil {
		return err
	}
	localOnly, err := r.boolParam("local-only")
	if err != nil {
		return err
	}
	var rings []agent.PoolKeyring
	if localOnly {
		rings = []agent.PoolKeyring{{Datacenter: s.agent.Config().Datacenter}}
		rings[0].Keyring, err = s.agent.Keys(r.Context(), r.token, relay)
	} else {
		rings, err = s.agent.Keyrings(r.Context(), r.token, relay)
	}
	if err != nil {
		return err
	}
	type poolJSON struct {
		WAN                 bool
		Datacenter, Segment string
		agent.Keyring
	}
	pools := make([]poolJSON, len(rings))
	for i, ring := range rings {
		pools[i] = poolJSON{WAN: ring.WAN, Datacenter: ring.Datacenter, Keyring: ring.Keyring}
	}
	return writeJSON(w, r, pools)
}

func changeKeys(change agent.KeyChange) handler {
	return func(s *api, _ http.ResponseWriter, r *request) error {
		relay, err := r.relayFactor()
		if err != nil {
			return err
		}
		if localOnly, err := r.boolParam("local-only"); err != nil {
			return err
		} else if localOnly { // or the change would reach the datacenters that the caller meant to spare
			return invalid("Invalid use of local-only: local-only can only be set for list requests")
		}
		var body struct{ Key string }
		if err := r.decode(&body); err != nil {
			return err
		}
		return s.agent.ChangeKeys(r.Context(), r.token, change, body.Key, relay)
	}
}
