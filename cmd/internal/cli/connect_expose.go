package cli

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

func connectExposeCommand() command {
	return command{
		name:    "expose",
		summary: "Exposes a service through an ingress gateway",
		help: `It adds the service to the gateway's config entry, and allows the gateway to reach it unless an intention between them exists.

    $ muster connect expose -ingress-gateway edge -service web -port 8080 -protocol http`,
		setup: func(f *flags) action {
			e := &exposure{http: f.server()}
			f.StringVar(&e.gateway, "ingress-gateway", "", "The gateway's `name`. Required.")
			f.StringVar(&e.service, "service", "", "The `name` of the service to expose. Required.")
			f.port(&e.port, "port", "The `port` of the gateway's listener. Required.")
			f.StringVar(&e.protocol, "protocol", "tcp", "The listener's `protocol`: tcp, http, http2 or grpc.")
			e.hosts = f.list("host", "A `name` that requests for the service carry.")
			return e.http.withClient(e.run)
		},
	}
}

type exposure struct {
	http                       *httpFlags
	gateway, service, protocol string
	port                       uint16
	hosts                      *[]string
}

func (e *exposure) run(ctx context.Context, t *terminal, client *api.Client, _ []string) error {
	switch {
	case e.gateway == "":
		return failf("A service name must be given via the -ingress-gateway flag.")
	case e.service == "":
		return failf("A service name must be given via the -service flag.")
	case e.port == 0:
		return failf("A port must be provided via the -port flag.")
	}
	e.gateway, e.service = withoutDefaultNamespace(e.gateway), withoutDefaultNamespace(e.service)
	if err := e.addListener(ctx, t, client.ConfigEntries()); err != nil {
		return err
	}
	existing, _, err := client.Connect().IntentionGetExact(e.gateway, e.service, e.http.query(ctx))
	if err != nil {
		return failf("Error looking up existing intention: %w", err)
	}
	if existing != nil {
		t.printf("Intention already exists for %q -> %q", e.gateway, e.service)
		if existing.Action == api.IntentionActionDeny {
			t.warnf("Warning: that intention denies the gateway's connections")
		}
		return nil
	}
	allow := &api.Intention{SourceName: e.gateway, DestinationName: e.service, SourceType: api.IntentionSourceConsul, Action: api.IntentionActionAllow}
	if _, err := client.Connect().IntentionUpsert(allow, e.http.write(ctx)); err != nil {
		return failf("Error upserting intention: %w", err)
	}
	t.printf("Successfully set up intention for %q -> %q", e.gateway, e.service)
	return nil
}

func (e *exposure) addListener(ctx context.Context, t *terminal, entries *api.ConfigEntries) error {
	found, _, err := entries.Get(api.IngressGateway, e.gateway, e.http.query(ctx))
	if err != nil && statusOf(err) != http.StatusNotFound {
		return failf("Error fetching existing ingress gateway configuration: %w", err)
	}
	entry, exists := found.(*api.IngressGatewayConfigEntry)
	if !exists {
		entry = &api.IngressGatewayConfigEntry{Kind: api.IngressGateway, Name: e.gateway}
	}
	i := slices.IndexFunc(entry.Listeners, func(l api.IngressListener) bool { return l.Port == int(e.port) })
	if i < 0 {
		i, entry.Listeners = len(entry.Listeners), append(entry.Listeners, api.IngressListener{Port: int(e.port), Protocol: e.protocol})
	}
	listener := &entry.Listeners[i]
	if !strings.EqualFold(cmp.Or(listener.Protocol, "tcp"), e.protocol) {
		return failf("Listener on port %d already configured with conflicting protocol %q", e.port, listener.Protocol)
	}
	switch i := slices.IndexFunc(listener.Services, func(s api.IngressService) bool { return s.Name == e.service }); {
	case i < 0:
		listener.Services = append(listener.Services, api.IngressService{Name: e.service, Hosts: *e.hosts})
	case slices.Equal(listener.Services[i].Hosts, *e.hosts):
		t.printf("Service %q already exposed through listener with port %d", e.service, e.port)
		return nil
	default:
		listener.Services[i].Hosts = *e.hosts
	}
	written, _, err := entries.CAS(entry, entry.ModifyIndex, e.http.write(ctx))
	if err != nil {
		return failf("Error writing ingress config entry: %w", err)
	}
	if !written {
		return failf("Ingress config entry was changed while attempting to update, please try again.")
	}
	t.printf("Successfully updated config entry for ingress service %q", e.gateway)
	return nil
}
