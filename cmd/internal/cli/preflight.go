package cli

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/cmd/internal/preflight"
)

func preflightCommand() command {
	return command{
		name: "preflight", summary: "Says what a move from Consul would carry over, and what not", setup: preflightMove,
		help: "It examines a running Consul or one of its snapshots, a node's config files, or both:\n\n" +
			"  muster preflight -from=127.0.0.1:8500 -config-dir=/etc/consul.d\n\n" +
			"It needs no Muster agent and changes nothing. The exit status is 2 if something blocks the move,\n" +
			"and 1 if it could not find out.",
	}
}

// preflightTimeout ends the wait for a Consul that has stopped answering. It leaves time for a large snapshot.
const preflightTimeout = time.Hour

func preflightMove(f *flags) action {
	source := f.consul()
	snapshot := f.String("snapshot", "", "A `file` from Consul's snapshot save, in place of -from.")
	files := f.list("config-file", "A config `file` of one node.")
	dirs := f.list("config-dir", "A `directory` of that node's config files.")
	dataDir := f.String("data-dir", "", "The data `directory`, for files that leave it to the agent's command line.")
	format := f.choice("format", "The `format` of the report.", "pretty", "json")
	return func(ctx context.Context, t *terminal, _ []string) error {
		var opts preflight.Options
		for _, path := range *files {
			opts.AgentArgs = append(opts.AgentArgs, "-config-file="+path)
		}
		for _, path := range *dirs {
			opts.AgentArgs = append(opts.AgentArgs, "-config-dir="+path)
		}
		if len(opts.AgentArgs) > 0 && *dataDir != "" {
			opts.AgentArgs = append(opts.AgentArgs, "-data-dir="+*dataDir)
		}
		switch {
		case source.address != "" && *snapshot != "":
			return errors.New("give -from or -snapshot, not both")
		case source.address != "":
			opts.Consul = func(ctx context.Context, path string) (io.ReadCloser, error) {
				return source.open(ctx, request{method: http.MethodGet, path: path})
			}
		case *snapshot != "":
			file, err := os.Open(*snapshot)
			if err != nil {
				return err
			}
			defer file.Close()
			opts.Snapshot = file
		case len(opts.AgentArgs) == 0:
			return errors.New("give -from, -snapshot, -config-file or -config-dir")
		}
		ctx, stop := untilInterrupted(ctx) // so that the temporary files are removed
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
		defer cancel()
		report, err := preflight.Run(ctx, opts)
		if err != nil {
			return failf("Error: %s", printable(err.Error())) // wrapped, it would advise -http-addr
		}
		if err := printPreflight(t, &report, *format); err != nil || report.Ready {
			return err
		}
		return exitCode(2)
	}
}

func printPreflight(t *terminal, report *preflight.Report, format string) error {
	if format == "json" {
		return t.printJSON(report)
	}
	if len(report.Counts) > 0 {
		t.printf("Consul %s in %s\n", printable(strings.Join(report.Versions, ", ")), printable(report.Datacenter))
		rows := [][]string{{"Kind", "Carried", "Skipped"}}
		for _, c := range report.Counts {
			rows = append(rows, []string{c.Kind, strconv.Itoa(c.Carried), strconv.Itoa(c.Skipped)})
		}
		if err := t.printTable(rows); err != nil {
			return err
		}
		t.printf("")
	}
	for _, f := range report.Findings {
		subject := f.Kind
		if f.Name != "" {
			subject += " " + strconv.Quote(f.Name)
		}
		t.printf("%-8s %s: %s\n%8s %s", f.Severity, subject, printable(f.Problem), "", f.Remedy)
	}
	if report.Ready {
		t.printf("Nothing blocks the move.")
	} else {
		t.printf("The move is blocked.")
	}
	return nil
}
