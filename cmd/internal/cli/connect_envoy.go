package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/cmd/internal/envoy"
	"github.com/muster/muster/cmd/internal/proxy"
)

const defaultGRPCAddr = "localhost:8502"

func connectEnvoyCommand() command {
	return command{
		name:    "envoy",
		summary: "Runs Envoy as a sidecar or a gateway",
		args:    "[-- ENVOY_OPTIONS...]",
		help: `It makes a bootstrap from the proxy's registration, and replaces itself with Envoy, which gets the rest of its configuration from the agent's gRPC port. The token needs service:write on the service behind the sidecar, or on the gateway.

    $ muster connect envoy -sidecar-for web
    $ muster connect envoy -sidecar-for db -admin-bind localhost:19001 -- -l debug
    $ muster connect envoy -gateway ingress -register -address 10.0.0.5:8443

Hot restart is off, unless Envoy's options include --restart-epoch.`,
		setup: func(f *flags) action {
			r := &envoyRun{http: f.http()}
			f.StringVar(&r.proxyID, "proxy-id", "", "The `ID` of the registered proxy to be. Default: $CONNECT_PROXY_ID.")
			f.StringVar(&r.sidecarFor, "sidecar-for", "", "The `ID` of the local service whose registered sidecar to be. Default: $CONNECT_SIDECAR_FOR.")
			f.StringVar(&r.options.NodeName, "node-name", "", "Read the registration of -proxy-id from the catalog, under the node of this `name`.")
			f.BoolVar(&r.printOnly, "bootstrap", false, "Print the bootstrap, which holds the token, and do not run Envoy.")
			f.BoolVar(&r.noCentralConfig, "no-central-config", false, "Do not read the registration, and so leave its envoy_ keys out of the bootstrap.")
			f.BoolVar(&r.verbose, "enable-config-gen-logging", false, "Say on standard error what the bootstrap is made from.")
			f.StringVar(&r.binary, "envoy-binary", "", "Envoy's `file`. Default: envoy, on the PATH.")
			f.BoolVar(&r.anyVersion, "ignore-envoy-compatibility", false, "Do not check that Envoy's version is one of "+envoy.Supported()+".")
			f.String("envoy-version", "", "No effect: every `version` gets the same bootstrap.")
			f.StringVar(&r.grpcAddr, "grpc-addr", "", "The `address` of the agent's gRPC port: host:port, https://host:port for TLS, or unix://path. "+
				"Default: $CONSUL_GRPC_ADDR, or the port that the agent names, on localhost.")
			f.StringVar(&r.grpcCAFile, "grpc-ca-file", "", "CA `file` to verify the gRPC port with. Default: $CONSUL_GRPC_CACERT, or that of -ca-file.")
			f.StringVar(&r.grpcCAPath, "grpc-ca-path", "", "A `directory` of such files. Default: $CONSUL_GRPC_CAPATH, or that of -ca-path.")
			f.StringVar(&r.adminBind, "admin-bind", "localhost:19000", "The `address` of Envoy's admin port. Each Envoy on a host needs its own.")
			f.StringVar(&r.options.AdminAccessLog, "admin-access-log-path", "", "A `file` for the log of requests to the admin port.")
			f.StringVar(&r.readyAddress, "envoy-ready-bind-address", "", "The `IP` address at which to serve /ready. Goes with -envoy-ready-bind-port.")
			f.port(&r.readyPort, "envoy-ready-bind-port", "The `port` at which to serve /ready.")
			f.BoolVar(&r.options.OmitDeprecatedTags, "omit-deprecated-tags", false, "Leave out the tags consul.service and the like, which consul.destination.* replace.")
			p := &r.options.Prometheus
			f.StringVar(&p.ScrapePath, "prometheus-scrape-path", "/metrics", "The `path` at which envoy_prometheus_bind_addr serves.")
			f.port(&p.BackendPort, "prometheus-backend-port", "A local `port` to pass scrapes to, in place of the admin port.")
			f.StringVar(&p.CAFile, "prometheus-ca-file", "", "CA `file`, for scrapes over TLS.")
			f.StringVar(&p.CAPath, "prometheus-ca-path", "", "A `directory` of CA files, for scrapes over TLS.")
			f.StringVar(&p.CertFile, "prometheus-cert-file", "", "Certificate `file`, for scrapes over TLS.")
			f.StringVar(&p.KeyFile, "prometheus-key-file", "", "Key `file`, for scrapes over TLS.")
			r.gateway.declare(f)
			return r.run
		},
	}
}

type envoyRun struct {
	http    *httpFlags
	gateway gatewayFlags
	options envoy.Options // filled by the flags, and then by run

	proxyID, sidecarFor              string
	grpcAddr, grpcCAFile, grpcCAPath string
	binary, adminBind, readyAddress  string
	readyPort                        uint16
	printOnly, noCentralConfig       bool
	anyVersion, verbose              bool
}

func (r *envoyRun) run(ctx context.Context, t *terminal, args []string) error {
	if err := r.readFlags(); err != nil {
		return err
	}
	if !r.printOnly {
		if err := r.findEnvoy(ctx, t); err != nil {
			return err
		}
	}
	config, err := r.http.config()
	if err != nil {
		return connectFailed(err)
	}
	client, err := api.NewClient(config)
	if err != nil {
		return connectFailed(err)
	}
	o := &r.options
	o.Token = config.Token
	if o.Agent, err = r.findAgent(ctx, t, config.TLSConfig); err != nil {
		return err
	}
	if o.ProxyID, err = r.findProxy(ctx, client, config); err != nil {
		return err
	}
	if r.gateway.register {
		if err := r.gateway.registerAs(ctx, client, o.ProxyID); err != nil {
			return err
		}
		if !r.printOnly {
			t.printf("Registered service: %s", r.gateway.name())
		}
	}
	o.Service = cmp.Or(r.sidecarFor, r.gateway.name(), o.ProxyID)
	if !r.noCentralConfig {
		if err := r.readRegistration(ctx, t, client); err != nil {
			return err
		}
	}
	if r.verbose {
		t.warnf("Proxy %q of the service %q; xDS at %s (TLS: %t); admin port at %s",
			o.ProxyID, o.Service, cmp.Or(o.Agent.Socket, o.Agent.Address.String()), o.Agent.TLS, o.Admin)
	}
	bootstrap, err := envoy.Bootstrap(*o)
	if err != nil {
		return err
	}
	if r.printOnly {
		_, err := t.stdout.Write(bootstrap)
		return err
	}
	return envoy.Exec(r.binary, bootstrap, args)
}

// readFlags checks what can be checked without the agent.
func (r *envoyRun) readFlags() (err error) {
	if err := r.gateway.check(); err != nil {
		return err
	}
	if r.proxyID == "" && r.sidecarFor == "" {
		r.proxyID = os.Getenv("CONNECT_PROXY_ID")
		if r.gateway.kind == "" {
			r.sidecarFor = os.Getenv("CONNECT_SIDECAR_FOR")
		}
	}
	switch {
	case r.proxyID == "" && r.sidecarFor == "" && r.gateway.kind == "":
		return failf("No proxy ID specified. One of -proxy-id, -sidecar-for, or -gateway is required")
	case r.sidecarFor != "" && r.gateway.kind != "":
		return errors.New("-sidecar-for cannot be combined with -gateway")
	case r.options.NodeName != "" && r.proxyID == "":
		return errors.New("-node-name requires -proxy-id")
	case (r.readyAddress == "") != (r.readyPort == 0):
		return errors.New("-envoy-ready-bind-address and -envoy-ready-bind-port go together")
	}
	if r.options.Admin, err = envoy.Resolve(r.adminBind); err != nil {
		return fmt.Errorf("-admin-bind: %w", err)
	}
	if r.readyAddress != "" {
		if r.options.Ready, err = envoy.Resolve(net.JoinHostPort(r.readyAddress, strconv.Itoa(int(r.readyPort)))); err != nil {
			return fmt.Errorf("-envoy-ready-bind-address: %w", err)
		}
	} else if r.gateway.kind == api.ServiceKindIngressGateway {
		// An ingress has no listener at its own address, so this is what its check connects to.
		if r.options.Ready, err = envoy.Resolve(r.gateway.localAddress()); err != nil {
			return fmt.Errorf("-address: %w", err)
		}
	}
	return nil
}

func (r *envoyRun) findEnvoy(ctx context.Context, t *terminal) (err error) {
	if r.binary, err = exec.LookPath(cmp.Or(r.binary, "envoy")); err != nil {
		return failf("Couldn't find envoy binary: %w", err)
	}
	if r.anyVersion {
		return nil
	}
	switch version, err := envoy.VersionOf(ctx, r.binary); {
	case err != nil:
		return fmt.Errorf("%w (-ignore-envoy-compatibility skips this check)", err)
	case version.TooOld():
		return failf("Envoy version %s is not supported: Muster supports %s (-ignore-envoy-compatibility runs it all the same)", version, envoy.Supported())
	case version.Untested():
		t.warnf("Warning: Envoy %s is newer than the versions that Muster supports, %s", version, envoy.Supported())
	}
	return nil
}

// findAgent works out how Envoy is to reach the agent. The API's CAs serve if gRPC is given none.
func (r *envoyRun) findAgent(ctx context.Context, t *terminal, ofAPI api.TLSConfig) (agent envoy.Agent, err error) {
	address := cmp.Or(r.grpcAddr, os.Getenv(api.GRPCAddrEnvName))
	if address == "" {
		if address, err = r.askGRPCAddr(ctx, t); err != nil {
			return agent, err
		}
	}
	if agent, err = envoy.ParseAgent(address); err != nil {
		return agent, fmt.Errorf("-grpc-addr: %w", err)
	}
	file, dir := r.grpcCAFile, r.grpcCAPath
	if file == "" && dir == "" {
		file, dir = os.Getenv(api.GRPCCAFileEnvName), os.Getenv(api.GRPCCAPathEnvName)
	}
	if file == "" && dir == "" {
		file, dir = ofAPI.CAFile, ofAPI.CAPath
	} else if agent.Socket != "" {
		agent.TLS = true // unix:// has no other way to say so
	}
	switch {
	case !agent.TLS:
	case file != "" || dir != "":
		if agent.CA, err = envoy.ReadCAs(file, dir); err != nil {
			return agent, fmt.Errorf("read the CA for the gRPC port: %w", err)
		}
	case !ofAPI.InsecureSkipVerify:
		return agent, fmt.Errorf("%s needs a CA to verify the agent with: set -grpc-ca-file or %s", address, api.GRPCCAFileEnvName)
	}
	return agent, nil
}

func (r *envoyRun) askGRPCAddr(ctx context.Context, t *terminal) (string, error) {
	var self struct {
		XDS struct{ Ports struct{ Plaintext, TLS int } } `json:"xDS"`
	}
	err := r.http.call(ctx, request{method: http.MethodGet, path: "/v1/agent/self"}, &self)
	if statusOf(err) == http.StatusForbidden {
		t.warnf("Warning: the token may not ask the agent for its gRPC port, so %s is assumed. Set -grpc-addr, or grant agent:read.", defaultGRPCAddr)
		return defaultGRPCAddr, nil
	}
	switch ports := self.XDS.Ports; {
	case err != nil:
		return "", queryFailed(err)
	case ports.TLS > 0:
		return fmt.Sprint("https://localhost:", ports.TLS), nil
	case ports.Plaintext > 0:
		return fmt.Sprint("localhost:", ports.Plaintext), nil
	}
	return "", errors.New("the agent has no gRPC port for Envoy: set ports.grpc or ports.grpc_tls in its configuration")
}

func (r *envoyRun) findProxy(ctx context.Context, client *api.Client, config *api.Config) (string, error) {
	switch {
	case r.proxyID != "":
		return r.proxyID, nil
	case r.gateway.register:
		return r.gateway.name(), nil
	case r.gateway.kind != "":
		return r.gateway.findRegistered(ctx, client)
	}
	agent, err := proxy.NewAgent(config, hclog.NewNullLogger())
	if err != nil {
		return "", connectFailed(err)
	}
	return agent.SidecarFor(ctx, r.sidecarFor)
}

func (r *envoyRun) readRegistration(ctx context.Context, t *terminal, client *api.Client) error {
	o := &r.options
	service, err := registeredProxy(r.http.query(ctx), client, o.NodeName, o.ProxyID)
	if err != nil {
		return err
	}
	if r.gateway.kind != "" && service.Kind != r.gateway.kind {
		return fmt.Errorf("%q is of the kind %s, not %s", o.ProxyID, service.Kind, r.gateway.kind)
	}
	o.ManyClusters = service.Kind == api.ServiceKindMeshGateway
	o.Service, o.Datacenter = cmp.Or(service.Proxy.DestinationServiceName, service.Service), service.Datacenter
	o.AccessLogs = service.Proxy.AccessLogs
	var unknown []string
	o.Config, unknown, err = envoy.ParseConfig(service.Proxy.Config)
	for _, key := range unknown {
		t.warnf("Warning: the proxy's config has the key %q, which has no effect", key)
	}
	return err
}
