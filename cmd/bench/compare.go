//go:build linux

package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// A lineup names the contestants of a table, and says between which of them there are ratios.
type lineup struct {
	names []string
	pairs []pair
}

// A pair is the places of two contestants in a lineup.
type pair struct{ ours, theirs int }

// A comparison has the medians of one workload, in the order of the lineup.
type comparison struct {
	name, unit string
	medians    []result
}

// ratio is above 1 if ours is better.
func (c comparison) ratio(p pair) float64 {
	ours, theirs := c.medians[p.ours].value, c.medians[p.theirs].value
	if c.unit == perSecond {
		return ours / theirs
	}
	return theirs / ours
}

// compare has the contestants take turns, so that all meet the same noise. Every other round is in
// reverse, since a disk that has just been busy is slower.
func (l lineup) compare(name, unit string, run func(contestant, round int) result) comparison {
	n := len(l.names)
	values, tails := make([][]float64, n), make([][]time.Duration, n)
	for round := range *rounds {
		for i := range n {
			if round%2 == 1 {
				i = n - 1 - i
			}
			r := run(i, round)
			values[i], tails[i] = append(values[i], r.value), append(tails[i], r.p99)
		}
	}
	c := comparison{name: name, unit: unit}
	for i := range n {
		c.medians = append(c.medians, result{value: percentile(values[i], 50), p99: percentile(tails[i], 50)})
	}
	return c
}

// compareWithPeer runs the workloads on the agent in each mode, and on the peer if there is one.
func compareWithPeer(modes []string) {
	type contestant struct{ binary, mode string }
	var contestants []contestant
	for _, mode := range modes {
		require(mode == standalone || mode == server || mode == cluster, "bad -mode %q", mode)
		contestants = append(contestants, contestant{*subject, mode})
	}
	l, peerName := lineup{names: slices.Clone(modes)}, ""
	if *peer != "" {
		peerName = releaseOf(*peer, "version")
		var peerModes []string
		for ours, mode := range modes {
			if mode == standalone && strings.HasPrefix(peerName, "Consul") {
				mode = server // the nearest that it has
			}
			if !slices.Contains(peerModes, mode) {
				peerModes = append(peerModes, mode)
				contestants, l.names = append(contestants, contestant{*peer, mode}), append(l.names, peerName+", "+mode)
			}
			l.pairs = append(l.pairs, pair{ours, len(modes) + slices.Index(peerModes, mode)})
		}
	}

	chosen := choose(workloads, func(w workload) string { return w.name })
	l.printHeader()
	var all []comparison
	for _, w := range chosen {
		c := l.compare(w.name, w.unit, func(i, _ int) result { return onFresh(contestants[i].binary, contestants[i].mode, w.run) })
		l.printRow(c)
		all = append(all, c)
	}
	if *chart != "" && *peer != "" {
		must(os.WriteFile(*chart, l.drawChart(peerName, all), 0o644))
	}
}

// releaseOf returns the product and version that a binary prints first: "Consul 1.7.3" for "Consul v1.7.3",
// and "etcd 3.4.23" for "etcd Version: 3.4.23".
func releaseOf(binary, versionArg string) string {
	output, err := exec.Command(binary, versionArg).Output()
	require(err == nil, "%s %s: %v", binary, versionArg, err)
	line, _, _ := strings.Cut(string(output), "\n")
	words := strings.Fields(line)
	require(len(words) > 1, "%s gives no version: %q", binary, line)
	return words[0] + " " + strings.TrimPrefix(words[len(words)-1], "v")
}
