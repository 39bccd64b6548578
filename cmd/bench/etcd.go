//go:build linux

package main

import (
	"fmt"
	"io"
)

// A keyClient talks to the leader of Muster or of etcd. It is safe for concurrent use.
type keyClient interface {
	put(key, value string)
	// get is linearizable. It fails the run if there is no such key.
	get(key string) string
	io.Closer
}

// A keyWorkload keeps to the keys under a prefix.
type keyWorkload struct {
	name string
	run  func(c keyClient, prefix string) result
}

var keyWorkloads = []keyWorkload{
	{"put", func(c keyClient, prefix string) result { return putKeys(c, prefix, clients) }},
	{"put-serial", func(c keyClient, prefix string) result { return putKeys(c, prefix, 1) }},
	{"get", getKeys},
}

// compareWithEtcd keeps both clusters running throughout, and loads their leaders in turn.
func compareWithEtcd() {
	chosen := choose(keyWorkloads, func(w keyWorkload) string { return w.name })
	l := lineup{names: []string{"Muster", releaseOf(*etcd, "--version")}, pairs: []pair{{0, 1}}}

	servers := newDeployment(*subject)
	defer servers.close()
	servers.start(threeServers)
	members := newDeployment(*etcd)
	defer members.close()
	members.startEtcd()

	dialLeader := []func() keyClient{servers.dialMusterLeader, members.dialEtcdLeader}
	l.printHeader()
	for _, w := range chosen {
		l.printRow(l.compare(w.name, perSecond, func(i, round int) result {
			c := dialLeader[i]()
			defer c.Close()
			return w.run(c, fmt.Sprintf("%s/%d/", w.name, round))
		}))
	}
}

func putKeys(c keyClient, prefix string, callers int) result {
	r := sharedRate(callers, func(i int) { c.put(fmt.Sprint(prefix, i), value(i)) })
	last := r.operations - 1
	require(c.get(fmt.Sprint(prefix, last)) == value(last), "the last key has another value")
	return r
}

func getKeys(c keyClient, prefix string) result {
	keys := 500 * *scale
	parallel(clients, func(w int) {
		for k := w; k < keys; k += clients {
			c.put(fmt.Sprint(prefix, k), value(k))
		}
	})
	return sharedRate(clients, func(i int) {
		require(c.get(fmt.Sprint(prefix, i%keys)) == value(i%keys), "a key has another value")
	})
}

// sharedRate is rate for workers that have nothing of their own.
func sharedRate(workers int, op func(i int)) result {
	return rate(workers, func(int) (func(int), io.Closer) { return op, io.NopCloser(nil) })
}
