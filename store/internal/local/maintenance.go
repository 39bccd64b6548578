package local

import (
	"cmp"
	"context"

	"github.com/muster/muster/store/internal/model"
)

// SetMaintenance takes a service out of discovery, or the node if serviceID is empty, or puts it back.
func (s *State) SetMaintenance(ctx context.Context, c Caller, serviceID string, enable bool, reason string) (Receipt, error) {
	d := CheckDefinition{ID: model.NodeMaintenanceID, Name: "Node Maintenance Mode", ServiceID: serviceID}
	what := "node"
	if serviceID != "" {
		d.ID, d.Name, what = model.ServiceMaintenancePrefix+serviceID, "Service Maintenance Mode", "service"
	}
	notes := cmp.Or(reason, "Maintenance mode is enabled for this "+what+", but no reason was provided. This is a default message.")
	stored, err := model.ToJSON(CheckDefinition{Notes: notes})
	if err != nil {
		return Receipt{}, err
	}
	change := func(tx *changeTx) error {
		if enable {
			return tx.registerCheck(c, &checkRegistration{definition: d, stored: stored, ownType: model.CheckMaintenance}, fromAPI)
		}
		state, err := getCheckState(tx.Reader, d.ID)
		if err != nil || state == nil || state.ServiceID != serviceID {
			return err
		}
		return tx.removeLocalCheck(c, d.ID)
	}
	if serviceID != "" {
		return s.changeService(ctx, c, "maintenance", serviceID, func(tx *changeTx, _ *localServiceRow) error { return change(tx) })
	}
	if err := c.Permit.Require(model.NodeResource.Write(s.engine.Node().Name)); err != nil {
		return Receipt{}, err
	}
	return s.changeLocal(ctx, "maintenance", change)
}
