package local

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Probe is a check that the agent has to run, or to follow on another node.
type Probe struct {
	// Definition has its target in full, and its Token set.
	Definition CheckDefinition
	Status     model.Status
	// MeshService is the identity that a sidecar's listener should present, if this checks one.
	MeshService string
	// Version tells this definition from later ones of the same check.
	Version string
	// FromFile means that a config file defines the check, and not a request.
	FromFile bool
	// Urgent means that the check is critical, and that what a proxy has reported may have mended that.
	Urgent bool
}

type probeRow struct {
	ID, Definition, Status, Token, ProxyAddress, ProxyDetails, Version, Source string

	OutputLimit, LeasedPort, ExposedPort int
	Urgent                               bool
}

const (
	// probeTables add the ports that a check c is probed at, and the status of the proxy that has them.
	probeTables = `
		LEFT JOIN port_leases l ON c.follows_lease AND l.service_id = c.service_id
		LEFT JOIN exposed_ports e ON e.check_id = c.id
		LEFT JOIN proxy_statuses p ON p.service_id = iif(c.type = 'tcp', c.service_id, e.proxy_id) `
	probeVersion = ` c.definition || coalesce(l.port, e.address || ':' || e.port, '') `
	notHeld      = ` (c.type != 'tcp' OR coalesce(p.not_listening, '') = '') `

	selectProbes = `
		SELECT c.id, c.definition, c.status, c.token, c.source, c.output_limit,` + probeVersion + `AS version,
			coalesce(l.port, 0) AS leased_port, coalesce(e.port, 0) AS exposed_port,
			coalesce(s.address, '') AS proxy_address, coalesce(s.details, '') AS proxy_details,
			c.status = 'critical' AND p.service_id IS NOT NULL AS urgent
		FROM local_checks c` + probeTables + `
		LEFT JOIN local_services s ON s.id = coalesce(l.service_id, e.proxy_id)
		WHERE c.type NOT IN ('ttl', 'maintenance', 'listener') AND c.alias_of IS NULL AND` + notHeld
)

func (r *probeRow) probe(self *model.Node) (Probe, error) {
	// SQLite is not asked for this, as it refuses JSON that is nested as deeply as a proxy's config may be.
	var details struct {
		Proxy struct {
			DestinationServiceName string
			Config                 model.Opaque
		}
	}
	if err := model.FromJSON(r.ProxyDetails, &details); err != nil {
		return Probe{}, err
	}
	p := Probe{Status: model.Status(r.Status), Version: r.Version, FromFile: r.Source == fromFile, Urgent: r.Urgent}
	d := &p.Definition
	if err := model.FromJSON(r.Definition, d); err != nil {
		return Probe{}, err
	}
	d.ID, d.Token, d.OutputMaxSize = r.ID, r.Token, r.OutputLimit
	if r.LeasedPort != 0 {
		host := strings.Trim(d.TCP, "[]") // a service's IPv6 address may be registered in brackets
		d.TCP, p.MeshService = net.JoinHostPort(host, strconv.Itoa(r.LeasedPort)), details.Proxy.DestinationServiceName
	}
	if r.ExposedPort != 0 {
		reroute(d, net.JoinHostPort(exposedHost(r.ProxyAddress, details.Proxy.Config, self), strconv.Itoa(r.ExposedPort)))
	}
	return p, nil
}

// Probes returns those of the checks with these IDs that have to be run, or all if ids is nil.
func (s *State) Probes(ctx context.Context, ids []string) (probes []Probe, err error) {
	query, args := selectProbes, []any(nil)
	if ids != nil {
		list, err := model.ToJSON(ids)
		if err != nil {
			return nil, err
		}
		query, args = selectProbes+`AND c.id IN (SELECT value FROM json_each(?))`, []any{list}
	}
	err = s.engine.View(ctx, model.Unrestricted, func(tx *engine.ReadTx) error {
		probes, err = sqlite.SelectAs(tx.Conn, func(r *probeRow) (Probe, error) { return r.probe(tx.Self) }, query, args...)
		return err
	})
	return probes, err
}

// RecordProbe stores the result of a probe, unless its check has since been changed, removed or held.
func (s *State) RecordProbe(ctx context.Context, id, version string, status model.Status, output string) error {
	_, err := s.changeLocal(ctx, "probe", func(tx *changeTx) error {
		state, err := sqlite.SelectOne[checkState](tx.Conn, selectCheckStates+probeTables+`WHERE c.id = ? AND ? =`+probeVersion+`AND`+notHeld, id, version)
		if err != nil || state == nil {
			return err
		}
		return tx.setResult(state, status, output, 0)
	})
	return err
}

// ConfirmProbe notes that a check's result still stands, as it does while a threshold is not met.
func (s *State) ConfirmProbe(ctx context.Context, id string) error {
	return s.engine.Write(ctx, "probe", func(tx *engine.LocalTx) error {
		return tx.Exec(`UPDATE local_checks SET checked_at = ? WHERE id = ? AND checked_at > 0`, tx.Now, id)
	})
}

// redefineCheck tells the prober to look at a check again.
func (tx *changeTx) redefineCheck(id string) { tx.Wake(CheckDefinitions.Named(id)) }

func (tx *changeTx) redefineChecksOf(serviceID string) error {
	return tx.redefineChecks(`SELECT id FROM local_checks WHERE service_id = ?`, serviceID)
}

// hurryProbes is for a proxy that has begun to listen. The checks that wait for it are [Probe.Urgent].
func (tx *changeTx) hurryProbes(proxyID string) error {
	return tx.redefineChecks(`
		SELECT id FROM local_checks WHERE service_id = ?1 AND type = 'tcp' AND status = 'critical'
		UNION ALL SELECT c.id FROM exposed_ports e CROSS JOIN local_checks c ON c.id = e.check_id
		WHERE e.proxy_id = ?1 AND c.status = 'critical'`, proxyID)
}

func (tx *changeTx) redefineChecks(selectIDs, serviceID string) error {
	ids, err := sqlite.SelectAll[string](tx.Conn, selectIDs, serviceID)
	if err != nil {
		return err
	}
	for _, id := range ids {
		tx.redefineCheck(id)
	}
	return nil
}
