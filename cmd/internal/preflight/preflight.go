// Package preflight says what a move from Consul would carry over, what it would not, and what to do about each.
//
// It rehearses the move: Consul's snapshot is restored into a temporary database, which is then held to
// the checks that an agent would make. It only reads from Consul, and asks no Muster agent.
package preflight

import (
	"cmp"
	"context"
	"io"
	"slices"
)

// A Getter returns the body of a 200 for a path of Consul's HTTP API. Any other status is an api.StatusError.
type Getter func(ctx context.Context, path string) (io.ReadCloser, error)

// Options say what to examine. Consul and Snapshot exclude each other.
type Options struct {
	Consul   Getter
	Snapshot io.Reader
	// AgentArgs are the flags that name one node's config files.
	AgentArgs []string
}

// A Severity says how much a finding matters.
type Severity string

// The severities, gravest first.
const (
	// Blocker is something that works with Consul, and would be lost or would stop the move.
	Blocker Severity = "blocker"
	// Warning is something that changes, or that makes the move less safe.
	Warning Severity = "warning"
	// Note is something to know.
	Note Severity = "note"
)

// A Report holds no secret.
type Report struct {
	// Ready means that no finding is a blocker.
	Ready bool
	// Datacenter and Versions are Consul's, as far as they are known.
	Datacenter string
	Versions   []string
	Counts     []Count
	// Findings are in the order of their severities.
	Findings []Finding
}

// A Count is about one kind of object, in the plural.
type Count struct {
	Kind             string
	Carried, Skipped int
}

// A Finding is about the object with that Name, or without one about its whole Kind.
type Finding struct {
	Severity        Severity
	Kind, Name      string
	Problem, Remedy string
}

func (r *Report) add(severity Severity, kind, name, problem, remedy string) {
	r.Findings = append(r.Findings, Finding{severity, kind, name, problem, remedy})
}

// Run examines what it is given. An error means that it could not, and not that something is in the way of a move.
func Run(ctx context.Context, opts Options) (Report, error) {
	var r Report
	var err error
	switch {
	case opts.Consul != nil:
		err = r.examineCluster(ctx, opts.Consul)
	case opts.Snapshot != nil:
		err = r.examineSnapshot(ctx, opts.Snapshot)
		r.add(Note, "snapshot", "", "it does not show failed members, other datacenters or Consul's edition", "Run this with -from as well.")
	}
	if err != nil {
		return Report{}, err
	}
	r.examineVersions()
	if len(opts.AgentArgs) > 0 {
		r.examineConfig(ctx, opts.AgentArgs)
	}
	order := []Severity{Blocker, Warning, Note}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity))
	})
	r.Ready = len(r.Findings) == 0 || r.Findings[0].Severity != Blocker
	return r, ctx.Err()
}
