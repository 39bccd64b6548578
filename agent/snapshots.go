package agent

import (
	"math"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/cluster"
	"github.com/muster/muster/agent/internal/snapshots"
	"github.com/muster/muster/agent/internal/telemetry"
)

// startSnapshots keeps to scheduled_snapshots. On a client, which has no catalog, the schedule never runs.
func startSnapshots(tasks *tasks, live *liveConfig, place *membership, metrics *metrics, logger hclog.Logger) *snapshots.Schedule {
	cfg := live.Load()
	opts := snapshots.Options{
		Datacenter: cfg.Datacenter, Node: cfg.Node.Name, Room: snapshots.RoomBeside(cfg.DB), Logger: logger,
		Settings: func() config.ScheduledSnapshots { return live.Load().ScheduledSnapshots },
	}
	if server, ok := place.member.(*cluster.Server); ok {
		opts.CatchUp, opts.Archive = server.CatchUp, server.Archive
	} else if place.standalone != nil {
		opts.Archive = place.standalone.Archive
	} else {
		return snapshots.New(opts)
	}
	saveTime, failures := metrics.Timer("muster.snapshots.save_time"), metrics.Counter("muster.snapshots.failures")
	opts.Observe = func(took time.Duration, err error) {
		if err != nil {
			failures.Add(1)
		} else {
			saveTime.Record(took)
		}
	}
	schedule := snapshots.New(opts)
	watchSchedule(metrics.Registry, schedule)
	tasks.run(schedule.Run)
	return schedule
}

func watchSchedule(r *telemetry.Registry, schedule *snapshots.Schedule) {
	r.GaugeFunc("muster.snapshots.age", func() float64 {
		if last := schedule.Status().Last; !last.IsZero() {
			return time.Since(last).Seconds()
		}
		return math.NaN()
	})
	r.GaugeFunc("muster.snapshots.overdue", func() float64 { return oneIf(schedule.Status().Overdue(time.Now())) })
}
