package local

import (
	"cmp"
	"strings"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// An exposedPort is a row of exposed_ports: the lease of one of Expose.Paths, or of an exposed check.
type exposedPort struct {
	ProxyID, ProxyName, Address, Network, CheckID string

	Port int
	exposedTarget
}

// An exposedTarget is what a proxy passes on from an exposed port.
type exposedTarget struct {
	Path, Protocol string
	LocalPort      int
}

const selectExposedPorts = `
	SELECT e.proxy_id, s.name AS proxy_name, e.address, e.network, coalesce(e.check_id, '') AS check_id,
		e.port, e.path, e.protocol, e.local_port
	FROM exposed_ports e CROSS JOIN local_services s ON s.id = e.proxy_id `

func (e *exposedPort) lease() Lease {
	return Lease{
		ServiceID: e.ProxyID, Service: e.ProxyName, Address: e.Address, Port: e.Port,
		Automatic: e.CheckID != "", Path: e.Path, CheckID: e.CheckID,
	}
}

// networkOf returns the proxy's ID if it may not listen at the address that it is registered with.
// Nomad's bridge mode registers every proxy at the host's address, and tells each where to bind
// within its network namespace. Such proxies may all use one ListenerPort.
func networkOf(s *model.Service) string {
	if s.Proxy.Config["bind_address"] != nil || s.Proxy.Config["bind_port"] != nil {
		return s.ID
	}
	return ""
}

// wantedPaths returns the leases that a service's Expose.Paths ask for, by port.
func (tx *changeTx) wantedPaths(s *model.Service) map[int]exposedPort {
	if s.Kind != model.ConnectProxy {
		return nil
	}
	wanted := map[int]exposedPort{}
	for _, p := range s.Proxy.Expose.Paths {
		wanted[p.ListenerPort] = exposedPort{
			ProxyID: s.ID, ProxyName: s.Name, Address: tx.leaseAddress(s.Address), Network: networkOf(s), Port: p.ListenerPort,
			exposedTarget: exposedTarget{Path: p.Path, Protocol: cmp.Or(strings.ToLower(p.Protocol), "http"), LocalPort: p.LocalPathPort},
		}
	}
	return wanted
}

// dropOtherPaths ends the leases of the paths that a service no longer has. It returns the others, by port.
func (tx *changeTx) dropOtherPaths(serviceID string, wanted map[int]exposedPort) (kept map[int]exposedPort, err error) {
	held, err := sqlite.SelectAll[exposedPort](tx.Conn, selectExposedPorts+`WHERE e.proxy_id = ? AND e.check_id IS NULL`, serviceID)
	if err != nil {
		return nil, err
	}
	kept = map[int]exposedPort{}
	for _, e := range held {
		if w, ok := wanted[e.Port]; ok && w.Address == e.Address {
			kept[e.Port] = e
		} else if err := tx.dropExposedPort(&e); err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// leasePaths gives a service that has just been stored the leases of its Expose.Paths.
func (tx *changeTx) leasePaths(c Caller, s *model.Service, old *localServiceRow) (err error) {
	wanted := tx.wantedPaths(s)
	var kept map[int]exposedPort
	if old != nil {
		if kept, err = tx.dropOtherPaths(s.ID, wanted); err != nil {
			return err
		}
	}
	for _, p := range s.Proxy.Expose.Paths {
		e, isWanted := wanted[p.ListenerPort]
		if !isWanted {
			continue
		}
		if _, had := kept[e.Port]; had {
			err = tx.shareIfTaken(&e)
		} else {
			err = tx.vacate(c, &e)
		}
		if err != nil {
			return err
		}
		if err := tx.putExposedPort(&e); err != nil {
			return err
		}
	}
	return nil
}

// vacate frees the port of a new path, or returns a conflict.
func (tx *changeTx) vacate(c Caller, e *exposedPort) error {
	if err := tx.displaceOwnCheck(e.ProxyID, e.Port); err != nil {
		return err
	}
	holder, err := tx.otherHolder(e)
	if err != nil || holder == "" {
		return err
	}
	if err := tx.evict(c, e.lease(), holder); err != nil {
		return describeField("Proxy.Expose.Paths", err)
	}
	return nil
}

func describeField(field string, err error) error {
	if code := model.CodeOf(err); code != "" {
		return model.Errorf(code, "%s: %v", field, err)
	}
	return err
}

// shareIfTaken is for a path that the proxy had already. Before paths were leases, two could be
// registered with one port, and what worked then is not refused now.
func (tx *changeTx) shareIfTaken(e *exposedPort) error {
	holder, err := tx.otherHolder(e)
	if holder != "" {
		e.Network = e.ProxyID
	}
	return err
}

// otherHolder returns the proxy whose lease of either kind is in the way, or "".
func (tx *changeTx) otherHolder(e *exposedPort) (string, error) {
	if e.Network != "" {
		return "", nil
	}
	return sqlite.SelectValue[string](tx.Conn, `
		SELECT service_id FROM port_leases WHERE address = ?1 AND port = ?2 AND service_id != ?3
		UNION ALL SELECT proxy_id FROM exposed_ports WHERE address = ?1 AND port = ?2 AND network = '' AND proxy_id != ?3`,
		e.Address, e.Port, e.ProxyID)
}

// leaseStoredPaths gives leases to the paths of proxies that an earlier version has stored.
func (tx *changeTx) leaseStoredPaths() error {
	proxies, err := sqlite.SelectAs(tx.Conn, (*localServiceRow).Service, selectLocalServices+`
		WHERE s.kind = ? AND instr(s.details, '"ListenerPort"')
			AND NOT EXISTS (SELECT 1 FROM exposed_ports WHERE proxy_id = s.id) ORDER BY s.id`, model.ConnectProxy)
	if err != nil {
		return err
	}
	for i := range proxies {
		for _, e := range tx.wantedPaths(&proxies[i]) {
			if err := tx.shareIfTaken(&e); err != nil {
				return err
			}
			if err := tx.putExposedPort(&e); err != nil {
				return err
			}
		}
	}
	return nil
}

// putExposedPort takes a lease whose port is free, or changes what an existing one is for.
func (tx *changeTx) putExposedPort(e *exposedPort) error {
	tx.changedExposedPort(e)
	existed, err := tx.Change(`UPDATE exposed_ports SET network = ?, path = ?, protocol = ?, local_port = ? WHERE proxy_id = ? AND port = ?`,
		e.Network, e.Path, e.Protocol, e.LocalPort, e.ProxyID, e.Port)
	if err != nil || existed {
		return err
	}
	err = tx.Exec(`
		INSERT INTO exposed_ports (proxy_id, port, address, network, check_id, path, protocol, local_port, leased_at)
		VALUES (?, ?, ?, ?, nullif(?, ''), ?, ?, ?, ?)`,
		e.ProxyID, e.Port, e.Address, e.Network, e.CheckID, e.Path, e.Protocol, e.LocalPort, tx.Now)
	if err != nil {
		return err
	}
	return tx.recordLease(model.EventLease, e.lease())
}

func (tx *changeTx) dropExposedPort(e *exposedPort) error {
	tx.changedExposedPort(e)
	if err := tx.Exec(`DELETE FROM exposed_ports WHERE proxy_id = ? AND port = ?`, e.ProxyID, e.Port); err != nil {
		return err
	}
	return tx.recordLease(model.EventUnlease, e.lease())
}

func (tx *changeTx) dropExposedPorts(condition string, args ...any) error {
	held, err := sqlite.SelectAll[exposedPort](tx.Conn, selectExposedPorts+`WHERE `+condition, args...)
	if err != nil {
		return err
	}
	for i := range held {
		if err := tx.dropExposedPort(&held[i]); err != nil {
			return err
		}
	}
	return nil
}

func (tx *changeTx) changedExposedPort(e *exposedPort) {
	tx.RequireSync()
	tx.Wake(exposedPorts)
	if e.CheckID != "" {
		tx.Wake(exposedChecksTopic.Named(e.ProxyID))
		tx.changedCheck(e.CheckID, "")
		tx.redefineCheck(e.CheckID)
	}
}
