package agent

import (
	"cmp"
	"context"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/agent/internal/cluster/gossip"
	"github.com/muster/muster/agent/internal/datacenter"
	"github.com/muster/muster/agent/internal/dns"
	"github.com/muster/muster/agent/internal/pools"
	"github.com/muster/muster/store"
)

// Agents learn each other's coordinates as they probe each other, so those never enter the catalog,
// and a quiet cluster writes nothing. A coordinate that was set over the API outranks them.

// coordinate returns where gossip places a member, or nil.
func (m *membership) coordinate(node string) *store.Coordinate {
	if m.member == nil {
		return nil
	}
	return pools.Coordinate(m.member.Pool(), node)
}

// Coordinates returns where the nodes are that the token may see, by name.
func (a *Agent) Coordinates(ctx context.Context, token string, opts ReadOptions) ([]store.NodeCoordinate, Reply, error) {
	reply, err := a.Read(ctx, token, store.Coordinates{}, opts)
	if err != nil {
		return nil, reply, err
	}
	var members []pools.Member
	if a.isHere(ctx) {
		members, err = a.lanMembers(ctx, token)
	} else {
		members, err = membersElsewhere(ctx, a.datacenters.Of(ctx), a.access.orDefault(token))
	}
	if err != nil {
		return nil, reply, err
	}
	set := reply.Value.([]store.NodeCoordinate)
	all := slices.Clone(set)
	for _, c := range placed(members) {
		if findCoordinate(set, c.Node) == nil {
			all = append(all, c)
		}
	}
	slices.SortFunc(all, byNode)
	return all, reply, nil
}

// membersElsewhere returns another datacenter's members as its leader sees them. Without a leader
// there are none, so that a stale read still gets its answer.
func membersElsewhere(ctx context.Context, dc *datacenter.Datacenter, token string) ([]pools.Member, error) {
	if !dc.Servers.KnownLeader() {
		return nil, nil
	}
	return pools.ListMembers.Call(ctx, dc.Catalog, token, pools.Choice{})
}

// placed returns the coordinates of those members that have one, by node.
func placed(members []pools.Member) (coordinates []store.NodeCoordinate) {
	for i := range members {
		if m := &members[i]; m.Coord != nil {
			coordinates = append(coordinates, store.NodeCoordinate{Node: m.Node, Coord: *m.Coord})
		}
	}
	slices.SortFunc(coordinates, byNode)
	return coordinates
}

// WANCoordinates returns where the servers are that the token may see, by datacenter. It always has the agent's own.
func (a *Agent) WANCoordinates(ctx context.Context, token string) (map[string][]store.NodeCoordinate, error) {
	servers, err := a.wanMembers(ctx, token)
	if err != nil {
		return nil, err
	}
	coordinates := map[string][]store.NodeCoordinate{a.Config().Datacenter: nil}
	for i := range servers {
		if s := &servers[i]; s.Status != int(gossip.Left) {
			coordinates[s.Datacenter] = append(coordinates[s.Datacenter], placed(servers[i:i+1])...)
		}
	}
	return coordinates, nil
}

// ServerCoordinates returns those of [Agent.WANCoordinates] that are in the agent's own datacenter.
func (a *Agent) ServerCoordinates(ctx context.Context, token string) ([]store.NodeCoordinate, error) {
	coordinates, err := a.WANCoordinates(ctx, token)
	return coordinates[a.Config().Datacenter], err
}

// A locator finds nodes by gossip. Coordinates from two datacenters cannot be compared, and one name may be in both.
type locator struct {
	datacenters *datacenter.Directory
	// node is the agent's own, and coordinate returns where its gossip places a node, or nil.
	node       string
	coordinate func(node string) *store.Coordinate
}

// agentIn returns the node that "_agent" stands for, which is none in another datacenter.
func (l locator) agentIn(dc *datacenter.Datacenter) string {
	if l.datacenters.IsLocal(dc) {
		return l.node
	}
	return ""
}

// placesIn returns a function that says where gossip has a node of the reader's datacenter, or nil.
func (l locator) placesIn(ctx context.Context, r reader) (func(node string) *store.Coordinate, error) {
	if l.datacenters.IsLocal(r.in) {
		return l.coordinate, nil
	}
	if r.noWait {
		return nil, dns.ErrMustWait
	}
	end, err := r.beginRemoteWait(r.in.Name)
	if err != nil {
		return nil, err
	}
	defer end()
	members, err := membersElsewhere(ctx, r.in, r.token)
	if err != nil {
		return nil, err
	}
	coordinates := placed(members)
	return func(node string) *store.Coordinate { return findCoordinate(coordinates, node) }, nil
}

func byNode(x, y store.NodeCoordinate) int { return compareNames(x.Node, y.Node) }

func compareNames(a, b string) int { return cmp.Compare(strings.ToLower(a), strings.ToLower(b)) }

func findCoordinate(sorted []store.NodeCoordinate, node string) *store.Coordinate {
	i, found := slices.BinarySearchFunc(sorted, node, func(c store.NodeCoordinate, node string) int { return compareNames(c.Node, node) })
	if !found {
		return nil
	}
	return &sorted[i].Coord
}

// ByDistance returns a comparison that orders the names of nodes by their distance from near,
// which is a node's name, "_agent", or "_ip" for the node of the client. The node itself comes
// first, and those whose distance is unknown last.
func (a *Agent) ByDistance(ctx context.Context, token, near string, client netip.Addr) (func(x, y string) int, error) {
	r := reader{in: a.datacenters.Of(ctx), token: a.access.orDefault(token), opts: ReadOptions{Consistency: StaleRead}}
	origin, err := a.originOf(ctx, r, near, client)
	if err != nil {
		return nil, err
	}
	if origin == "" {
		return func(_, _ string) int { return 0 }, nil
	}
	byGossip, err := a.queries.placesIn(ctx, r)
	if err != nil {
		return nil, err
	}
	set, _, err := fetch(ctx, r, store.Coordinates{})
	if err != nil {
		return nil, err
	}
	place := func(node string) *store.Coordinate {
		return cmp.Or(findCoordinate(set, node), byGossip(node))
	}
	from := place(origin)
	distance := memoized(func(node string) float64 {
		if strings.EqualFold(node, origin) {
			return math.Inf(-1)
		}
		return between(from, place(node))
	})
	return func(x, y string) int { return cmp.Compare(distance(x), distance(y)) }, nil
}

// between returns the round trip in seconds, which is infinite if either place is unknown.
func between(from, to *store.Coordinate) float64 {
	if from == nil || to == nil {
		return math.Inf(1)
	}
	return from.RoundTrip(to)
}

// memoized keeps each distance as it was first seen, since gossip may move a node during a sort.
func memoized(distance func(node string) float64) func(string) float64 {
	known := map[string]float64{}
	return func(node string) float64 {
		if _, ok := known[node]; !ok {
			known[node] = distance(node)
		}
		return known[node]
	}
}

// originOf returns the name of the node that near stands for, or "" if there is none.
func (a *Agent) originOf(ctx context.Context, r reader, near string, client netip.Addr) (string, error) {
	switch near {
	case "_agent":
		return a.queries.agentIn(r.in), nil
	case "_ip":
		owners, _, err := fetch(ctx, r, store.AddressOwners{Address: client.String()})
		if err != nil {
			return "", err
		}
		if len(owners.Nodes) == 0 {
			return "", nil
		}
		return owners.Nodes[0], nil
	}
	return near, nil
}
