package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/agent"
)

func doctorCommand() command {
	return command{
		name: "doctor", summary: "Looks for trouble, and says what to do about it", setup: doctor, usageCode: len(pluginStates) - 1,
		help: "It asks the agent. Given -db or -data-dir it examines that file instead, or, with -http-addr\n" +
			"as well, only if the agent is down. The exit status is that of a monitoring plugin:\n" +
			"0 for OK, 1 for a warning, 2 for a critical finding, 3 if it could not tell.",
	}
}

// pluginStates are in the order of their exit codes.
var pluginStates = []string{"ok", "warning", "critical", "unknown"}

func doctor(f *flags) action {
	d := f.database()
	format := f.choice("format", "The output `format`.", "pretty", "json")
	expiry := f.Duration("expiry", 30*24*time.Hour, "Warn of a certificate that ends within this `duration`.")
	timeout := f.Duration("timeout", time.Minute, "Give up on an agent that has not answered after this `duration`.")
	return func(ctx context.Context, t *terminal, _ []string) error {
		diagnosis, err := diagnose(ctx, d, agent.DiagnoseOptions{CertificateNotice: *expiry}, *timeout)
		if err != nil {
			diagnosis = agent.Diagnosis{Status: "unknown", Findings: []agent.Finding{{Check: "doctor", Severity: "unknown", Problem: err.Error()}}}
		}
		if *format == "json" {
			err = t.printJSON(diagnosis)
		} else {
			err = printDiagnosis(t, diagnosis)
		}
		code := slices.Index(pluginStates, string(diagnosis.Status))
		if err != nil || code < 0 {
			return &failure{code: len(pluginStates) - 1, err: err}
		}
		return exitCode(code)
	}
}

func diagnose(ctx context.Context, d *databaseFlags, opts agent.DiagnoseOptions, timeout time.Duration) (diagnosis agent.Diagnosis, err error) {
	if d.path() != "" && d.agent.address == "" {
		return agent.DiagnoseFile(ctx, d.path(), opts)
	}
	asking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	params := url.Values{"expiry": {opts.CertificateNotice.String()}}
	err = d.agent.call(asking, request{method: http.MethodGet, path: "/v1/muster/doctor", params: params}, &diagnosis)
	if err == nil || statusOf(err) != 0 {
		return diagnosis, err
	}
	address, cause := unreachable(err)
	if cause == nil && asking.Err() == nil {
		return diagnosis, err
	} else if cause == nil {
		address, cause = d.agent.agentAddress(), fmt.Errorf("no answer within %v", timeout)
	}
	down := agent.Finding{
		Check: "agent", Severity: "critical", Problem: fmt.Sprintf("no agent at %s: %v", address, cause),
		Advice: "Start it, or set -http-addr. If it stopped by itself, the end of its log says why.",
	}
	if d.path() == "" {
		down.Advice += " Give -data-dir or -db to have its file examined."
	} else if diagnosis, err = agent.DiagnoseFile(ctx, d.path(), opts); err != nil {
		diagnosis.Findings = []agent.Finding{{Check: "integrity", Severity: "unchecked", Problem: err.Error()}}
	}
	return agent.Diagnosis{Status: down.Severity, Findings: append([]agent.Finding{down}, diagnosis.Findings...)}, nil
}

// printDiagnosis starts with a summary, as a monitoring system shows only the first line.
func printDiagnosis(t *terminal, d agent.Diagnosis) error {
	var troubled []string
	var rows [][]string
	for _, f := range d.Findings {
		rows = append(rows, []string{string(f.Severity), f.Check, f.Problem})
		if f.Advice != "" {
			rows = append(rows, []string{"", "", "-> " + f.Advice})
		}
		if slices.Index(pluginStates, string(f.Severity)) > 0 {
			troubled = append(troubled, f.Check)
		}
	}
	summary := "nothing found"
	if d.Status == "unknown" && len(d.Findings) > 0 {
		summary, rows = printable(d.Findings[0].Problem), nil
	} else if len(troubled) > 0 {
		summary = strings.Join(slices.Compact(troubled), ", ")
	}
	t.printf("MUSTER %s: %s", strings.ToUpper(string(d.Status)), summary)
	return t.printTable(rows)
}
