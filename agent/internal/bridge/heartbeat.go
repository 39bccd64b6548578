package bridge

import (
	"context"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/agent/internal/loop"
	"github.com/muster/muster/store"
)

const (
	// Consul ends a session twice its TTL after the last renewal, so after 20 s of silence.
	heartbeatTTL      = "10s"
	heartbeatInterval = 2 * time.Second
	// heartbeatTimeout leaves time to try another server, and turns the other calls from one that hangs.
	heartbeatTimeout = 4 * time.Second
)

// heartbeat holds a session in Consul. By its end, a guard on that side can tell that the bridge is cut.
func (l *link) heartbeat(ctx context.Context) {
	var id string
	for {
		var err error
		bounded, cancel := context.WithTimeout(ctx, heartbeatTimeout)
		if id != "" {
			_, err = l.consul.put(bounded, "/v1/session/renew/"+id, nil, nil)
		}
		if id == "" || statusOf(err) == http.StatusNotFound {
			id, err = l.newHeartbeat(bounded)
		}
		cancel()
		if err != nil {
			l.report(ctx, "the heartbeat", err.Error())
		} else {
			l.report(ctx, "the heartbeat")
		}
		if !loop.Sleep(ctx, heartbeatInterval) {
			return
		}
	}
}

func (l *link) newHeartbeat(ctx context.Context) (string, error) {
	answer, err := l.consul.put(ctx, "/v1/session/create", nil, newSession{Name: store.HeartbeatSession, TTL: heartbeatTTL})
	if err != nil {
		return "", err
	}
	var session struct{ ID string }
	err = json.Unmarshal(answer, &session)
	return session.ID, err
}
