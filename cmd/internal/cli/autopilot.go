package cli

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"
)

func autopilotCommand() command {
	return command{name: "autopilot", summary: "Inspects and configures the care of servers", subcommands: []command{
		{name: "get-config", summary: "Prints autopilot's settings", setup: autopilotGetConfig},
		{
			name: "set-config", summary: "Changes autopilot's settings", setup: autopilotSetConfig,
			help: "A setting that is not given keeps its value.",
		},
		{name: "state", summary: "Prints each server's health", setup: autopilotState},
	}}
}

func autopilotGetConfig(f *flags) action {
	h := f.server()
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, _ []string) error {
		conf, err := c.Operator().AutopilotGetConfiguration(h.query(ctx))
		if err != nil {
			return failf("Error querying Autopilot configuration: %w", err)
		}
		t.printf("CleanupDeadServers = %v", conf.CleanupDeadServers)
		t.printf("LastContactThreshold = %v", conf.LastContactThreshold)
		t.printf("MaxTrailingLogs = %v", conf.MaxTrailingLogs)
		t.printf("MinQuorum = %v", conf.MinQuorum)
		t.printf("ServerStabilizationTime = %v", conf.ServerStabilizationTime)
		t.printf("RedundancyZoneTag = %q", conf.RedundancyZoneTag)
		t.printf("DisableUpgradeMigration = %v", conf.DisableUpgradeMigration)
		t.printf("UpgradeVersionTag = %q", conf.UpgradeVersionTag)
		return nil
	})
}

func autopilotSetConfig(f *flags) action {
	h, apply := f.server(), autopilotFlags(f)
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, _ []string) error {
		conf, err := c.Operator().AutopilotGetConfiguration(h.query(ctx))
		if err != nil {
			return failf("Error querying for Autopilot configuration: %w", err)
		}
		apply(conf)
		updated, err := c.Operator().AutopilotCASConfiguration(conf, h.write(ctx))
		if err != nil {
			return failf("Error setting Autopilot configuration: %w", err)
		}
		if !updated {
			return failf("Configuration could not be atomically updated, please try again")
		}
		t.printf("Configuration updated!")
		return nil
	})
}

// autopilotFlags declares the settings, and returns a function that applies those that were given.
func autopilotFlags(f *flags) func(*api.AutopilotConfiguration) {
	cleanup := f.explicitBool("cleanup-dead-servers", "Whether to remove dead servers: `true|false`.")
	lastContact := f.Duration("last-contact-threshold", 0, "How long a healthy server may go without hearing from the leader.")
	trailing := f.Uint64("max-trailing-logs", 0, "The `number` of entries that a healthy server may be behind by.")
	quorum := f.Uint("min-quorum", 0, "The `number` of servers below which dead ones are not removed.")
	stabilization := f.Duration("server-stabilization-time", 0, "How long a new server must be healthy before it votes.")
	noMigration := f.explicitBool("disable-upgrade-migration", "Stored, but acted on only by Consul Enterprise: `true|false`.")
	zoneTag := f.String("redundancy-zone-tag", "", "Stored, but acted on only by Consul Enterprise.")
	versionTag := f.String("upgrade-version-tag", "", "Stored, but acted on only by Consul Enterprise.")
	return func(conf *api.AutopilotConfiguration) {
		setIfGiven(f, "cleanup-dead-servers", &conf.CleanupDeadServers, *cleanup)
		setIfGiven(f, "last-contact-threshold", &conf.LastContactThreshold, api.NewReadableDuration(*lastContact))
		setIfGiven(f, "max-trailing-logs", &conf.MaxTrailingLogs, *trailing)
		setIfGiven(f, "min-quorum", &conf.MinQuorum, *quorum)
		setIfGiven(f, "server-stabilization-time", &conf.ServerStabilizationTime, api.NewReadableDuration(*stabilization))
		setIfGiven(f, "disable-upgrade-migration", &conf.DisableUpgradeMigration, *noMigration)
		setIfGiven(f, "redundancy-zone-tag", &conf.RedundancyZoneTag, *zoneTag)
		setIfGiven(f, "upgrade-version-tag", &conf.UpgradeVersionTag, *versionTag)
	}
}

func autopilotState(f *flags) action {
	h := f.server()
	format := f.choice("format", "The output `format`.", "pretty", "json")
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, _ []string) error {
		state, err := c.Operator().AutopilotState(h.query(ctx))
		if err != nil {
			return failf("Error querying Autopilot state: %w", err)
		}
		if *format == "json" {
			return t.printJSON(state)
		}
		t.printf("Healthy:                      %t", state.Healthy)
		t.printf("Failure Tolerance:            %d", state.FailureTolerance)
		t.printf("Optimistic Failure Tolerance: %d", state.OptimisticFailureTolerance)
		t.printf("Leader:                       %s", state.Leader)
		t.printf("Voters:")
		for _, id := range state.Voters {
			t.printf("   %s", id)
		}
		t.printf("Servers:")
		for _, id := range slices.Sorted(maps.Keys(state.Servers)) {
			printAutopilotServer(t, state.Servers[id])
		}
		return nil
	})
}

func printAutopilotServer(t *terminal, s api.AutopilotServer) {
	t.printf("   %s", s.ID)
	for _, field := range [][2]string{
		{"Name", s.Name}, {"Address", s.Address}, {"Version", s.Version}, {"Status", string(s.Status)},
		{"Node Type", string(s.NodeType)}, {"Node Status", s.NodeStatus}, {"Healthy", strconv.FormatBool(s.Healthy)},
		{"Last Contact", s.LastContact.Duration().String()},
		{"Last Term", strconv.FormatUint(s.LastTerm, 10)}, {"Last Index", strconv.FormatUint(s.LastIndex, 10)},
	} {
		t.printf("      %-17s%s", field[0]+":", printable(field[1]))
	}
	if len(s.Meta) > 0 {
		t.printf("      Meta")
	}
	for _, key := range slices.Sorted(maps.Keys(s.Meta)) {
		t.printf("         %q: %q", key, s.Meta[key])
	}
}
