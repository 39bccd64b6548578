package local

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

const grpcHealthPath = "/grpc.health.v1.Health/Check"

// exposable returns what a proxy has to pass on for a check. One that uses TLS is not exposable,
// since an exposed listener speaks none.
func exposable(d *CheckDefinition) (target exposedTarget, ok bool) {
	var port string
	switch {
	case d.Type() == model.CheckHTTP:
		u, err := url.Parse(d.HTTP)
		if err != nil || u.Scheme != "http" {
			return target, false
		}
		target, port = exposedTarget{Path: cmp.Or(u.EscapedPath(), "/"), Protocol: "http"}, cmp.Or(u.Port(), "80")
	case d.Type() == model.CheckGRPC && !d.GRPCUseTLS:
		address, _, _ := strings.Cut(d.GRPC, "/")
		target = exposedTarget{Path: grpcHealthPath, Protocol: "http2"}
		_, port, _ = net.SplitHostPort(address) // without a port, it fails below
	}
	number, err := strconv.ParseUint(port, 10, 16)
	target.LocalPort = int(number)
	return target, err == nil && number > 0
}

// reroute aims an exposed check at its proxy.
func reroute(d *CheckDefinition, hostPort string) {
	if d.Type() == model.CheckGRPC {
		address, _, _ := strings.Cut(d.GRPC, "/")
		d.GRPC = hostPort + d.GRPC[len(address):]
	} else if u, err := url.Parse(d.HTTP); err == nil {
		u.Host = hostPort
		d.HTTP = u.String()
	}
}

// exposedHost returns where the agent reaches a proxy's exposed ports.
func exposedHost(registered string, config model.Opaque, self *model.Node) string {
	bound, _ := config["bind_address"].(string)
	if ip, err := netip.ParseAddr(bound); err != nil || ip.IsUnspecified() {
		bound = ""
	}
	return cmp.Or(strings.Trim(registered, "[]"), bound, self.Address, loopback)
}

// reviewExposing is [changeTx.setExposing] after a change of the proxy's status.
func (tx *changeTx) reviewExposing(proxyID string) error {
	proxy, err := sqlite.SelectOneAs(tx.Conn, (*localServiceRow).Service, selectLocalServices+`WHERE s.id = ?`, proxyID)
	if err != nil {
		return err
	}
	return tx.setExposing(proxy, noteProblem)
}

// setExposing stores whether a service is a proxy that exposes the checks of its destination.
func (tx *changeTx) setExposing(s *model.Service, shortage onShortage) error {
	merged, err := sqlite.SelectValue[bool](tx.Conn, `SELECT expose_checks FROM proxy_statuses WHERE service_id = ?`, s.ID)
	if err != nil {
		return err
	}
	p := &s.Proxy
	if s.Kind != model.ConnectProxy || p.DestinationServiceID == "" || !p.Expose.Checks && !merged {
		return tx.stopExposing(s.ID)
	}
	type destination struct{ ID, Name string }
	old, err := sqlite.SelectOne[destination](tx.Conn,
		`SELECT destination_id AS id, destination_name AS name FROM exposing_proxies WHERE proxy_id = ?`, s.ID)
	if err != nil {
		return err
	}
	tx.proxies.noteExposed(p.DestinationServiceID, shortage)
	if old != nil && *old == (destination{p.DestinationServiceID, p.DestinationServiceName}) {
		return tx.redefineExposedChecks(s.ID) // it may be reached elsewhere
	}
	if err := tx.stopExposing(s.ID); err != nil {
		return err
	}
	return tx.Exec(`INSERT INTO exposing_proxies (proxy_id, destination_id, destination_name) VALUES (?, ?, ?)`,
		s.ID, p.DestinationServiceID, p.DestinationServiceName)
}

func (tx *changeTx) redefineExposedChecks(proxyID string) error {
	return tx.redefineChecks(`SELECT check_id FROM exposed_ports WHERE proxy_id = ? AND check_id IS NOT NULL`, proxyID)
}

func (tx *changeTx) stopExposing(proxyID string) error {
	destination, err := sqlite.SelectValue[string](tx.Conn, `DELETE FROM exposing_proxies WHERE proxy_id = ? RETURNING destination_id`, proxyID)
	if err != nil || destination == "" {
		return err
	}
	tx.proxies.noteExposed(destination, noteProblem) // it may have another proxy
	return tx.dropExposedPorts(`e.proxy_id = ? AND e.check_id IS NOT NULL`, proxyID)
}

// displaceOwnCheck lets a proxy ask for a port that the agent had chosen for one of its checks. The
// check gets another at the end of the request.
func (tx *changeTx) displaceOwnCheck(proxyID string, port int) error {
	return tx.dropExposedPorts(`e.proxy_id = ? AND e.port = ? AND e.check_id IS NOT NULL`, proxyID, port)
}

// An exposingProxy is a proxy that asks for the checks of a service.
type exposingProxy struct {
	ID, Name, Address, Problem string
	// Entitled means that it was registered with the right to that service. An ID alone proves none,
	// and whoever serves a check decides its result.
	Entitled bool
}

// exposeChecks gives the checks of a service the ports that they should have. Of several proxies,
// the one that has them keeps them.
func (tx *changeTx) exposeChecks(serviceID string, shortage onShortage) error {
	proxy, err := sqlite.SelectOne[exposingProxy](tx.Conn, `
		SELECT p.id, p.name, p.address, x.problem, x.destination_name = s.name OR p.parent_id IS s.id AS entitled
		FROM exposing_proxies x CROSS JOIN local_services p ON p.id = x.proxy_id CROSS JOIN local_services s ON s.id = x.destination_id
		WHERE x.destination_id = ?
		ORDER BY entitled DESC, EXISTS (SELECT 1 FROM exposed_ports WHERE proxy_id = p.id AND check_id IS NOT NULL) DESC, p.id`, serviceID)
	if err != nil || proxy == nil {
		return err
	}
	wanted, err := tx.wantedChecks(serviceID, proxy)
	if err != nil {
		return err
	}
	missing, err := tx.keepExposedChecks(serviceID, wanted)
	if err != nil {
		return err
	}
	var problem string
	if err := tx.leaseCheckPorts(missing); model.CodeOf(err) == model.Conflict && shortage == noteProblem {
		problem = err.Error()
	} else if err != nil {
		return err
	}
	if problem == proxy.Problem {
		return nil
	}
	tx.Wake(proxyStatuses)
	return tx.Exec(`UPDATE exposing_proxies SET problem = ? WHERE proxy_id = ?`, problem, proxy.ID)
}

// wantedChecks returns the leases that a service's checks need, by check ID and without their ports.
func (tx *changeTx) wantedChecks(serviceID string, proxy *exposingProxy) (wanted []exposedPort, err error) {
	if !proxy.Entitled || tx.opts.ExposePorts.Size() == 0 {
		return nil, nil
	}
	checks, err := sqlite.SelectAs(tx.Conn, (*localCheckRow).definition,
		selectLocalChecks+`WHERE c.service_id = ? AND c.type IN (?, ?) ORDER BY c.id`, serviceID, model.CheckHTTP, model.CheckGRPC)
	if err != nil {
		return nil, err
	}
	for i := range checks {
		if target, ok := exposable(&checks[i]); ok {
			wanted = append(wanted, exposedPort{
				ProxyID: proxy.ID, ProxyName: proxy.Name, Address: tx.leaseAddress(proxy.Address), CheckID: checks[i].ID, exposedTarget: target,
			})
		}
	}
	return wanted, nil
}

// keepExposedChecks leaves each check the port that it has, if it can. It returns those that need one.
func (tx *changeTx) keepExposedChecks(serviceID string, wanted []exposedPort) (missing []exposedPort, err error) {
	held, err := sqlite.SelectAll[exposedPort](tx.Conn,
		selectExposedPorts+`WHERE e.check_id IN (SELECT id FROM local_checks WHERE service_id = ?)`, serviceID)
	if err != nil {
		return nil, err
	}
	for _, old := range held {
		at, found := slices.BinarySearchFunc(wanted, old.CheckID, func(e exposedPort, id string) int { return cmp.Compare(e.CheckID, id) })
		if found && wanted[at].ProxyID == old.ProxyID {
			err = tx.keepPort(&wanted[at], &old)
		} else {
			err = tx.dropExposedPort(&old)
		}
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(wanted, func(e exposedPort) bool { return e.Port != 0 }), nil
}

// keepPort leaves e without a port if another proxy has the old one at e's address.
func (tx *changeTx) keepPort(e, old *exposedPort) error {
	e.Port = old.Port
	if *e == *old {
		return nil
	}
	if e.Address != old.Address {
		if err := tx.dropExposedPort(old); err != nil {
			return err
		}
		if holder, err := tx.otherHolder(e); err != nil || holder != "" {
			e.Port = 0
			return err
		}
	}
	return tx.putExposedPort(e)
}

func (tx *changeTx) leaseCheckPorts(checks []exposedPort) error {
	ports, err := tx.freePorts(tx.opts.ExposePorts, len(checks))
	if err != nil {
		return err
	}
	for i := range checks {
		if i == len(ports) {
			return tx.errNoExposePort(checks[i].CheckID)
		}
		checks[i].Port = ports[i]
		if err := tx.putExposedPort(&checks[i]); err != nil {
			return err
		}
	}
	return nil
}

func (tx *changeTx) errNoExposePort(checkID string) error {
	return model.Errorf(model.Conflict, "Proxy.Expose.Checks: no port is left for the check %q in the range [%d, %d] of "+
		"ports.expose_min_port and ports.expose_max_port", checkID, tx.opts.ExposePorts.Min, tx.opts.ExposePorts.Max)
}
