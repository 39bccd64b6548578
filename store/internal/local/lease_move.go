package local

import (
	"context"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// MoveLease gives a sidecar whose port the agent chose another one. Its checks follow. An ID that
// is no sidecar's may be that of an exposed check.
func (s *State) MoveLease(ctx context.Context, c Caller, id string) (Lease, Receipt, error) {
	moved, r, err := s.moveSidecarLease(ctx, c, id)
	if model.CodeOf(err) == model.NotFound {
		if moved, r, err := s.moveCheckLease(ctx, c, id); model.CodeOf(err) != model.NotFound {
			return moved, r, err
		}
	}
	return moved, r, err
}

func (s *State) moveSidecarLease(ctx context.Context, c Caller, serviceID string) (moved Lease, r Receipt, err error) {
	r, err = s.changeService(ctx, c, "lease moved", serviceID, func(tx *changeTx, old *localServiceRow) (err error) {
		switch {
		case old.LeasedAddress == nil:
			return model.Errorf(model.NotFound, "Service %q holds no lease. Pass the ID of the sidecar, such as %q.", serviceID, serviceID+sidecarSuffix)
		case !old.Automatic:
			return model.Errorf(model.Conflict, "Service %q asked for port %d itself. Register it again with another port.", serviceID, old.Port)
		}
		moved, err = tx.leaseFreePort(Lease{ServiceID: old.ID, Service: old.Name, Address: *old.LeasedAddress, Automatic: true}, old)
		if err != nil {
			return err
		}
		tx.changedService(serviceID, "")
		if err := tx.outdateRefusal(serviceID); err != nil {
			return err
		}
		return tx.retargetChecks(serviceID, old.Port, moved.Port)
	})
	return moved, r, err
}

// retargetChecks follows a sidecar to its new port with the checks that spell out the old one.
func (tx *changeTx) retargetChecks(serviceID string, from, to int) error {
	move := func(hostPort string) string {
		if host, port, err := net.SplitHostPort(hostPort); err == nil && port == strconv.Itoa(from) {
			return net.JoinHostPort(host, strconv.Itoa(to))
		}
		return hostPort
	}
	rows, err := sqlite.SelectAll[localCheckRow](tx.Conn, selectLocalChecks+`WHERE c.service_id = ?`, serviceID)
	if err != nil {
		return err
	}
	for _, row := range rows {
		var d storedCheck
		if err := model.FromJSON(row.Definition, &d); err != nil {
			return err
		}
		grpcTarget, _, _ := strings.Cut(d.GRPC, "/")
		d.TCP, d.UDP, d.H2PING, d.GRPC = move(d.TCP), move(d.UDP), move(d.H2PING), move(grpcTarget)+d.GRPC[len(grpcTarget):]
		if u, err := url.Parse(d.HTTP); err == nil {
			d.HTTP = strings.Replace(d.HTTP, u.Host, move(u.Host), 1)
		}
		stored, err := model.ToJSON(&d)
		if err != nil {
			return err
		}
		tx.redefineCheck(row.ID)
		if err := tx.Exec(`UPDATE local_checks SET definition = ? WHERE id = ?`, stored, row.ID); err != nil {
			return err
		}
	}
	return nil
}

// moveCheckLease gives an exposed check another port.
func (s *State) moveCheckLease(ctx context.Context, c Caller, checkID string) (moved Lease, r Receipt, err error) {
	r, err = s.changeCheck(ctx, c, "lease moved", checkID, func(tx *changeTx, _ *checkState) error {
		e, err := sqlite.SelectOne[exposedPort](tx.Conn, selectExposedPorts+`WHERE e.check_id = ?`, checkID)
		if err != nil {
			return err
		}
		if e == nil {
			return model.Errorf(model.NotFound, "Check %q holds no lease", checkID)
		}
		ports, err := tx.freePorts(tx.opts.ExposePorts, 1)
		if err != nil {
			return err
		}
		if len(ports) == 0 {
			return tx.errNoExposePort(checkID)
		}
		if err := tx.dropExposedPort(e); err != nil {
			return err
		}
		e.Port = ports[0]
		moved = e.lease()
		if err := tx.putExposedPort(e); err != nil {
			return err
		}
		return tx.outdateRefusal(e.ProxyID)
	})
	return moved, r, err
}
