package audit_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/muster/muster/store/internal/acl"
	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/audit"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/history"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

const (
	id1, id2 = "aaaaaaaa-0000-4000-8000-000000000001", "aaaaaaaa-0000-4000-8000-000000000002"
	secret   = "5ec2e700-0000-4000-8000-000000000001"
)

// A token allows what its rule does.
type token struct {
	accessor string
	rule     func(model.Right) bool
}

var admin = &token{"admin", func(model.Right) bool { return true }}

func (t *token) Accessor() string          { return t.accessor }
func (t *token) Key() string               { return t.accessor }
func (t *token) Allows(r model.Right) bool { return t.rule(r) }

func (t *token) Require(r model.Right) error {
	if t.rule(r) {
		return nil
	}
	return model.Errorf(model.Denied, "Permission denied")
}

func changes(f storetest.Store, p model.Permit, q audit.Changes) []audit.Change {
	f.T.Helper()
	q.Limit = cmp.Or(q.Limit, history.MaxHistoryLimit)
	found, err := engine.Get(f.T.Context(), f.Engine, p, q)
	f.Check(err)
	return found
}

// want compares the changes, oldest first, as "event kind name detail: cause".
func want(f storetest.Store, p model.Permit, q audit.Changes, want ...string) {
	f.T.Helper()
	var got []string
	for _, c := range slices.Backward(changes(f, p, q)) {
		got = append(got, strings.TrimSpace(fmt.Sprint(c.Event, " ", c.Kind, " ", c.Name, " ", c.Detail))+": "+c.Cause)
	}
	if diff := gocmp.Diff(want, got); diff != "" {
		f.T.Errorf("%+v (-want +got):\n%s", q, diff)
	}
}

func set(key, value string) catalog.KVOp {
	return catalog.KVOp{Verb: catalog.VerbSet, Key: key, Value: []byte(value)}
}

func entry(t *testing.T, document string) mesh.PutConfigEntry {
	t.Helper()
	e, err := mesh.ParseConfigEntry([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return mesh.PutConfigEntry{Entry: e}
}

// flood writes many keys in one request.
func flood(f storetest.Store, count int, key func(int) string) {
	f.Check(f.Write(f.T.Context(), "flood", func(tx *engine.LocalTx) error {
		for i := range count {
			if _, err := set(key(i), fmt.Sprint(i)).Apply(tx.Tx); err != nil {
				return err
			}
		}
		return nil
	}))
}

func wantNoText(f storetest.Store, texts ...string) {
	f.T.Helper()
	rows := storetest.Column[string](f, `SELECT concat(name, id, cause, accessor, session, detail) FROM change_log`)
	for _, text := range texts {
		if all := strings.Join(rows, "\n"); strings.Contains(all, text) {
			f.T.Errorf("%q is kept:\n%s", text, all)
		}
	}
}

func TestChangesOfKeys(t *testing.T) {
	f := storetest.Open(t)
	f.Do(catalog.Register{Node: model.Node{Name: "far", Address: "127.0.0.9"}})
	f.Do(catalog.CreateSession{Session: catalog.Session{ID: secret, Node: "far", Behavior: catalog.ReleaseKeys}})
	lock := catalog.KVOp{Verb: catalog.VerbLock, Key: "a", Session: secret, Value: []byte("hush")}
	unlock := lock
	unlock.Verb = catalog.VerbUnlock
	for _, c := range []engine.Command{
		set("a", "first"), set("a", "first"), set("a", "second"), catalog.KVOp{Verb: catalog.VerbCAS, Key: "a", Index: 1},
		lock, lock, unlock, lock, catalog.Expire{Sessions: []string{secret}},
		catalog.KVOp{Verb: catalog.VerbDelete, Key: "absent"}, storetest.SetAndRead("b", catalog.TxnOp{KV: &catalog.KVOp{Verb: catalog.VerbGet, Key: "b"}}, 1),
	} {
		f.Do(c)
	}
	failing := storetest.SetAndRead("c", catalog.TxnOp{KV: &catalog.KVOp{Verb: catalog.VerbGet, Key: "absent"}}, 1)
	if _, err := f.Apply(t.Context(), failing); err == nil {
		t.Fatal("the transaction has not failed")
	}
	f.Do(catalog.Expire{Keys: []catalog.KeyAtIndex{{Key: "b", Index: changes(f, admin, audit.Changes{})[0].Index}}})
	f.Do(catalog.KVOp{Verb: catalog.VerbDeleteTree})
	want(f, admin, audit.Changes{},
		"create key a: API request", "update key a: API request", "lock key a new value: API request", "unlock key a: API request",
		"lock key a: API request", "unlock key a: TTL expired", "create key b: transaction", "delete key b: TTL expired", "delete key a: API request")
	wantNoText(f, "first", "second", "hush", secret)
}

func TestALargeTreeIsOneChange(t *testing.T) {
	f := storetest.Open(t)
	flood(f, 40, func(i int) string { return fmt.Sprint("tree/", i) })
	f.Do(catalog.KVOp{Verb: catalog.VerbDeleteTree, Key: "tree/"})
	want(f, admin, audit.Changes{Limit: 2}, "create key tree/39: flood", "delete-tree key tree/ 40 keys: API request")
	one := storetest.OnlyNamed("tree/7")
	want(f, one, audit.Changes{Name: "tree/7"}, "create key tree/7: flood", "delete-tree key tree/: API request")
	want(f, one, audit.Changes{}, "create key tree/7: flood")
	want(f, one, audit.Changes{Name: "tree/8"})
}

func TestChangesOfACLs(t *testing.T) {
	f := storetest.Open(t)
	policy, made := acl.Policy{ID: id1, Name: "p"}, acl.Token{AccessorID: id1, SecretID: secret, Description: "ci"}
	login := acl.Token{AccessorID: id2, SecretID: secret, AuthMethod: "m"}
	for _, c := range []engine.Command{
		acl.PutPolicy{Policy: policy, Create: true}, acl.PutPolicy{Policy: policy}, acl.PutPolicy{Policy: acl.Policy{ID: id1, Name: "q"}},
		acl.PutRole{Role: acl.Role{ID: id2, Name: "r"}, Create: true},
		acl.BootstrapACLs{Token: made}, acl.UpdateToken{Token: made}, acl.UpdateToken{Token: made}, acl.DeleteToken{AccessorID: id1},
		acl.DeletePolicy{ID: id1}, acl.DeleteRole{ID: id2},
		acl.PutAuthMethod{Method: acl.AuthMethod{Name: "m", Type: "jwt"}},
		acl.PutBindingRule{Rule: acl.BindingRule{ID: id1, AuthMethod: "m", BindType: "role", BindName: "r"}, Create: true},
	} {
		_, err := f.Apply(t.Context(), c)
		f.Check(err)
	}
	method := changes(f, admin, audit.Changes{Kind: model.KindAuthMethod})[0]
	_, err := f.Apply(t.Context(), acl.Login{Token: login, MethodIndex: method.Index})
	f.Check(err)
	f.Do(acl.DeleteAuthMethod{Name: "m"})
	want(f, admin, audit.Changes{Kind: "acl"},
		"create policy p: request", "update policy q: request", "create role r: request",
		"bootstrap token "+id1+" ci: request", "update token "+id1+" ci: request", "delete token "+id1+" ci: request",
		"delete policy q: request", "delete role r: request",
		"create auth-method m: request", "create binding-rule "+id1+" of m: request", "login token "+id2+": request",
		"delete token "+id2+": auth method deleted", "delete binding-rule "+id1+" of m: auth method deleted", "delete auth-method m: request")
	want(f, admin, audit.Changes{Kind: model.KindPolicy, Name: id1, Limit: 1}, "delete policy q: request")
	want(f, storetest.OnlyNamed("p"), audit.Changes{})
	wantNoText(f, secret)
}

func TestWhoMaySeeWhat(t *testing.T) {
	f := storetest.Open(t)
	ctx := engine.WithRequester(t.Context(), engine.Requester{Address: "10.0.0.7", Node: "c1", Datacenter: "dc2"})
	long := strings.Repeat("x", 600)
	for _, c := range []engine.Command{set("web", ""), set("hush", ""), set(long, ""), entry(t, `{"Kind":"service-defaults","Name":"hush"}`)} {
		_, err := f.Submit(ctx, admin, c, nil)
		f.Check(err)
	}
	reads := func(accessor string, resources ...model.Resource) *token {
		return &token{accessor, func(r model.Right) bool {
			return r.Access == model.ReadAccess && slices.Contains(resources, r.Resource)
		}}
	}
	keys := reads("keys", model.KeyResource)
	for p, author := range map[*token]history.Author{
		admin: {Accessor: "admin", Address: "10.0.0.7", Node: "c1", Datacenter: "dc2"},
		keys:  {},
		reads("nodes", model.KeyResource, model.NodeResource): {Node: "c1", Datacenter: "dc2"},
	} {
		if got := changes(f, p, audit.Changes{Name: "web"}); len(got) != 1 || got[0].Author != author {
			t.Errorf("%s sees %+v", p.accessor, got)
		}
	}
	want(f, storetest.OnlyNamed("web"), audit.Changes{}, "create key web: API request")
	want(f, keys, audit.Changes{}) // it may not list them
	want(f, keys, audit.Changes{Name: "web", Node: "c1"})
	want(f, &token{"start", func(r model.Right) bool { return r.Name == long[:512] && r.Scope == model.ExactName }}, audit.Changes{})
	want(f, admin, audit.Changes{Name: long}, "create key "+long[:512]+": API request")
	for _, q := range []engine.Query{audit.Changes{Accessor: "admin", Limit: 1}, mesh.EntryVersions{Kind: "service-defaults", Name: "hush"}} {
		_, err := f.Read(ctx, keys, q)
		storetest.WantRefusal(t, err, model.Denied, "denied")
	}
}

func TestTheCheckOfASessionIsNotShownWithItsKey(t *testing.T) {
	f := storetest.Open(t)
	node := model.Node{Name: "far", Address: "127.0.0.9"}
	f.Do(catalog.Register{Node: node, Checks: []model.Check{{ID: "hush", Status: model.Passing}}})
	f.Do(catalog.CreateSession{Session: catalog.Session{ID: secret, Node: "far", Behavior: catalog.ReleaseKeys, NodeChecks: []string{"hush"}}})
	f.Do(catalog.KVOp{Verb: catalog.VerbLock, Key: "a", Session: secret})
	f.Do(catalog.Register{Node: node, Checks: []model.Check{{ID: "hush", Status: model.Critical}}})
	keys := &token{"keys", func(r model.Right) bool { return r.Resource == model.KeyResource }}
	want(f, keys, audit.Changes{Event: model.EventUnlock}, "unlock key a: the session lost its check")
	want(f, admin, audit.Changes{Event: model.EventUnlock}, "unlock key a: the session lost its check hush")
}

func TestVersionsOfAnOpenEntryAreNotOpen(t *testing.T) {
	f := storetest.Open(t)
	f.Do(entry(t, `{"Kind":"proxy-defaults","Name":"global","Config":{"key":"hush"}}`))
	q := mesh.EntryVersions{Kind: "proxy-defaults", Name: "global"}
	_, err := f.Read(t.Context(), &token{"none", func(model.Right) bool { return false }}, q)
	storetest.WantRefusal(t, err, model.Denied, "denied")
	_, err = f.Read(t.Context(), &token{"mesh", func(r model.Right) bool { return r == model.MeshResource.Read("") }}, q)
	f.Check(err)
}

func TestNoiseDoesNotPushOthersOut(t *testing.T) {
	for name, key := range map[string]func(int) string{
		"one key":      func(int) string { return "app/noisy" },
		"many keys":    func(i int) string { return fmt.Sprint("app/jobs/", i) },
		"many folders": func(i int) string { return fmt.Sprint("jobs/", i, "/state") },
	} {
		t.Run(name, func(t *testing.T) {
			f := storetest.Open(t)
			f.Do(set("app/quiet", ""))
			f.Do(acl.PutPolicy{Policy: acl.Policy{ID: id1, Name: "p"}, Create: true})
			flood(f, 2497, key)
			if got := changes(f, admin, audit.Changes{}); len(got) < 250 || len(got) > 1000 || got[0].Name != key(2496) {
				t.Errorf("%d changes are kept, with a bound of 1000, and the latest is %+v", len(got), got[0])
			}
			want(f, admin, audit.Changes{Before: 3}, "create key app/quiet: API request", "create policy p: request")
		})
	}
}

func TestReplicasRecordWhatTheLeaderSays(t *testing.T) {
	replica := func(keep int) storetest.Store {
		return storetest.Open(t, func(o *assembly.Options) { o.Standalone, o.HistoryChanges = false, keep })
	}
	l := &storetest.Log{Leader: replica(10), Follower: replica(0), Older: true}
	submit := func(c engine.Command, request string) {
		_, err := l.Submit(admin, c, request)
		l.Leader.Check(err)
	}
	submit(entry(t, `{"Kind":"service-defaults","Name":"web"}`), "")
	want(l.Follower, admin, audit.Changes{})

	l.Older = false
	submit(set("a", "1"), "retried")
	submit(set("a", "2"), "")
	submit(set("a", "1"), "retried")
	submit(entry(t, `{"Kind":"service-defaults","Name":"web","Protocol":"http"}`), "")
	want(l.Follower, admin, audit.Changes{Accessor: "admin"}, "create key a: API request", "update key a: API request", "update service-defaults web: request")
	versions := storetest.AnswerTo(l.Follower, mesh.EntryVersions{Kind: "service-defaults", Name: "web"})
	if len(versions) != 2 || versions[0].Accessor != "admin" || !versions[1].Time.IsZero() {
		t.Errorf("want the new version and the one from before the history, got %+v", versions)
	}
	for i := range 30 {
		submit(set(fmt.Sprint(i%7), fmt.Sprint(i)), "")
	}
	kept := changes(l.Follower, admin, audit.Changes{})
	if diff := gocmp.Diff(changes(l.Leader, admin, audit.Changes{}), kept); diff != "" || len(kept) > 10 {
		t.Errorf("%d changes: %s", len(kept), diff)
	}

	l.Leader, l.Follower = l.Follower, l.Leader
	submit(set("unrecorded", ""), "")
	want(l.Follower, admin, audit.Changes{Name: "unrecorded"})
}

func TestLargeEntriesMakeRoomAtTheirOwnCost(t *testing.T) {
	f := storetest.Open(t)
	f.Do(entry(t, `{"Kind":"service-defaults","Name":"quiet"}`))
	// Eight entries with ten versions of 500 KiB each, up to just before the budget is next enforced.
	f.Check(f.Write(t.Context(), "test", func(tx *engine.LocalTx) error {
		return tx.Once(`
			WITH RECURSIVE n (i) AS (SELECT 48 UNION ALL SELECT i + 1 FROM n WHERE i < 127)
			INSERT INTO entry_versions SELECT i, 'service-router', i % 8, i, 1, 1, '', '', '', '', hex(zeroblob(256000)) FROM n`)
	}))
	f.Do(entry(t, `{"Kind":"service-defaults","Name":"quiet","Protocol":"http"}`))
	got := storetest.Column[string](f, `SELECT concat(kind, ' ', count(*), ' ', min(seq)) FROM entry_versions GROUP BY kind ORDER BY kind`)
	if diff := gocmp.Diff([]string{"service-defaults 2 1", "service-router 64 64"}, got); diff != "" {
		t.Errorf("kind, count and oldest (-want +got):\n%s", diff)
	}
}

func TestVersionsAreBounded(t *testing.T) {
	f := storetest.Open(t)
	write := func(name, meta string) {
		f.Do(entry(t, fmt.Sprintf(`{"Kind":"service-defaults","Name":%q,"Meta":{"n":%q}}`, name, meta)))
	}
	versionsOf := func(name string) []mesh.EntryVersion {
		return storetest.AnswerTo(f, mesh.EntryVersions{Kind: "service-defaults", Name: name})
	}
	write("gone", "")
	f.Do(mesh.DeleteConfigEntry{Kind: "service-defaults", Name: "gone"})
	for i := range 40 {
		write("noisy", fmt.Sprint(i/2))
	}
	if gone, noisy := versionsOf("gone"), versionsOf("noisy"); len(gone) != 2 || !gone[0].Deleted || len(noisy) != 10 || noisy[0].Version != 20 {
		t.Errorf("got %+v and %+v", gone, noisy)
	}
	// These fill the budget, and leave off just before it is next enforced.
	f.Check(f.Write(t.Context(), "test", func(tx *engine.LocalTx) error {
		return tx.Once(`
			WITH RECURSIVE n (i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 64 * 130 - 1)
			INSERT INTO entry_versions SELECT i, 'service-router', i, 1, 1, 1, '', '', '', '', '' FROM n`)
	}))
	write("late", "")
	if gone, late := versionsOf("gone"), versionsOf("late"); len(gone) != 0 || len(late) != 1 {
		t.Errorf("past the budget: got %+v and %+v", gone, late)
	}
}

func TestRowsDoNotDependOnBatches(t *testing.T) {
	replica := func() storetest.Store {
		return storetest.Open(t, func(o *assembly.Options) { o.Standalone, o.HistoryChanges = false, 12 })
	}
	l := &storetest.Log{Leader: replica(), Follower: replica()}
	for i := range 52 {
		_, err := l.Submit(admin, set(fmt.Sprint(i), ""), "")
		l.Leader.Check(err)
	}
	late := replica()
	_, err := late.ApplyLog(t.Context(), l.Entries)
	late.Check(err)
	if diff := gocmp.Diff(changes(l.Leader, admin, audit.Changes{}), changes(late, admin, audit.Changes{})); diff != "" {
		t.Error(diff)
	}
}

func TestAnAttributionSurvivesTheLog(t *testing.T) {
	l := storetest.NewLog(t)
	ctx := engine.WithRequester(t.Context(), engine.Requester{Address: "a|b\xff", Node: "c|1", Datacenter: "dc2"})
	_, err := l.Leader.Submit(ctx, admin, set("k", ""), &engine.Log{
		ServerWithout: func(string) string { return "" },
		Commit: func(_ context.Context, m engine.Message, _ func() error) (any, error) {
			data, err := l.Leader.EncodeEntry(m, "")
			l.Leader.Check(err)
			_, err = l.Follower.ApplyLog(ctx, []engine.LogEntry{{Index: 1, Data: data}})
			return true, err
		},
	})
	l.Leader.Check(err)
	want := history.Author{Accessor: "admin", Address: "a_b", Node: "c|1", Datacenter: "dc2"}
	if got := changes(l.Follower, admin, audit.Changes{}); len(got) != 1 || got[0].Author != want {
		t.Errorf("got %+v", got)
	}
}
