package cli

import (
	"context"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/cmd/internal/watch"
)

func watchCommand() command {
	return command{
		name: "watch", summary: "Runs a command whenever the answer to a query changes", args: "[COMMAND...]", setup: watchSetup,
		help: `The command gets the answer as JSON on standard input, and its index in CONSUL_INDEX. The watch ends if the command fails. With no command, the present answer is printed.

    muster watch -type=service -service=web -passingonly=true ./reload-proxy`,
	}
}

func watchSetup(f *flags) action {
	h, w := f.server(), watchFlags(f)
	tags := f.list("tag", "Only instances with this `tag`, for type service.")
	passingOnly := f.explicitBool("passingonly", "Only healthy instances, for type service: `true|false`.")
	shell := f.Bool("shell", true, "Run the command in $SHELL.")
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, args []string) error {
		w.Tag, w.PassingOnly, w.Stale = *tags, *passingOnly, h.stale
		if err := w.ValidateQuery(); err != nil {
			return err
		}
		if len(args) == 0 {
			update, err := watch.Once(ctx, c, *w)
			if err != nil {
				return queryFailed(err)
			}
			return t.printJSON(jsontext.Value(update.JSON))
		}
		if *shell {
			w.Handler = strings.Join(args, " ")
		} else {
			w.Args = args
		}
		return follow(ctx, t, c, *w)
	})
}

func watchFlags(f *flags) *config.Watch {
	w := new(config.Watch)
	f.StringVar(&w.Type, "type", "", "The `type` of watch: "+config.WatchTypes()+".")
	f.StringVar(&w.Key, "key", "", "The `key`, for type key.")
	f.StringVar(&w.Prefix, "prefix", "", "The `prefix`, for type keyprefix.")
	f.StringVar(&w.Service, "service", "", "The service's `name`, for types service, checks and connect_leaf.")
	f.StringVar(&w.ServiceID, "service-id", "", "The instance's `ID`, for type agent_service.")
	f.StringVar(&w.State, "state", "", "Only checks with this `status`, for type checks.")
	f.StringVar(&w.Name, "name", "", "Only events of this `name`, for type event.")
	f.StringVar(&w.Filter, "filter", "", "A filter `expression`, for types services, nodes, service and checks.")
	return w
}

func follow(ctx context.Context, t *terminal, c *api.Client, w config.Watch) error {
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	// An agent that goes away later is waited for, but a wrong address should fail now.
	// Any answer will do, even a refusal.
	_, err := c.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	if err != nil && statusOf(err) == 0 && ctx.Err() == nil {
		return queryFailed(err)
	}
	log := hclog.New(&hclog.LoggerOptions{Name: "watch", Output: t.stderr})
	err = watch.Follow(ctx, c, w, log, func(u watch.Update) error {
		return watch.RunScript(ctx, w, u, unescaped(t.stdout), unescaped(t.stderr))
	})
	if err != nil {
		return failf("Error executing handler: %w", err)
	}
	return nil
}
