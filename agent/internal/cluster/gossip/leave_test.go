package gossip

import (
	"io"
	"net"
	"sync"
	"testing"
)

func TestAJoinUnderWayDoesNotUndoALeave(t *testing.T) {
	stayer := openServer(t, "dc1", false)
	leaver := openServer(t, "dc1", false, func(o *Options) { o.Name, o.Profile.ID = "s2", "two" })
	address := gossipAddressOf(stayer.serf)
	if err := leaver.Join(address); err != nil {
		t.Fatal(err)
	}
	// The second join goes through a relay, which passes nothing on until the leave has been started.
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var calls, relaying sync.WaitGroup
	defer relaying.Wait()
	defer relay.Close()
	leave := sync.OnceFunc(func() {
		calls.Go(func() {
			if err := leaver.Leave(); err != nil {
				t.Error(err)
			}
		})
	})
	relaying.Go(func() {
		for from, err := relay.Accept(); err == nil; from, err = relay.Accept() {
			leave()
			to, err := net.Dial("tcp", address)
			if err != nil {
				t.Error(err)
				return
			}
			for _, pair := range [][2]net.Conn{{from, to}, {to, from}} {
				relaying.Go(func() {
					defer pair[0].Close()
					_, _ = io.Copy(pair[0], pair[1])
				})
			}
		}
	})
	if err := leaver.Join(relay.Addr().String()); err != nil {
		t.Error(err)
	}
	leave()
	calls.Wait()
	if status := leaver.Self().Status; status == Failed || status == Alive {
		t.Errorf("after leaving, it takes itself for %v", status)
	}
}
