package mesh_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

const (
	firstIntentionID  = "11111111-1111-4111-8111-111111111111"
	secondIntentionID = "22222222-2222-4222-8222-222222222222"
)

func intend(source, destination string, action mesh.IntentionAction) mesh.PutIntention {
	return mesh.PutIntention{Destination: destination, Source: mesh.IntentionSource{Name: source, Action: action}}
}

func pairsOf(intentions []mesh.Intention) (pairs []string) {
	for _, i := range intentions {
		pairs = append(pairs, i.SourceName+">"+i.DestinationName)
	}
	return pairs
}

func TestTheMostExactIntentionDecides(t *testing.T) {
	m := openMeshStore(t)
	question := mesh.DecideConnection{"web", "db"}
	m.must(intend("Web", "db", mesh.Allow)) // another identity
	if got := m.ask(question).Value.(*mesh.Intention); got != nil {
		t.Fatalf("decided by %+v", got)
	}
	for rank, c := range []mesh.PutIntention{intend("*", "*", mesh.Deny), intend("web", "*", mesh.Allow), intend("*", "db", mesh.Deny), intend("web", "db", mesh.Allow)} {
		m.must(c)
		if got := m.ask(question).Value.(*mesh.Intention); got.Action != c.Source.Action || got.Precedence != []int{5, 6, 8, 9}[rank] {
			t.Errorf("after %+v: decided by %+v", c, got)
		}
	}
	matches := m.ask(mesh.MatchIntentions{Services: mesh.ListNames("web", "other"), AsSource: true}).Value.(map[string][]mesh.Intention)
	for name, want := range map[string][]string{"web": {"web>db", "*>db", "web>*", "*>*"}, "other": {"*>db", "*>*"}} {
		if got := pairsOf(matches[name]); !slices.Equal(got, want) {
			t.Errorf("matches of %s = %v, want %v", name, got, want)
		}
	}
}

func TestIntentionsAndTheirEntryAreOneThing(t *testing.T) {
	const document = `{"Kind":"service-intentions","Name":"db","Meta":{"team":"a"},"Sources":[{"Name":"*","Action":"deny"},{"Name":"web","Action":"allow"}]}`
	m := openMeshStore(t, document)
	entries := mesh.ConfigEntries{Kind: configentry.KindIntentions}
	index := m.ask(entries).Index
	m.must(m.put(document))
	m.must(intend("web", "db", mesh.Allow))
	m.must(mesh.DeleteIntention{Source: "nobody", Destination: "db"})
	m.must(m.put(m.text(m.ask(entries).Value.([]mesh.ConfigEntry)[0])))
	if got := m.ask(entries).Index; got != index {
		t.Errorf("writes that changed nothing moved the index from %d to %d", index, got)
	}
	if got := m.ask(mesh.GetIntention{Source: "web", Destination: "db"}).Value.(*mesh.Intention); got.Meta["team"] != "a" {
		t.Errorf("intention = %+v", got)
	}
	m.must(mesh.DeleteIntention{Source: "web", Destination: "db"})
	m.must(mesh.DeleteIntention{Source: "*", Destination: "db"})
	if left := m.ask(entries).Value.([]mesh.ConfigEntry); len(left) != 0 {
		t.Errorf("an entry without sources is left: %+v", left)
	}
	m.must(m.put(document))
	m.must(mesh.DeleteConfigEntry{Kind: configentry.KindIntentions, Name: "db"})
	if left := m.ask(mesh.Intentions{}).Value.([]mesh.Intention); len(left) != 0 {
		t.Errorf("intentions outlived their entry: %+v", left)
	}
}

func TestIntentionsByID(t *testing.T) {
	m := openMeshStore(t)
	created := time.Unix(1000, 0).UTC()
	withID := func(id, source, destination string, create bool) mesh.PutIntention {
		c := intend(source, destination, mesh.Allow)
		c.Source.LegacyID, c.Create = id, create
		return c
	}
	first := withID(firstIntentionID, "web", "db", true)
	first.Source.LegacyCreateTime = created
	m.must(first)
	m.must(intend("batch", "db", mesh.Deny))
	for name, c := range map[string]engine.Command{
		"the same pair":       withID(secondIntentionID, "web", "db", true),
		"the same ID":         withID(firstIntentionID, "a", "b", true),
		"an unknown ID":       withID(secondIntentionID, "web", "db", false),
		"another destination": withID(firstIntentionID, "web", "api", false),
		"onto another source": withID(firstIntentionID, "batch", "db", false),
		"not a UUID":          withID("x", "a", "b", true),
		"no action":           intend("a", "b", ""),
		"delete an unknown":   mesh.DeleteIntention{ID: secondIntentionID},
	} {
		if _, err := m.try(model.Unrestricted, c); model.CodeOf(err) == "" {
			t.Errorf("%s: %v, want a domain error", name, err)
		}
	}
	m.must(withID(firstIntentionID, "api", "db", false))
	if got := m.ask(mesh.GetIntention{ID: firstIntentionID}).Value.(*mesh.Intention); got.SourceName != "api" || !got.CreatedAt.Equal(created) {
		t.Errorf("after the update: %+v", got)
	}
	if _, err := m.try(onlyRights{model.IntentionResource.Write("api")}, mesh.DeleteIntention{ID: firstIntentionID, Destination: "api"}); model.CodeOf(err) != model.Denied {
		t.Errorf("delete by the source's owner: %v", err)
	}
	m.must(mesh.DeleteIntention{ID: firstIntentionID})
	if got := pairsOf(m.ask(mesh.Intentions{}).Value.([]mesh.Intention)); !slices.Equal(got, []string{"batch>db"}) {
		t.Errorf("left: %v", got)
	}
}

func TestIntentionsAreVisibleFromEitherEnd(t *testing.T) {
	m := openMeshStore(t)
	for _, c := range []mesh.PutIntention{intend("web", "db", mesh.Allow), intend("lb", "web", mesh.Allow), intend("batch", "db", mesh.Deny)} {
		m.must(c)
	}
	web := onlyRights{model.IntentionResource.Read("web")}
	got, err := engine.Get(t.Context(), m.Engine, web, mesh.Intentions{})
	if want := []string{"lb>web", "web>db"}; err != nil || !slices.Equal(pairsOf(got), want) {
		t.Errorf("visible: %v (%v), want %v", pairsOf(got), err, want)
	}
	for _, q := range []engine.Query{mesh.GetIntention{Source: "batch", Destination: "db"}, mesh.MatchIntentions{Services: "db"}, mesh.DecideConnection{"web", "db"}} {
		if _, err := m.Read(t.Context(), web, q); model.CodeOf(err) != model.Denied {
			t.Errorf("%#v: %v", q, err)
		}
	}
}

func TestADestinationsIntentionsAreBounded(t *testing.T) {
	f := storetest.Open(t)
	f.Do(command(t, allHTTP))
	permissions := []byte(`[{"Action":"allow","HTTP":{"PathPrefix":"/` + strings.Repeat("p", 400<<10) + `"}}]`)
	var err error
	count := 0
	for ; err == nil && count < 20; count++ {
		_, err = f.Submit(t.Context(), model.Unrestricted, mesh.PutIntention{Destination: "db", Source: mesh.IntentionSource{Name: fmt.Sprint(count), Permissions: permissions}}, nil)
	}
	if model.CodeOf(err) != model.TooLarge || count < 10 {
		t.Fatalf("intention %d gave %.200v", count, err)
	}
	if _, err := f.Submit(t.Context(), model.Unrestricted, mesh.DeleteIntention{Destination: "db", Source: "0"}, nil); err != nil {
		t.Errorf("removing one: %v", err)
	}
}
