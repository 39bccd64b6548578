package httpapi

import (
	"fmt"
	"net/http"
	"time"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/store"
)

func (s *api) raftConfiguration(w http.ResponseWriter, r *request) error {
	opts, err := s.readOptions(r)
	if err != nil {
		return err
	}
	configuration, err := s.agent.RaftConfiguration(r.Context(), r.token, opts)
	if err != nil {
		return err
	}
	return writeJSON(w, r, &configuration)
}

func (s *api) removePeer(_ http.ResponseWriter, r *request) error {
	id, address := r.param("id"), r.param("address")
	switch {
	case id == "" && address == "":
		return invalid("Must specify either ?id with the server's ID or ?address with IP:port of peer to remove")
	case id != "" && address != "":
		return invalid("Must specify only one of ?id or ?address")
	}
	return s.agent.RemovePeer(r.Context(), r.token, id, address)
}

func (s *api) transferLeader(w http.ResponseWriter, r *request) error {
	if err := s.agent.TransferLeader(r.Context(), r.token, r.param("id")); err != nil {
		return err
	}
	return writeJSON(w, r, struct{ Success bool }{true})
}

// autopilotJSON has the fields of Consul Enterprise too, as clients send them.
type autopilotJSON struct {
	store.Autopilot
	RedundancyZoneTag       string
	DisableUpgradeMigration bool
	UpgradeVersionTag       string
}

func (s *api) autopilot(w http.ResponseWriter, r *request) error {
	return serve(s, w, r, store.GetAutopilot{}, func(settings *store.Autopilot) (any, error) {
		if settings == nil {
			return nil, store.Errorf(store.Unavailable, "The autopilot configuration is not initialized yet")
		}
		return &autopilotJSON{Autopilot: *settings}, nil
	})
}

func (s *api) setAutopilot(w http.ResponseWriter, r *request) (err error) {
	body := autopilotJSON{Autopilot: store.Autopilot{
		CleanupDeadServers: true, MaxTrailingLogs: 250,
		LastContactThreshold: store.Duration(200 * time.Millisecond), ServerStabilizationTime: store.Duration(10 * time.Second),
	}}
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.RedundancyZoneTag != "" || body.UpgradeVersionTag != "" {
		return invalid("RedundancyZoneTag and UpgradeVersionTag must be empty: Muster has no redundancy zones or upgrade migrations")
	}
	if body.ModifyIndex, err = r.uintParam("cas"); err != nil {
		return err
	}
	return applyAndShow(s, w, r, store.SetAutopilot{Settings: body.Autopilot, CAS: r.has("cas")})
}

func (s *api) readHealth(r *request) (agent.Health, error) {
	if _, err := s.readOptions(r); err != nil {
		return agent.Health{}, err
	}
	return s.agent.ServerHealth(r.Context(), r.token)
}

// autopilotHealth lets a load balancer or a probe judge the cluster by the status alone.
func (s *api) autopilotHealth(w http.ResponseWriter, r *request) error {
	health, err := s.readHealth(r)
	if err != nil {
		return err
	} else if !health.Healthy {
		return writeJSONStatus(w, r, http.StatusTooManyRequests, &health)
	}
	return writeJSON(w, r, &health)
}

type serverStateJSON struct {
	ID, Name, Address, NodeStatus, Version string
	LastContact                            store.Duration
	LastTerm, LastIndex                    uint64
	Healthy                                bool
	StableSince                            time.Time
	ReadReplica                            bool
	Status                                 string
	Meta                                   map[string]string
	NodeType                               string
	Mismatch                               string `json:",omitzero"`
}

func (s *api) autopilotState(w http.ResponseWriter, r *request) error {
	health, err := s.readHealth(r)
	if err != nil {
		return err
	}
	state := struct {
		Healthy                                      bool
		FailureTolerance, OptimisticFailureTolerance int
		Servers                                      map[string]serverStateJSON
		Leader                                       string
		Voters                                       []string
	}{Healthy: health.Healthy, FailureTolerance: health.FailureTolerance, OptimisticFailureTolerance: health.FailureTolerance}
	state.Servers = make(map[string]serverStateJSON, len(health.Servers))
	for _, h := range health.Servers {
		state.Servers[h.ID] = serverStateJSON{
			ID: h.ID, Name: h.Name, Address: h.Address, NodeStatus: h.SerfStatus, Version: h.Version,
			LastContact: h.LastContact, LastTerm: h.LastTerm, LastIndex: h.LastIndex, Healthy: h.Healthy, StableSince: h.StableSince,
			Status: h.Role, NodeType: "voter", Mismatch: h.Mismatch,
		}
		if h.Leader {
			state.Leader = h.ID
		}
		if h.Voter {
			state.Voters = append(state.Voters, h.ID)
		}
	}
	return writeJSON(w, r, &state)
}

type usageJSON struct {
	Nodes, Services, ServiceInstances int
	ConnectServiceInstances           map[string]int
	BillableServiceInstances          int
}

func usageOf(reply agent.Reply) usageJSON {
	u := reply.Value.(store.Usage)
	return usageJSON{
		Nodes: u.Nodes, Services: u.Services, ServiceInstances: u.Instances, BillableServiceInstances: u.Plain,
		ConnectServiceInstances: map[string]int{
			string(store.ConnectProxy): u.Proxies, "connect-native": u.Native,
			string(store.IngressGatewayKind): u.IngressGateways, string(store.TerminatingGatewayKind): u.TerminatingGateways,
			string(store.MeshGatewayKind): u.MeshGateways, "api-gateway": 0,
		},
	}
}

func (s *api) usage(w http.ResponseWriter, r *request) error {
	global := r.has("global") && r.param("global") != "false"
	opts, err := s.readOptions(r)
	if err != nil {
		return err
	}
	reply, err := s.agent.Read(r.Context(), r.token, store.GetUsage{}, opts)
	if err != nil {
		return err
	}
	usage := map[string]usageJSON{s.agent.DatacenterOf(r.Context()): usageOf(reply)}
	if global {
		if err := s.addOthersUsage(r, usage, opts); err != nil {
			return err
		}
	}
	setReplyHeaders(w, r, reply, opts)
	if opts.Cached {
		setCacheResult(w, servedBefore(reply.Answer))
	}
	// The body repeats the headers, so requests cannot share it.
	return writeJSON(w, r, struct {
		Usage       map[string]usageJSON
		Index       uint64
		LastContact int64
		KnownLeader bool
	}{usage, reply.Index, reply.LastContact.Nanoseconds(), reply.KnownLeader})
}

// addOthersUsage fails if a datacenter does, as a total without it would pass for the whole.
func (s *api) addOthersUsage(r *request, usage map[string]usageJSON, opts agent.ReadOptions) error {
	names, err := s.agent.Datacenters(r.Context())
	if err != nil {
		return err
	}
	opts.MinIndex = 0 // the index is of the request's own datacenter
	for _, name := range names {
		if _, has := usage[name]; has {
			continue
		}
		ctx, err := s.agent.In(r.Context(), name)
		if err != nil {
			return err
		}
		reply, err := s.agent.Read(ctx, r.token, store.GetUsage{}, opts)
		if err != nil {
			return fmt.Errorf("%w (in the datacenter %q)", err, name)
		}
		usage[name] = usageOf(reply)
	}
	return nil
}
