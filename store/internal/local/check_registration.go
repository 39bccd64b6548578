package local

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/model"
)

// A checkRegistration is a valid check definition with every default applied.
type checkRegistration struct {
	definition CheckDefinition
	// stored is the definition as JSON, without the token and the first status.
	stored string
	// followsLease means that the TCP target is only a host, whose port is the service's lease.
	followsLease bool
	// ownType is the type of a check that the agent makes itself, which has no target.
	ownType string
}

// validateID keeps a request from taking the ID that the maintenance of the node or of another
// service needs, which would make that maintenance impossible.
func (c *checkRegistration) validateID() error {
	d := &c.definition
	serviceID, isMaintenance := strings.CutPrefix(d.ID, model.ServiceMaintenancePrefix)
	if d.ID == model.NodeMaintenanceID {
		serviceID, isMaintenance = "", true
	}
	if isMaintenance && serviceID != d.ServiceID {
		return model.Errorf(model.Invalid, "Invalid check: this ID belongs to the maintenance of the node or of another service (CheckID %q)", d.ID)
	}
	if strings.HasPrefix(d.ID, listenerCheckPrefix) {
		return model.Errorf(model.Invalid, "Invalid check: IDs that start with %q are the agent's own (CheckID %q)", listenerCheckPrefix, d.ID)
	}
	return nil
}

// Validate reports what is wrong with a check that is registered by itself.
func (d *CheckDefinition) Validate() error {
	_, err := d.resolveAlone()
	return err
}

func (d CheckDefinition) resolveAlone() (checkRegistration, error) {
	if d.Name == "" {
		return checkRegistration{}, model.Errorf(model.Invalid, "Missing check name")
	}
	d.ID = cmp.Or(d.ID, d.CheckID, d.Name)
	return d.resolve()
}

func (d CheckDefinition) resolve() (c checkRegistration, err error) {
	if err := checkCheckIDLength(d.ID); err != nil {
		return c, err
	}
	if problem := d.problem(); problem != "" {
		return c, model.Errorf(model.Invalid, "Invalid check: %s (CheckID %q)", problem, d.ID)
	}
	if err := catalog.DefaultTenancy(d.Namespace, d.Partition); err != nil {
		return c, err
	}
	if len(d.Args) == 0 {
		d.Args = d.ScriptArgs
	}
	if d.Type() == model.CheckAlias {
		d.Interval = 0 // it follows every change
	} else if d.Interval > 0 {
		d.Interval = max(d.Interval, minInterval)
	}
	if d.DeregisterCriticalServiceAfter > 0 {
		d.DeregisterCriticalServiceAfter = max(d.DeregisterCriticalServiceAfter, minReapAfter)
	}
	c.definition = d
	d.ID, d.CheckID, d.Name, d.ServiceID, d.Status, d.Token, d.Namespace, d.Partition, d.ScriptArgs = "", "", "", "", "", "", "", "", nil
	c.stored, err = model.ToJSON(&d)
	return c, err
}

// problem says what is wrong with the check, or "".
func (d *CheckDefinition) problem() string {
	kind := d.Type()
	probed := kind != model.CheckTTL && kind != model.CheckAlias
	// Of several targets one counts, as in Consul: see Type. But they must agree on who runs the check.
	polled := CheckDefinition{HTTP: d.HTTP, TCP: d.TCP, UDP: d.UDP, GRPC: d.GRPC, H2PING: d.H2PING, Args: d.Args, ScriptArgs: d.ScriptArgs}
	switch {
	case d.ID == model.SerfCheckID:
		return "this ID belongs to the agent's own liveness check"
	case d.Status != "" && !model.ValidStatus(d.Status):
		return fmt.Sprintf("Status %q must be passing, warning or critical", d.Status)
	case d.OSService != "":
		return "OSService checks are not supported"
	case !probed && polled.Type() != "":
		return "a check cannot be both " + kind + " and " + polled.Type()
	case kind == model.CheckAlias && d.TTL != 0:
		return "TTL must not be set for an alias"
	case kind == "" || d.TTL < 0:
		return "TTL must be > 0 for TTL checks; other checks need HTTP, TCP, UDP, GRPC, H2PING, Args or an alias"
	case probed && d.Interval <= 0:
		return "Interval must be > 0 for Script, HTTP, H2PING, TCP, UDP or gRPC checks"
	case kind == model.CheckTTL && d.Interval != 0:
		return "Interval cannot be set together with TTL"
	case kind == model.CheckDocker && len(d.Args)+len(d.ScriptArgs) == 0:
		return "a Docker check needs Args"
	case kind == model.CheckHTTP && !isHTTPURL(d.HTTP):
		return fmt.Sprintf("HTTP %q is not an http:// or https:// URL", d.HTTP)
	case min(d.OutputMaxSize, d.SuccessBeforePassing, d.FailuresBeforeWarning, d.FailuresBeforeCritical) < 0:
		return "OutputMaxSize, SuccessBeforePassing and FailuresBefore... cannot be negative"
	case min(d.Timeout, d.DeregisterCriticalServiceAfter) < 0:
		return "Timeout and DeregisterCriticalServiceAfter cannot be negative"
	case d.FailuresBeforeWarning > d.FailuresBeforeCritical:
		return "FailuresBeforeWarning can't be higher than FailuresBeforeCritical"
	}
	return ""
}

func isHTTPURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https")
}

// checkCheckIDLength leaves room for the IDs that an agent makes from those of services. The catalog
// has no such limit, or the status of a check that an agent has stored could stop reaching it.
func checkCheckIDLength(id string) error {
	const generatedRoom = 64
	if len(id) > model.MaxNameLength+generatedRoom {
		return model.CheckNameLength("The check's ID", id)
	}
	return nil
}
