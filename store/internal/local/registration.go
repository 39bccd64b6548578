package local

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/model"
)

// Consul's defaults and floors for checks.
const (
	defaultOutputLimit = 4096
	minInterval        = model.Duration(time.Second)
	minReapAfter       = model.Duration(time.Minute)
	sidecarInterval    = model.Duration(10 * time.Second)
	sidecarSuffix      = "-sidecar-proxy"
	loopback           = "127.0.0.1"
)

// maxRegisteredChecks bounds how long one request, with a service and its sidecar, holds the writer.
const maxRegisteredChecks = 5000

// A registration is a valid service definition with every default applied.
type registration struct {
	service  model.Service
	columns  catalog.ServiceColumns
	token    string
	checks   []checkRegistration
	checkIDs map[string]bool
	sidecar  *registration
}

// Validate reports what is wrong with the definition, its checks or its sidecar.
func (d *ServiceDefinition) Validate() error {
	_, err := d.resolve()
	return err
}

// RunsScripts reports whether any check of the service or its sidecar runs a command.
func (d *ServiceDefinition) RunsScripts() bool {
	if d.Connect != nil && d.Connect.SidecarService != nil && d.Connect.SidecarService.RunsScripts() {
		return true
	}
	return slices.ContainsFunc(d.allChecks(), func(c CheckDefinition) bool { return c.RunsScript() })
}

// RunsScript reports whether the check runs a command.
func (d *CheckDefinition) RunsScript() bool {
	return d.Type() == model.CheckScript || d.Type() == model.CheckDocker
}

// allChecks skips an empty check, which clients send for none.
func (d *ServiceDefinition) allChecks() []CheckDefinition {
	if d.Check == nil || reflect.ValueOf(d.Check).Elem().IsZero() {
		return d.Checks
	}
	return append([]CheckDefinition{*d.Check}, d.Checks...)
}

func (d *ServiceDefinition) resolve() (*registration, error) {
	if d.Kind == model.ConnectProxy && d.Port == 0 && d.SocketPath == "" {
		return nil, model.Errorf(model.Invalid, "Invalid proxy: Port or SocketPath must be set for a Connect proxy")
	}
	r, err := d.resolveAlone()
	if err != nil || d.Connect == nil || d.Connect.SidecarService == nil {
		return r, err
	}
	r.sidecar, err = r.resolveSidecar(*d.Connect.SidecarService)
	if err != nil {
		return nil, model.Errorf(cmp.Or(model.CodeOf(err), model.Invalid), "Invalid SidecarService: %v", err)
	}
	for _, c := range r.sidecar.checks {
		if r.checkIDs[c.definition.ID] {
			return nil, model.Errorf(model.Invalid, "Invalid check: the service and its sidecar both have the CheckID %q", c.definition.ID)
		}
	}
	return r, nil
}

func (d *ServiceDefinition) countChecks() int {
	n := len(d.allChecks())
	if d.Connect != nil && d.Connect.SidecarService != nil {
		n += len(d.Connect.SidecarService.allChecks())
	}
	return n
}

func (r *registration) validateCheckIDs() error {
	for ; r != nil; r = r.sidecar {
		for i := range r.checks {
			if err := r.checks[i].validateID(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *ServiceDefinition) resolveAlone() (r *registration, err error) {
	r = &registration{token: d.Token, checkIDs: map[string]bool{}, service: model.Service{
		Kind: d.Kind.Canonical(), ID: cmp.Or(d.ID, d.Name), Name: d.Name, Tags: d.Tags, Address: d.Address,
		TaggedAddresses: d.TaggedAddresses, Meta: d.Meta, Port: d.Port, SocketPath: d.SocketPath,
		EnableTagOverride: d.EnableTagOverride, Locality: d.Locality,
	}}
	s := &r.service
	if d.Proxy != nil {
		s.Proxy = withUpstreamDefaults(*d.Proxy)
	}
	if d.Connect != nil {
		s.Connect.Native = d.Connect.Native
	}
	if err := cmp.Or(catalog.CheckServiceLimits(s), catalog.ValidateService(s)); err != nil {
		return nil, err
	}
	if d.Weights != nil {
		if err := catalog.ValidateWeights(*d.Weights); err != nil {
			return nil, err
		}
		s.Weights = *d.Weights
	}
	if err := catalog.DefaultTenancy(d.Namespace, d.Partition); err != nil {
		return nil, err
	}
	r.columns, err = catalog.NewServiceColumns(s)
	if err != nil {
		return nil, err
	}
	return r, r.addChecks(d.allChecks())
}

func withUpstreamDefaults(p model.Proxy) model.Proxy {
	p.Upstreams = slices.Clone(p.Upstreams)
	for i := range p.Upstreams {
		p.Upstreams[i].DestinationType = cmp.Or(p.Upstreams[i].DestinationType, "service")
	}
	return p
}

func (r *registration) addChecks(checks []CheckDefinition) error {
	for i, d := range checks {
		generated := "service:" + r.service.ID
		if len(checks) > 1 {
			generated = fmt.Sprintf("%s:%d", generated, i+1)
		}
		d.ID = cmp.Or(d.CheckID, d.ID, generated)
		d.Name = cmp.Or(d.Name, "Service '"+r.service.Name+"' check")
		d.ServiceID, d.Token = r.service.ID, cmp.Or(d.Token, r.token)
		if r.checkIDs[d.ID] {
			return model.Errorf(model.Invalid, "Invalid check: two checks have the CheckID %q", d.ID)
		}
		c, err := d.resolve()
		if err != nil {
			return err
		}
		r.checks = append(r.checks, c)
		r.checkIDs[d.ID] = true
	}
	return nil
}

// resolveSidecar fills in what the sidecar leaves out from its service.
func (r *registration) resolveSidecar(d ServiceDefinition) (*registration, error) {
	parent := &r.service
	switch {
	case parent.Kind != "":
		return nil, fmt.Errorf("a %s cannot have a sidecar", parent.Kind)
	case d.ID != "" && d.ID != parent.ID+sidecarSuffix:
		return nil, fmt.Errorf("it cannot set an ID, which the agent manages")
	case d.Connect != nil && d.Connect.SidecarService != nil:
		return nil, fmt.Errorf("it cannot have a nested SidecarService")
	}
	d.ID, d.Name, d.Kind = parent.ID+sidecarSuffix, cmp.Or(d.Name, parent.Name+sidecarSuffix), cmp.Or(d.Kind.Canonical(), model.ConnectProxy)
	d.Token, d.Locality = cmp.Or(d.Token, r.token), cmp.Or(d.Locality, parent.Locality)
	if d.SocketPath == "" {
		d.Address = cmp.Or(d.Address, parent.Address)
	}
	if len(d.Tags) == 0 {
		d.Tags = parent.Tags
	}
	if len(d.Meta) == 0 {
		d.Meta = parent.Meta
	}
	d.Proxy = sidecarProxy(*cmp.Or(d.Proxy, &model.Proxy{}), parent)

	sidecar, err := d.resolveAlone()
	if err != nil || len(sidecar.checks) > 0 {
		return sidecar, err
	}
	host := cmp.Or(d.Address, d.Proxy.LocalServiceAddress, loopback)
	defaults := []CheckDefinition{
		{Name: "Connect Sidecar Listening", TCP: host, Interval: sidecarInterval},
		{Name: "Connect Sidecar Aliasing " + parent.ID, AliasService: parent.ID},
	}
	if d.SocketPath != "" {
		return sidecar, sidecar.addChecks(defaults[1:])
	}
	if err := sidecar.addChecks(defaults); err != nil {
		return nil, err
	}
	sidecar.checks[0].followsLease = true
	return sidecar, nil
}

func sidecarProxy(p model.Proxy, parent *model.Service) *model.Proxy {
	p.DestinationServiceName = cmp.Or(p.DestinationServiceName, parent.Name)
	p.DestinationServiceID = cmp.Or(p.DestinationServiceID, parent.ID)
	if p.LocalServiceAddress == "" && p.LocalServicePort == 0 {
		p.LocalServiceSocketPath = cmp.Or(p.LocalServiceSocketPath, parent.SocketPath)
	}
	if p.LocalServiceSocketPath == "" {
		p.LocalServiceAddress = cmp.Or(p.LocalServiceAddress, loopback)
		p.LocalServicePort = cmp.Or(p.LocalServicePort, parent.Port)
	}
	return &p
}
