package store

import (
	"context"
	"time"

	"github.com/muster/muster/store/internal/audit"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/history"
	"github.com/muster/muster/store/internal/mesh"
)

// These are documented in [history].
type (
	HistoryEntry = history.HistoryEntry
	History      = history.History

	HistoryCoverage = history.HistoryCoverage

	Author = history.Author
)

// These are documented in [audit], [mesh] and [engine].
type (
	Change  = audit.Change
	Changes = audit.Changes

	EntryVersion  = mesh.EntryVersion
	EntryVersions = mesh.EntryVersions

	Requester = engine.Requester
)

// This is documented in [history].
const MaxHistoryLimit = history.MaxHistoryLimit

// WithRequester returns a context whose commands are recorded as coming from r.
func WithRequester(ctx context.Context, r Requester) context.Context {
	return engine.WithRequester(ctx, r)
}

// RequesterOf returns the zero value for what an agent does by itself.
func RequesterOf(ctx context.Context) Requester {
	return engine.RequesterOf(ctx)
}

// MarkObserved notes in the history that the agent has been running from a time until now. The first
// call with that time comes before any other write.
func (s *Store) MarkObserved(ctx context.Context, since time.Time) error {
	return s.local.MarkObserved(ctx, since)
}
