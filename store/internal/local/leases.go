package local

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// leftoverAfter is how long a proxy must have been critical before it loses its port to another.
const leftoverAfter = 30 * time.Second

// A PortRange includes both of its ends.
type PortRange struct{ Min, Max int }

// Size returns the number of ports in the range.
func (r PortRange) Size() int {
	if r.Min < 1 {
		return 0
	}
	return max(r.Max-r.Min+1, 0)
}

// A Lease is a proxy's claim to a port.
type Lease struct {
	ServiceID string
	Service   string
	// Address is "" for this host.
	Address string
	Port    int
	// Automatic means that the agent chose the port.
	Automatic bool
	// Path is set if the proxy exposes one on this port, and CheckID if that is for a check.
	Path    string `json:",omitzero"`
	CheckID string `json:",omitzero"`
}

const selectLeases = `
	SELECT service_id, service, coalesce(address, '') AS address, port, automatic,
		coalesce(path, '') AS path, coalesce(check_id, '') AS check_id
	FROM leases ORDER BY port, address, service_id`

// Leases asks for every lease, by port.
type Leases struct{}

var _ = engine.DefineQuery[Leases]("")

func (Leases) Topics() []cache.Topic { return []cache.Topic{localServices, exposedPorts} }

func (Leases) Read(tx *engine.ReadTx) ([]Lease, error) {
	visible := func(l *Lease) bool { return tx.May(model.ServiceResource.Read(l.Service)) }
	return sqlite.SelectVisible(tx.Conn, visible, selectLeases)
}

// ListLeases is [Leases] for a reader of the file.
func ListLeases(c *sqlite.Conn) ([]Lease, error) { return sqlite.SelectAll[Lease](c, selectLeases) }

// leaseAddress gives each address one spelling, and all that mean this host the empty one.
func (tx *changeTx) leaseAddress(address string) string {
	if ip, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
		if own, _ := netip.ParseAddr(tx.Self.Address); ip.IsUnspecified() || ip.Unmap() == own.Unmap() {
			return ""
		}
		return ip.Unmap().String()
	}
	return strings.ToLower(address)
}

// assignLease gives a service that has just been stored the lease that it should have.
func (tx *changeTx) assignLease(c Caller, s *model.Service, old *localServiceRow) error {
	lease := Lease{ServiceID: s.ID, Service: s.Name, Address: tx.leaseAddress(s.Address), Port: s.Port, Automatic: s.Port == 0}
	switch {
	case s.Kind != model.ConnectProxy || s.SocketPath != "":
		return tx.dropLease(old)
	case !lease.Automatic:
		return tx.leaseExplicit(c, lease, old)
	case old != nil && old.LeasedAddress != nil && (old.Automatic || tx.opts.SidecarPorts.holds(old.Port)):
		lease.Port = old.Port
		holder, err := tx.tryLease(lease, old)
		if err != nil || holder == "" {
			return err
		}
	}
	_, err := tx.leaseFreePort(lease, old)
	return err
}

func (r PortRange) holds(port int) bool { return r.Min <= port && port <= r.Max }

// tryLease stores the lease, or else names the service that holds its port. Among
// proxies' own ports, the schema decides.
func (tx *changeTx) tryLease(l Lease, old *localServiceRow) (holder string, err error) {
	holder, err = sqlite.SelectValue[string](tx.Conn,
		`SELECT proxy_id FROM exposed_ports WHERE address = ? AND port = ? AND network = ''`, l.Address, l.Port)
	if err != nil || holder != "" {
		return holder, err
	}
	err = tx.Exec(`
		INSERT INTO port_leases (service_id, address, port, automatic, leased_at) VALUES (?1, ?2, ?3, ?4, ?5)
		ON CONFLICT (service_id) DO UPDATE SET
			leased_at = iif(address = ?2 AND port = ?3, leased_at, ?5), address = ?2, port = ?3, automatic = ?4`,
		l.ServiceID, l.Address, l.Port, l.Automatic, tx.Now)
	if sqlite.ViolatesUnique(err) {
		return sqlite.SelectValue[string](tx.Conn, `SELECT service_id FROM port_leases WHERE address = ? AND port = ?`, l.Address, l.Port)
	}
	if err != nil {
		return "", err
	}
	if old != nil && old.LeasedAddress != nil && *old.LeasedAddress == l.Address && old.Port == l.Port {
		return "", nil
	}
	if err := tx.recordUnlease(old); err != nil {
		return "", err
	}
	return "", tx.recordLease(model.EventLease, l)
}

func (tx *changeTx) leaseExplicit(c Caller, l Lease, old *localServiceRow) error {
	if err := tx.displaceOwnCheck(l.ServiceID, l.Port); err != nil {
		return err
	}
	for {
		holder, err := tx.tryLease(l, old)
		if err != nil || holder == "" {
			return err
		}
		if holder == l.ServiceID {
			return model.Errorf(model.Invalid, "Invalid proxy: Port %d is also the ListenerPort of one of Proxy.Expose.Paths", l.Port)
		}
		if err := tx.evict(c, l, holder); err != nil {
			return err
		}
	}
}

// evict removes the holder of the wanted port if it is a leftover, and otherwise returns a conflict.
func (tx *changeTx) evict(c Caller, wanted Lease, holder string) error {
	if err := tx.authorizeEviction(c.Permit, wanted, holder); err != nil {
		return err
	}
	defer tx.Because("leftover: its port went to " + wanted.ServiceID)()
	tx.receipt.Evicted = append(tx.receipt.Evicted, holder)
	return tx.removeLocalService(c, holder)
}

// authorizeEviction returns a conflict, unless the holder of the wanted port is a leftover that p may remove.
func (tx *changeTx) authorizeEviction(p model.Permit, wanted Lease, holderID string) error {
	type service struct {
		Name     string
		Leftover bool
	}
	holder, err := sqlite.SelectValue[service](tx.Conn, `
		SELECT s.name, s.source = ? AND EXISTS (
			SELECT 1 FROM local_checks c WHERE c.service_id = s.id AND c.type != ? AND c.critical_since <= ?) AS leftover
		FROM local_services s WHERE s.id = ?`, fromAPI, model.CheckMaintenance, tx.Now-leftoverAfter.Milliseconds(), holderID)
	if err != nil {
		return err
	}
	if holder.Leftover && p.Allows(model.ServiceResource.Write(holder.Name)) {
		return nil
	}
	who := "another service"
	if p.Allows(model.ServiceResource.Read(holder.Name)) {
		who = "the service " + strconv.Quote(holderID)
	}
	return model.Errorf(model.Conflict, "Port %d at %s is already leased to %s", wanted.Port, cmp.Or(wanted.Address, "this host"), who)
}

func (tx *changeTx) leaseFreePort(l Lease, old *localServiceRow) (Lease, error) {
	ports := tx.opts.SidecarPorts
	if ports.Size() == 0 {
		return l, model.Errorf(model.Invalid, "no port provided for sidecar_service and auto-assignment disabled in config")
	}
	free, err := tx.freePorts(ports, 1)
	if err != nil {
		return l, err
	}
	if len(free) == 0 {
		return l, model.Errorf(model.Conflict, "no port provided for sidecar_service and none left in the configured range [%d, %d]",
			ports.Min, ports.Max)
	}
	l.Port = free[0]
	_, err = tx.tryLease(l, old)
	return l, err
}

// freePorts returns up to count of the lowest ports of a range that nothing here has at any address,
// and that no other process listens on.
func (tx *changeTx) freePorts(ports PortRange, count int) (free []int, err error) {
	if count == 0 || ports.Size() == 0 {
		return nil, nil
	}
	taken, err := sqlite.SelectAll[int](tx.Conn, `
		SELECT port FROM port_leases WHERE port BETWEEN ?1 AND ?2
		UNION SELECT port FROM exposed_ports WHERE port BETWEEN ?1 AND ?2
		UNION SELECT port FROM local_services WHERE port BETWEEN ?1 AND ?2 ORDER BY port`, ports.Min, ports.Max)
	if err != nil {
		return nil, err
	}
	inUse := tx.opts.PortInUse
	for port := ports.Min; port <= ports.Max && len(free) < count; port++ {
		if _, found := slices.BinarySearch(taken, port); !found && (inUse == nil || !inUse(port)) {
			free = append(free, port)
		}
	}
	return free, nil
}

// dropLeases ends all that a service holds.
func (tx *changeTx) dropLeases(holder *localServiceRow) error {
	if model.ServiceKind(holder.Kind) != model.ConnectProxy {
		return nil
	}
	if err := tx.stopExposing(holder.ID); err != nil {
		return err
	}
	if err := tx.dropExposedPorts(`e.proxy_id = ?`, holder.ID); err != nil {
		return err
	}
	return tx.dropLease(holder)
}

func (tx *changeTx) dropLease(holder *localServiceRow) error {
	if holder == nil || holder.LeasedAddress == nil {
		return nil
	}
	if err := tx.Exec(`DELETE FROM port_leases WHERE service_id = ?`, holder.ID); err != nil {
		return err
	}
	return tx.recordUnlease(holder)
}

func (tx *changeTx) recordUnlease(holder *localServiceRow) error {
	if holder == nil || holder.LeasedAddress == nil {
		return nil
	}
	return tx.recordLease(model.EventUnlease, Lease{ServiceID: holder.ID, Service: holder.Name, Address: *holder.LeasedAddress, Port: holder.Port})
}

func (tx *changeTx) recordLease(eventType string, l Lease) error {
	return tx.Record(model.Event{
		Type: eventType, Node: tx.Self.Name, Service: l.Service, ServiceID: l.ServiceID,
		Subject: strconv.Itoa(l.Port), Detail: l.Address,
	})
}
