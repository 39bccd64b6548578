package engine

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/muster/muster/store/internal/model"
)

// attributedTag is that of a line whose changes are recorded. Which changes there are, and which rows
// make room for them, is part of its effect: to alter either is to take a new tag.
const attributedTag = "attributed/1"

// changesSchema is the migration with the tables that such lines fill.
const changesSchema = 11

// maxRequesterField bounds each thing that an agent says of a request, in bytes.
const maxRequesterField = 128

// A Requester says where a request came from, in the word of the agent that took it.
type Requester struct {
	// Address is the caller's.
	Address string `json:",omitzero"`
	// Node and Datacenter are the agent's.
	Node       string `json:",omitzero"`
	Datacenter string `json:",omitzero"`
}

type requesterKey struct{}

// WithRequester returns a context whose commands are recorded as coming from r.
func WithRequester(ctx context.Context, r Requester) context.Context {
	return context.WithValue(ctx, requesterKey{}, &r)
}

// RequesterOf returns the zero value for what an agent does by itself.
func RequesterOf(ctx context.Context) Requester {
	if r, ok := ctx.Value(requesterKey{}).(*Requester); ok {
		return *r
	}
	return Requester{}
}

// An Attribution is all that a replica needs to record a command's changes. The leader makes it, so no
// replica looks at its own clock or settings.
type Attribution struct {
	// At is Unix milliseconds.
	At int64
	// Keep is how many changes there may be.
	Keep     int
	Accessor string
	// The Datacenter is empty if it is the leader's own.
	Requester
}

// attribute returns nil if this agent is set to record no changes.
func (e *Engine) attribute(ctx context.Context, p model.Permit) *Attribution {
	if e.opts.KeepChanges <= 0 {
		return nil
	}
	bounded := func(text string) string { return model.Truncate(strings.ToValidUTF8(text, ""), maxRequesterField) }
	from := RequesterOf(ctx)
	if from.Datacenter == e.Node().Datacenter {
		from.Datacenter = ""
	}
	from = Requester{bounded(from.Address), bounded(from.Node), bounded(from.Datacenter)}
	return &Attribution{At: e.clock.now(), Keep: e.opts.KeepChanges, Accessor: model.AccessorOf(p), Requester: from}
}

// An attributed is what a line with [attributedTag] has besides the body, which is that of Tag. Nesting
// the body instead would have every server parse it once more.
type attributed struct {
	Tag string
	Attribution
}

// MarshalText joins the fields with bars, which takes a fraction of the time that an object does.
// Only the last may have a bar of its own.
func (a *attributed) MarshalText() ([]byte, error) {
	text := append(append(make([]byte, 0, 128), a.Tag...), '|')
	text = append(strconv.AppendInt(text, a.At, 10), '|')
	text = append(strconv.AppendInt(text, int64(a.Keep), 10), '|')
	for _, field := range [...]string{a.Accessor, a.Address, a.Datacenter} {
		text = append(append(text, strings.ReplaceAll(field, "|", "_")...), '|')
	}
	return append(text, a.Node...), nil
}

func (a *attributed) UnmarshalText(text []byte) error {
	var at, keep string
	rest, found := string(text), false
	for _, field := range [...]*string{&a.Tag, &at, &keep, &a.Accessor, &a.Address, &a.Datacenter} {
		if *field, rest, found = strings.Cut(rest, "|"); !found {
			return errors.New("the attribution lacks a field")
		}
	}
	var atErr, keepErr error
	a.At, atErr = strconv.ParseInt(at, 10, 64)
	a.Keep, keepErr = strconv.Atoi(keep)
	a.Node = rest
	return errors.Join(atErr, keepErr)
}

// attributedTo returns m with an attribution, if there is one and every server can apply the result.
func (m Message) attributedTo(by *Attribution, log *Log) Message {
	if by == nil || !log.knows(attributedTag) || !log.knows(m.Tag) {
		return m
	}
	return Message{Tag: attributedTag, Body: m.Body, by: &attributed{m.Tag, *by}}
}

// Attribution returns nil unless the request's changes are recorded.
func (tx *Tx) Attribution() *Attribution { return tx.by }

// NoteChange has a change recorded once the request has succeeded. It goes with a [Tx.Touch].
func (tx *Tx) NoteChange(c model.Change) {
	if tx.by != nil {
		tx.batch.noted = append(tx.batch.noted, NotedChange{c, tx.cause, tx.NextIndex(), tx.by})
	}
}

// A NotedChange is a change with what the engine knows of its request.
type NotedChange struct {
	model.Change
	Cause string
	Index uint64
	By    *Attribution
}

// storeChanges records those of the batch together, which is much cheaper than one at a time.
func (b *batch) storeChanges() error {
	noted := b.noted
	if len(noted) == 0 {
		return nil
	}
	b.noted = nil
	return b.engine.opts.RecordChanges(b.newRequest("history").Tx, noted)
}
