package gossip

import (
	"sync"
	"testing"
)

// Under the race detector, this fails if a query can meet a change of tags.
func TestQueriesGoOnWhileTheTagsChange(t *testing.T) {
	p := openServer(t, "dc1", false, func(o *Options) { o.Profile.Syncing, o.OnSyncAsked = true, func() {} })
	if !p.Self().Syncing {
		t.Fatal("it does not start out syncing")
	}
	p.Synced()
	var announcing sync.WaitGroup
	announcing.Go(func() { p.announceSynced(t.Context()) })
	for range 100 {
		if err := p.AskToSync([]string{"other"}); err != nil {
			t.Error(err)
		}
	}
	announcing.Wait()
}
