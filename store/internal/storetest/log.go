package storetest

import (
	"context"
	"slices"
	"testing"

	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
)

// laterTags are unknown to the first release.
var laterTags = []string{"assuming/1", "attributed/1", string(mesh.TrackedEntries), string(mesh.CheckedEntries), string(mesh.GatewayEntries)}

// A Log applies each entry to a leader and a follower at once.
type Log struct {
	Leader, Follower Store
	Index            uint64
	// Entries are all that were applied.
	Entries []engine.LogEntry
	// Older makes the follower one that knows only the first release's tags.
	Older bool
	// FirstAttempts marks each request as one that has not been sent before.
	FirstAttempts bool
	// Deposed is the error, if any, of confirming the leader.
	Deposed error
	// Overtake, if set, runs between a command's admission and its place in the log. Around wraps its apply.
	Overtake func()
	Around   func(apply func())
}

func NewLog(t testing.TB) *Log {
	replica := func(o *assembly.Options) { o.Standalone = false }
	return &Log{Leader: Open(t, replica), Follower: Open(t, replica)}
}

func (l *Log) serverWithout(tag string) string {
	if l.Older && slices.Contains(laterTags, tag) {
		return "follower"
	}
	return ""
}

func (l *Log) append(m engine.Message, request string) engine.Outcome {
	l.Leader.T.Helper()
	if l.serverWithout(m.Tag) != "" {
		l.Leader.T.Fatal("an older server was sent a tag that would stop it")
	}
	data, err := l.Leader.EncodeEntry(m, request)
	l.Leader.Check(err)
	l.Index++
	entries := []engine.LogEntry{{Index: l.Index, Data: data}}
	l.Entries = append(l.Entries, entries...)
	_, err = l.Follower.ApplyLog(context.Background(), entries)
	l.Leader.Check(err)
	outcomes, err := l.Leader.ApplyLog(context.Background(), entries)
	l.Leader.Check(err)
	return outcomes[0][0]
}

// AppendUnchecked does what a leader of the first release would with a command.
func (l *Log) AppendUnchecked(c engine.Command, request string) engine.Outcome {
	l.Leader.T.Helper()
	m, err := engine.EncodeCommand(c)
	l.Leader.Check(err)
	return l.append(m, request)
}

func (l *Log) Submit(p model.Permit, c engine.Command, request string) (any, error) {
	return l.Leader.Submit(context.Background(), p, c, &engine.Log{
		Request:       request,
		FirstAttempt:  l.FirstAttempts,
		ServerWithout: l.serverWithout,
		Verify:        func(context.Context) error { return l.Deposed },
		Commit: func(_ context.Context, m engine.Message, precondition func() error) (any, error) {
			if l.Overtake != nil {
				l.Overtake()
			}
			if precondition != nil {
				if err := precondition(); err != nil {
					return nil, err
				}
			}
			var outcome engine.Outcome
			apply := func() { outcome = l.append(m, request) }
			if l.Around != nil {
				l.Around(apply)
			} else {
				apply()
			}
			if outcome.Err != nil {
				return nil, outcome.Err
			}
			return outcome.Result, nil
		},
	})
}
