package mesh

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// defaultNamespace is the only one.
const defaultNamespace = "default"

var anyIntention = writesOfKind.Named(configentry.KindIntentions)

// intentionsTo returns the intentions of a destination and of the wildcard that meet a condition.
// In that, ?1 is the destination.
func intentionsTo(tx *engine.Reader, destination, where string, args ...any) ([]Intention, error) {
	for _, name := range []string{destination, AnyService} {
		if err := dependOnEntry(tx, configentry.KindIntentions, name); err != nil {
			return nil, err
		}
	}
	return findIntentions(tx, `destination IN (?1, '*') AND `+where, append([]any{destination}, args...)...)
}

// An Intention says whether one service may connect to another.
type Intention struct {
	ID              string `json:",omitzero"`
	Description     string `json:",omitzero"`
	SourceNS        string
	SourceName      string
	DestinationNS   string
	DestinationName string
	SourceType      string
	Action          IntentionAction   `json:",omitzero"`
	Permissions     jsontext.Value    `json:",omitempty" bexpr:"-"`
	Meta            map[string]string `json:",omitempty"`
	// Precedence ranks the intentions that match one connection. The highest decides.
	Precedence  int
	CreatedAt   time.Time `json:",omitzero" bexpr:"-"`
	UpdatedAt   time.Time `json:",omitzero" bexpr:"-"`
	CreateIndex uint64    `bexpr:"-"`
	ModifyIndex uint64    `bexpr:"-"`
}

func (r *intentionRow) intention() (Intention, error) {
	s, err := r.source()
	if err != nil {
		return Intention{}, err
	}
	if s.LegacyID == "" {
		s.LegacyMeta, err = entryMeta(r.Settings)
		if err != nil {
			return Intention{}, err
		}
	}
	return Intention{
		ID: s.LegacyID, Description: s.Description, SourceType: s.Type,
		SourceNS: defaultNamespace, SourceName: s.Name, DestinationNS: defaultNamespace, DestinationName: r.Destination,
		Action: s.Action, Permissions: s.Permissions, Meta: s.LegacyMeta, Precedence: s.Precedence,
		CreatedAt: s.LegacyCreateTime, UpdatedAt: s.LegacyUpdateTime, CreateIndex: r.CreateIndex, ModifyIndex: r.ModifyIndex,
	}, nil
}

// sortByPrecedence is not left to SQLite, which would hold a copy of the entry for each of its sources.
func sortByPrecedence(found []Intention) {
	slices.SortFunc(found, func(a, b Intention) int {
		return cmp.Or(b.Precedence-a.Precedence, cmp.Compare(a.SourceName, b.SourceName), cmp.Compare(a.DestinationName, b.DestinationName))
	})
}

func findIntentions(tx *engine.Reader, where string, args ...any) ([]Intention, error) {
	found, err := sqlite.SelectAs(tx.Conn, (*intentionRow).intention, selectIntentions+`WHERE `+where, args...)
	if err != nil {
		return nil, err
	}
	sortByPrecedence(found)
	return found, nil
}

// readableAsSource reports whether the caller may see an intention because it is about a service of its own.
func readableAsSource(tx *engine.Reader, source string) bool {
	return tx.Permit.Allows(intentionRight(source, model.ReadAccess))
}

// Intentions asks for every intention, by precedence.
type Intentions struct{}

var _ = engine.DefineQuery[Intentions]("intentions")

func (Intentions) Topics() []cache.Topic { return []cache.Topic{anyIntention} }

func (Intentions) Read(tx *engine.ReadTx) ([]Intention, error) {
	visible := func(r *intentionRow) bool {
		return readableAsSource(tx.Reader, r.Source) || tx.May(intentionRight(r.Destination, model.ReadAccess))
	}
	found, err := sqlite.SelectVisibleAs(tx.Conn, visible, (*intentionRow).intention, selectIntentions)
	if err != nil {
		return nil, err
	}
	sortByPrecedence(found)
	return found, nil
}

// GetIntention asks for the intention with an ID, or else for the one with exactly these names.
// The answer is nil if there is none.
type GetIntention struct {
	ID          string `json:",omitzero"`
	Source      string `json:",omitzero"`
	Destination string `json:",omitzero"`
}

var _ = engine.DefineQuery[GetIntention]("intention")

func (q GetIntention) Topics() []cache.Topic {
	if q.ID != "" {
		return []cache.Topic{anyIntention}
	}
	return []cache.Topic{entryTopic(configentry.KindIntentions, q.Destination)}
}

func (q GetIntention) find(tx *engine.Reader) ([]Intention, error) {
	if q.ID != "" {
		if uuid.Validate(q.ID) != nil {
			return nil, errIntentionID(q.ID)
		}
		return findIntentions(tx, `legacy_id = ?`, q.ID)
	}
	if err := dependOnEntry(tx, configentry.KindIntentions, q.Destination); err != nil {
		return nil, err
	}
	return findIntentions(tx, `source = ? AND destination = ?`, q.Source, q.Destination)
}

func (q GetIntention) Read(tx *engine.ReadTx) (*Intention, error) {
	found, err := q.find(tx.Reader)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	i := &found[0]
	if readableAsSource(tx.Reader, i.SourceName) {
		return i, nil
	}
	return i, model.RequireUnnamed(tx.Permit, intentionRight(i.DestinationName, model.ReadAccess), "the destination of this intention")
}

// MatchIntentions asks, for each service, for the intentions that apply to it, by precedence.
type MatchIntentions struct {
	Services NameList
	// AsSource asks for those about what the service connects to, not about what connects to it.
	AsSource bool `json:",omitzero"`
}

var _ = engine.DefineQuery[MatchIntentions]("intention-match")

func (q MatchIntentions) Topics() []cache.Topic {
	if q.AsSource {
		return []cache.Topic{anyIntention}
	}
	return []cache.Topic{entryTopic(configentry.KindIntentions, AnyService)}
}

func (q MatchIntentions) match(tx *engine.Reader, service string) ([]Intention, error) {
	if q.AsSource {
		return findIntentions(tx, `source IN (?, '*')`, service)
	}
	return intentionsTo(tx, service, `true`)
}

func (q MatchIntentions) Read(tx *engine.ReadTx) (map[string][]Intention, error) {
	matches := map[string][]Intention{}
	for _, service := range q.Services.names() {
		if err := tx.Permit.Require(intentionRight(service, model.ReadAccess)); err != nil {
			return nil, err
		}
		found, err := q.match(tx.Reader, service)
		if err != nil {
			return nil, err
		}
		matches[service] = found
	}
	return matches, nil
}

// DecideConnection asks for the intention that decides whether one service may connect to
// another. The answer is nil if none does. Whoever may read the destination may ask, and learns
// the action, the names and the ID.
type DecideConnection struct{ Source, Destination string }

var _ = engine.DefineQuery[DecideConnection]("intention-decide")

func (q DecideConnection) Topics() []cache.Topic {
	return []cache.Topic{entryTopic(configentry.KindIntentions, q.Destination)}
}

func (q DecideConnection) Read(tx *engine.ReadTx) (*Intention, error) {
	if err := tx.Permit.Require(model.ServiceResource.Read(q.Destination)); err != nil {
		return nil, err
	}
	found, err := intentionsTo(tx.Reader, q.Destination, `source IN (?2, '*')`, q.Source)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	i := &found[0]
	return &Intention{ID: i.ID, SourceName: i.SourceName, DestinationName: i.DestinationName, Action: i.Action, Precedence: i.Precedence}, nil
}
