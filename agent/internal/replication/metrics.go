package replication

import (
	"context"
	"math"

	"github.com/muster/muster/agent/internal/telemetry"
	"github.com/muster/muster/store"
)

// Measure declares the metrics. Consul's are reported by the leader alone.
func (f *Follower) Measure(to *telemetry.Registry) {
	names := map[store.ReplicatedKind]string{
		store.ReplicatedPolicies: "acl-policies", store.ReplicatedRoles: "acl-roles",
		store.ReplicatedTokens: "acl-tokens", store.ReplicatedEntries: "config-entries",
	}
	ofLeader := func(name string, pick func(store.ReplicationStatus) float64) {
		to.GaugeFunc(name, func() float64 {
			if !f.isLeading() {
				return math.NaN()
			}
			return pick(f.currentStatus())
		})
	}
	for _, kind := range f.kinds {
		ofLeader("leader.replication."+names[kind]+".index", func(s store.ReplicationStatus) float64 { return float64(s.Index) })
		ofLeader("leader.replication."+names[kind]+".status", func(s store.ReplicationStatus) float64 {
			if s.Failing || s.LastSuccess.IsZero() {
				return 0
			}
			return 1
		})
	}
	to.GaugeFunc("muster.replication.lag", func() float64 { return lagOf(f.currentStatus()).Seconds() })
	to.GaugeFunc("muster.replication.withheld", func() float64 {
		withheld, err := store.Get(context.Background(), f.store, store.Unrestricted, store.GetWithheld{})
		if err != nil {
			return math.NaN()
		}
		return float64(withheld.Count)
	})
}
