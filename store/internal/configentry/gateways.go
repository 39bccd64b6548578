package configentry

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

func (e *Ingress) normalize() error {
	if err := cmp.Or(checkCommon(e.Header, e.Metadata), within("TLS", e.TLS.check())); err != nil {
		return err
	}
	if sds := e.TLS.SDS; sds != nil && sds.CertResource != "" && sds.ClusterName == "" {
		return errors.New("TLS.SDS.ClusterName is required if CertResource is set")
	}
	if e.Defaults != nil {
		if err := within("Defaults.PassiveHealthCheck", e.Defaults.PassiveHealthCheck.check()); err != nil {
			return err
		}
	}
	ports := map[int]bool{}
	for i := range e.Listeners {
		l := &e.Listeners[i]
		if ports[l.Port] {
			return fmt.Errorf("Listeners[%d].Port: port %d declared on two listeners", i, l.Port)
		}
		ports[l.Port] = true
		if err := l.normalize(e.TLS); err != nil {
			return fmt.Errorf("Listeners[%d].%w", i, err)
		}
	}
	return nil
}

// over returns the settings that a listener has in effect, given its own, which may be nil.
func (t *GatewayTLS) over(gateway GatewayTLS) GatewayTLS {
	own := *cmp.Or(t, &GatewayTLS{})
	own.Enabled = own.Enabled || gateway.Enabled
	own.SDS = own.SDS.over(gateway.SDS)
	own.TLSMinVersion = cmp.Or(own.TLSMinVersion, gateway.TLSMinVersion)
	own.TLSMaxVersion = cmp.Or(own.TLSMaxVersion, gateway.TLSMaxVersion)
	return own
}

// over fills what s leaves unset from base. Either may be nil, and the result never is.
func (s *SDS) over(base *SDS) *SDS {
	s, base = cmp.Or(s, &SDS{}), cmp.Or(base, &SDS{})
	return &SDS{ClusterName: cmp.Or(s.ClusterName, base.ClusterName), CertResource: cmp.Or(s.CertResource, base.CertResource)}
}

func (l *IngressListener) normalize(gateway GatewayTLS) error {
	l.Protocol = cmp.Or(l.Protocol, "tcp")
	if err := cmp.Or(checkPort("Port", l.Port), normalizeProtocol(&l.Protocol)); err != nil {
		return err
	}
	tls := l.TLS.over(gateway)
	switch {
	case len(l.Services) == 0:
		return fmt.Errorf("Services: no service declared for listener with port %d", l.Port)
	case len(l.Services) > 1 && !IsHTTP(l.Protocol):
		return fmt.Errorf("Services: multiple services per listener are only supported for L7 protocols (listener on port %d)", l.Port)
	case tls.SDS.CertResource != "" && tls.SDS.ClusterName == "":
		return errors.New("TLS.SDS.ClusterName is required if CertResource is set")
	case l.TLS != nil && l.TLS.SDS != nil && l.TLS.SDS.ClusterName != "" && tls.SDS.CertResource == "" && !l.hasServiceCertificates():
		return errors.New("TLS.SDS.CertResource is required if ClusterName is set")
	}
	if err := within("TLS", tls.check()); err != nil {
		return err
	}
	names, hosts := map[string]bool{}, hostOwners{}
	return each("Services", l.Services, func(s IngressService) error {
		if names[s.Name] {
			return fmt.Errorf("Name: service %.60q cannot be added multiple times (listener on port %d)", s.Name, l.Port)
		}
		names[s.Name] = true
		return cmp.Or(s.check(l.Protocol, tls), hosts.claim(s, l.Port))
	})
}

func (l *IngressListener) hasServiceCertificates() bool {
	for _, s := range l.Services {
		if s.TLS != nil && s.TLS.SDS != nil {
			return true
		}
	}
	return false
}

// hostOwners has the service behind each Host header that a listener answers to. Envoy refuses
// routes that have a host twice, in whatever case.
type hostOwners map[string]string

func (owners hostOwners) claim(s IngressService, port int) error {
	listed := map[string]bool{}
	for i, host := range s.Hosts {
		host = strings.ToLower(host)
		// A host matches with and without the listener's port.
		bare := strings.TrimSuffix(host, ":"+strconv.Itoa(port))
		if owner, taken := owners[bare]; listed[host] || taken && owner != s.Name {
			return fmt.Errorf("Hosts[%d]: hosts must be unique within a specific listener (listener on port %d)", i, port)
		}
		listed[host], owners[bare] = true, s.Name
	}
	return nil
}

func (s IngressService) check(protocol string, listener GatewayTLS) error {
	switch {
	case s.Name == "":
		return errors.New("Name: service name cannot be blank")
	case s.Name == Wildcard && !IsHTTP(protocol):
		return errors.New("Name: a wildcard service name is only valid for the protocols http, http2 and grpc")
	case len(s.Hosts) > 0 && !IsHTTP(protocol):
		return fmt.Errorf("Hosts: associating hosts to a service is not supported for the %s protocol", protocol)
	case len(s.Hosts) > 0 && s.Name == Wildcard:
		return errors.New("Hosts: associating hosts to a wildcard service is not supported")
	case !IsHTTP(protocol) && (!ChangesNoHeader(s.RequestHeaders) || !ChangesNoHeader(s.ResponseHeaders)):
		return errors.New("RequestHeaders and ResponseHeaders are only valid for the protocols http, http2 and grpc")
	}
	for i, host := range s.Hosts {
		if err := checkHost(host, listener.Enabled); err != nil {
			return fmt.Errorf("Hosts[%d]: %w", i, err)
		}
	}
	return cmp.Or(
		s.checkTenancy(),
		s.checkCertificate(listener.SDS),
		s.checkHeaders(),
		within("PassiveHealthCheck", s.PassiveHealthCheck.check()))
}

func (s IngressService) checkCertificate(listener *SDS) error {
	if s.TLS == nil || s.TLS.SDS == nil || *s.TLS.SDS == (SDS{}) {
		return nil
	}
	switch {
	case s.TLS.SDS.CertResource == "":
		return errors.New("TLS.SDS.CertResource is required if ClusterName is set")
	case s.TLS.SDS.over(listener).ClusterName == "":
		return errors.New("TLS.SDS.ClusterName is required if CertResource is set: here, in the listener or in the gateway")
	case len(s.Hosts) == 0:
		return errors.New("Hosts: a service specifying TLS.SDS.CertResource must have at least one item in Hosts")
	}
	return nil
}

// checkHost takes a DNS name, which may start with "*." and end with a port, or the wildcard alone.
func checkHost(host string, inLeaf bool) error {
	if host == Wildcard {
		if inLeaf {
			return errors.New("host '*' is not allowed when TLS is enabled, all hosts must be valid DNS records to add as a DNSSAN")
		}
		return nil
	}
	name := host
	if bare, port, err := net.SplitHostPort(host); err == nil {
		if _, err := strconv.ParseUint(port, 10, 16); err == nil {
			name = bare
		}
	}
	name = strings.TrimPrefix(name, "*.")
	switch {
	case strings.Contains(name, Wildcard):
		return fmt.Errorf("host %.70q is not valid, a wildcard specifier is only allowed as the leftmost label", host)
	case !isHostName(name) && net.ParseIP(name) == nil:
		return fmt.Errorf("host %.70q must be a valid DNS hostname", host)
	}
	return nil
}

func (e *Terminating) normalize() error {
	if err := checkCommon(e.Header, e.Metadata); err != nil {
		return err
	}
	names := map[string]bool{}
	return each("Services", e.Services, func(s LinkedService) error {
		switch {
		case s.Name == "":
			return errors.New("Name: service name cannot be blank")
		case names[s.Name]:
			return fmt.Errorf("Name: service %.60q was specified more than once", s.Name)
		case given(s.CertFile, s.KeyFile) > 0 && given(s.CAFile, s.CertFile, s.KeyFile) < 3:
			return fmt.Errorf("CertFile: service %.60q must have a CertFile, CAFile, and KeyFile specified for TLS origination", s.Name)
		}
		names[s.Name] = true
		return cmp.Or(s.checkTenancy(), checkSNI("SNI", s.SNI),
			checkLine("CAFile", s.CAFile), checkLine("CertFile", s.CertFile), checkLine("KeyFile", s.KeyFile))
	})
}
