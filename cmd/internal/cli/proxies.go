package cli

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/muster/muster/store"
)

func proxiesCommand() command {
	return command{
		name: "proxies", summary: "Lists the agent's proxies and gateways, and what each has accepted and refused", setup: proxiesList,
		help: "Only Envoy connects to the agent for its configuration. The built-in proxy is listed as never connected.",
	}
}

func proxiesList(f *flags) action {
	h := f.http()
	format := f.choice("format", "The output `format`.", "pretty", "json")
	return func(ctx context.Context, t *terminal, _ []string) error {
		var proxies []store.LocalProxy
		if err := h.call(ctx, request{method: http.MethodGet, path: "/v1/muster/proxies"}, &proxies); err != nil {
			return failf("Error listing proxies: %w", err)
		}
		if *format == "json" {
			return t.printJSON(proxies)
		}
		rows := [][]string{{"Service", "Kind", "Port", "State", "Since", "Envoy", "Accepted", "Detail"}}
		for i := range proxies {
			p := &proxies[i]
			since := "-"
			if at := cmp.Or(p.DisconnectedAt, p.ConnectedAt); !at.IsZero() {
				since = at.UTC().Format(time.RFC3339)
			}
			rows = append(rows, []string{
				p.ServiceID, string(p.Kind), strconv.Itoa(p.Port), proxyState(p), since, cmp.Or(p.Version, "-"), cmp.Or(p.Accepted, "-"), proxyDetail(p),
			})
		}
		return t.printTable(rows)
	}
}

func proxyState(p *store.LocalProxy) string {
	switch {
	case !p.DisconnectedAt.IsZero():
		return "disconnected"
	case !p.Connected:
		return "never connected"
	case p.NotListening != "":
		return "not listening"
	case p.Refusing:
		return "refusing"
	case p.Problem != "":
		return "misconfigured"
	}
	return "connected"
}

// proxyDetail returns the worst that there is to say, down to a refusal that has been mended.
func proxyDetail(p *store.LocalProxy) string {
	switch {
	case p.NotListening != "":
		return p.NotListening
	case p.Refusing:
		return p.Refusal
	case p.Problem != "":
		return p.Problem
	case p.Refusal != "":
		return "refused earlier: " + p.Refusal
	}
	return "-"
}
