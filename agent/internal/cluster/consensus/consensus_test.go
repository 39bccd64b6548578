package consensus

import (
	"net"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

type plainLayer struct{ net.Listener }

func (plainLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", string(address), timeout)
}

func TestAPipelineThatNobodyReadsTakesAFewMoreMessages(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	transport := newTransport(Options{Layer: plainLayer{listener}, Locate: func(string) string { return "" }, Logger: hclog.NewNullLogger()}, &storage{syncing: new(syncingLog)}, nil)
	defer transport.Close()
	pipeline, err := transport.AppendEntriesPipeline("self", transport.LocalAddr())
	if err != nil {
		t.Fatal(err)
	}
	defer pipeline.Close()
	defer time.AfterFunc(time.Minute, func() { pipeline.Close() }).Stop()

	for i := range 16 {
		if _, err := pipeline.AppendEntries(new(raft.AppendEntriesRequest), new(raft.AppendEntriesResponse)); err != nil {
			t.Fatalf("message %d: %v", i, err)
		}
	}
}
