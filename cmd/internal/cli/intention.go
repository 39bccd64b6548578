package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

func intentionCommand() command {
	return command{
		name:    "intention",
		summary: "Says which services may connect in the mesh",
		help: `A source or destination is a service's name, or * for all.

    $ muster intention create -deny '*' db
    $ muster intention create web db
    $ muster intention check web db`,
		subcommands: []command{
			intentionCheckCommand(), intentionCreateCommand(), intentionDeleteCommand(),
			intentionGetCommand(), intentionListCommand(), intentionMatchCommand(),
		},
	}
}

func intentionCreateCommand() command {
	return command{name: "create", summary: "Creates intentions", args: "SRC DST | -file FILE...", setup: func(f *flags) action {
		h := f.server()
		allow := f.Bool("allow", false, "Allow the connections. This is the default.")
		deny := f.Bool("deny", false, "Deny the connections.")
		fromFiles := f.Bool("file", false, "The arguments are JSON files, or - for standard input.")
		replace := f.Bool("replace", false, "Replace an intention with the same source and destination.")
		meta := f.pairs("meta", "Metadata, as `key=value`.")
		return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, args []string) error {
			var intentions []*api.Intention
			var err error
			switch {
			case *allow && *deny:
				return failf("Only one of -allow or -deny may be specified.")
			case *fromFiles && (*allow || *deny || len(meta) > 0):
				return errors.New("-allow, -deny and -meta cannot be combined with -file")
			case *fromFiles:
				intentions, err = readIntentions(t, args)
			default:
				intentions, err = intentionOfArgs(args, *deny, meta)
			}
			if err != nil {
				return err
			}
			for _, intention := range intentions {
				if err := putIntention(ctx, t, h, client.Connect(), intention, *replace); err != nil {
					return failf("Error creating intention %q: %w", intention, err)
				}
			}
			return nil
		})
	}}
}

func intentionOfArgs(args []string, deny bool, meta map[string]string) ([]*api.Intention, error) {
	if len(args) != 2 {
		return nil, failf("Error: Must specify two arguments: source and destination")
	}
	intention := &api.Intention{
		SourceName:      withoutDefaultNamespace(args[0]),
		DestinationName: withoutDefaultNamespace(args[1]),
		SourceType:      api.IntentionSourceConsul,
		Action:          api.IntentionActionAllow,
		Meta:            meta,
	}
	if deny {
		intention.Action = api.IntentionActionDeny
	}
	return []*api.Intention{intention}, nil
}

// withoutDefaultNamespace reduces default/web and default/default/web to web.
func withoutDefaultNamespace(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(name, "default/"), "default/")
}

// readIntentions reads every file before anything is created.
func readIntentions(t *terminal, files []string) ([]*api.Intention, error) {
	if len(files) == 0 {
		return nil, errors.New("-file needs at least one file")
	}
	intentions := make([]*api.Intention, len(files))
	for i, file := range files {
		intentions[i] = new(api.Intention)
		if err := t.readJSON(file, intentions[i]); err != nil {
			return nil, err
		}
		if len(intentions[i].Permissions) > 0 {
			return nil, fmt.Errorf("%s: an intention with Permissions needs a service-intentions config entry", file)
		}
	}
	return intentions, nil
}

//nolint:staticcheck // Only the routes by ID refuse a duplicate and keep metadata.
func putIntention(ctx context.Context, t *terminal, h *httpFlags, connect *api.Connect, intention *api.Intention, replace bool) (err error) {
	var old *api.Intention
	if replace {
		if old, err = intentionBetween(h.query(ctx), connect, intention.SourceName, intention.DestinationName); err != nil {
			return err
		}
	}
	switch {
	case old == nil:
		if _, _, err = connect.IntentionCreate(intention, h.write(ctx)); err != nil {
			return err
		}
		t.printf("Created: %s", printable(intention.String()))
	case old.ID == "": // it was written as a config entry
		_, err = connect.IntentionUpsert(intention, h.write(ctx))
	default:
		intention.ID = old.ID
		_, err = connect.IntentionUpdate(intention, h.write(ctx))
	}
	return err
}

func matchingIntentions(q *api.QueryOptions, connect *api.Connect, by api.IntentionMatchType, name string) ([]*api.Intention, error) {
	matches, _, err := connect.IntentionMatch(&api.IntentionMatch{By: by, Names: []string{name}}, q)
	return matches[name], err
}

// intentionBetween returns the intention with exactly these ends, or nil.
func intentionBetween(q *api.QueryOptions, connect *api.Connect, source, destination string) (*api.Intention, error) {
	matches, err := matchingIntentions(q, connect, api.IntentionMatchDestination, destination)
	for _, m := range matches {
		if m.SourceName == source && m.DestinationName == destination && m.SourcePeer == "" {
			return m, nil
		}
	}
	return nil, err
}

// findIntention returns the intention that the arguments name, by ID or by its ends.
func findIntention(q *api.QueryOptions, connect *api.Connect, args []string) (found *api.Intention, err error) {
	var described string
	switch len(args) {
	case 1:
		described = fmt.Sprintf("ID %q", args[0])
		found, _, err = connect.IntentionGet(args[0], q) //nolint:staticcheck // The only way to read by ID.
	case 2:
		described = fmt.Sprintf("source %q and destination %q", args[0], args[1])
		found, err = intentionBetween(q, connect, withoutDefaultNamespace(args[0]), withoutDefaultNamespace(args[1]))
	default:
		return nil, errors.New("command requires exactly 1 or 2 arguments")
	}
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, failf("Error: Intention with %s not found.", described)
	}
	return found, nil
}

func intentionDeleteCommand() command {
	return command{name: "delete", summary: "Deletes an intention", args: "SRC DST | ID", setup: func(f *flags) action {
		h := f.server()
		return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, args []string) error {
			connect := client.Connect()
			found, err := findIntention(h.query(ctx), connect, args)
			if err != nil {
				return err
			}
			if found.ID == "" {
				_, err = connect.IntentionDeleteExact(found.SourceName, found.DestinationName, h.write(ctx))
			} else {
				_, err = connect.IntentionDelete(found.ID, h.write(ctx)) //nolint:staticcheck // It has an ID.
			}
			if err != nil {
				return failf("Error deleting the intention: %w", err)
			}
			t.printf("Intention deleted.")
			return nil
		})
	}}
}

func intentionGetCommand() command {
	return command{name: "get", summary: "Shows an intention", args: "SRC DST | ID", setup: func(f *flags) action {
		h := f.server()
		return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, args []string) error {
			found, err := findIntention(h.query(ctx), client.Connect(), args)
			if err != nil {
				return err
			}
			rows := [][]string{
				{"Source:", found.SourceString()}, {"Destination:", found.DestinationString()},
				{"Action:", string(found.Action)}, {"ID:", found.ID}, {"Description:", found.Description},
			}
			rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
			for _, key := range slices.Sorted(maps.Keys(found.Meta)) {
				rows = append(rows, []string{"Meta[" + key + "]:", found.Meta[key]})
			}
			return t.printTable(append(rows, []string{"Created At:", found.CreatedAt.Local().Format(time.RFC850)}))
		})
	}}
}

func intentionCheckCommand() command {
	return command{
		name:      "check",
		summary:   "Says whether a connection would be allowed",
		args:      "SRC DST",
		help:      "The exit code is 0 if it is allowed, 1 if it is denied and 2 on an error.",
		usageCode: 2,
		setup: func(f *flags) action {
			h := f.server()
			return func(ctx context.Context, t *terminal, args []string) error {
				if len(args) != 2 {
					return exitf(2, "Error: command requires exactly two arguments: src and dst")
				}
				client, err := h.client()
				if err != nil {
					return exitf(2, "%w", err)
				}
				check := &api.IntentionCheck{Source: args[0], Destination: args[1], SourceType: api.IntentionSourceConsul}
				allowed, _, err := client.Connect().IntentionCheck(check, h.query(ctx))
				if err != nil {
					return exitf(2, "Error checking the connection: %w", err)
				}
				if !allowed {
					t.printf("Denied")
					return exitCode(1)
				}
				t.printf("Allowed")
				return nil
			}
		},
	}
}

func intentionMatchCommand() command {
	return command{name: "match", summary: "Lists a service's intentions in the order they apply", args: "SRC|DST", setup: func(f *flags) action {
		h := f.server()
		source := f.Bool("source", false, "The service is the source.")
		destination := f.Bool("destination", false, "The service is the destination. This is the default.")
		return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, args []string) error {
			by := api.IntentionMatchDestination
			switch {
			case len(args) != 1:
				return errors.New("command requires exactly one argument: src or dst")
			case *source && *destination:
				return errors.New("only one of -source or -destination may be specified")
			case *source:
				by = api.IntentionMatchSource
			}
			matches, err := matchingIntentions(h.query(ctx), client.Connect(), by, args[0])
			if err != nil {
				return failf("Error matching the connection: %w", err)
			}
			for _, match := range matches {
				t.printf("%s", printable(match.String()))
			}
			return nil
		})
	}}
}

func intentionListCommand() command {
	return command{name: "list", summary: "Lists all intentions", setup: func(f *flags) action {
		h := f.server()
		return h.withClient(func(ctx context.Context, t *terminal, client *api.Client, _ []string) error {
			intentions, _, err := client.Connect().Intentions(h.query(ctx))
			if err != nil {
				return failf("Failed to retrieve the intentions list: %w", err)
			}
			if len(intentions) == 0 {
				return exitf(2, "There are no intentions.")
			}
			rows := [][]string{{"ID", "Source", "Action", "Destination", "Precedence"}}
			for _, i := range intentions {
				rows = append(rows, []string{i.ID, i.SourceString(), string(i.Action), i.DestinationString(), strconv.Itoa(i.Precedence)})
			}
			return t.printTable(rows)
		})
	}}
}
