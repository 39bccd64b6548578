package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/cmd/internal/pause"
)

// filePollInterval is the time between two polls of the files. Polling works where inotify and its like
// do not: on network mounts, through symlinks that are repointed, and in folders that are replaced.
const filePollInterval = 500 * time.Millisecond

// watchFiles sends on edited when the files have changed and then been left alone for the coalesce
// interval, so that a half-written file, or a certificate without its new key, is not read. changes is
// [config.Reading.Changes]. stop ends the watch and waits.
func watchFiles(ctx context.Context, settings config.AutoReload, changes func() string) (edited <-chan struct{}, stop func()) {
	if !settings.Enabled {
		return nil, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	notices := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		var last string
		var due time.Time // zero once last has been reported, so that a faulty file is tried only once
		for pause.For(ctx, filePollInterval) {
			if now := changes(); now != last {
				last, due = now, time.Now().Add(settings.CoalesceInterval)
			}
			if last == "" || due.IsZero() || time.Now().Before(due) {
				continue
			}
			due = time.Time{}
			select {
			case notices <- struct{}{}:
			case <-ctx.Done():
			}
		}
	})
	return notices, func() { cancel(); running.Wait() }
}
