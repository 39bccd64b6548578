//go:build linux

// Command bench measures an agent binary from outside, with real processes on loopback.
//
// It runs workloads against the binary and against a peer, turn by turn on fresh agents, and prints
// how many times better the binary is. Every workload checks the answers that it times. With
// -etcd it compares three servers with three members of etcd instead, and with -capacity it runs the
// binary alone through scenarios of size.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

var (
	subject  = flag.String("agent", "", "binary under test (required)")
	peer     = flag.String("peer", "", "Consul or Muster binary to compare with; without one, only the agent's figures are printed")
	modes    = flag.String("mode", "standalone,server", "comma-separated: standalone, server and cluster")
	only     = flag.String("workload", "", "comma-separated workloads or scenarios (default all)")
	rounds   = flag.Int("rounds", 5, "runs of each workload; the median counts")
	scale    = flag.Int("scale", 1, "multiplies the data that each workload starts with")
	duration = flag.Duration("time", 2*time.Second, "length of each timed load")
	chart    = flag.String("chart", "", "SVG `file` to draw the ratios in")
	etcd     = flag.String("etcd", "", "etcd `binary` to compare keys with, in place of -peer")
	capacity = flag.Bool("capacity", false, "run the scenarios of size, not the workloads")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	defer catch(&err)
	require(*subject != "" && *rounds > 0 && *scale > 0, "give -agent, and a positive -rounds and -scale")
	switch {
	case *capacity:
		runScenarios()
	case *etcd != "":
		compareWithEtcd()
	default:
		compareWithPeer(strings.Split(*modes, ","))
	}
	return nil
}

func choose[T any](all []T, nameOf func(T) string) (chosen []T) {
	if *only == "" {
		return all
	}
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.IndexFunc(all, func(item T) bool { return nameOf(item) == name })
		require(i >= 0, "unknown workload %q", name)
		chosen = append(chosen, all[i])
	}
	return chosen
}

func onFresh[T any](binary, mode string, use func(*deployment) T) T {
	d := newDeployment(binary)
	defer d.close()
	d.start(mode)
	return use(d)
}

// A failure is the panic value that ends a run. catch turns it into an error.
type failure struct{ error }

func require(ok bool, format string, args ...any) {
	if !ok {
		panic(failure{fmt.Errorf(format, args...)})
	}
}

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case failure:
		*err = r.error
	default:
		panic(r)
	}
}
