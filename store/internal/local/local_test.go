package local_test

import (
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/store/internal/assembly"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/local"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/storetest"
)

func TestRegisteringTheSameAgainWritesNothing(t *testing.T) {
	var redefined []string
	f := storetest.Open(t, func(o *assembly.Options) {
		o.OnCommit = func(c assembly.Commit) { redefined = append(redefined, c.Checks...) }
	})
	d := storetest.WithSidecar("web")
	d.Address, d.Meta = "127.0.0.5", map[string]string{"a": "1", "b": "2", "c": "3"}
	d.Checks = []local.CheckDefinition{{HTTP: "http://127.0.0.5/", Interval: model.Duration(time.Second)}}
	f.Register(d)
	changes := storetest.Column[int](f, `SELECT total_changes()`)[0]
	redefined = nil

	for range 20 {
		f.Register(d)
	}
	if now := storetest.Column[int](f, `SELECT total_changes()`)[0]; now != changes || len(redefined) > 0 {
		t.Errorf("%d rows were written and the probes of %v restarted", now-changes, redefined)
	}
}

func TestACheckIDBelongsToOneService(t *testing.T) {
	f := storetest.Open(t)
	check := &local.CheckDefinition{CheckID: "c", TTL: model.Duration(time.Hour)}
	f.Register(local.ServiceDefinition{Name: "a", Check: check})
	storetest.WantRefusal(t, f.TryRegister(local.ServiceDefinition{Name: "b", Check: check}), model.Conflict, `"a"`)
	if checks := storetest.AnswerTo(f, local.LocalChecks{}); len(checks) != 1 || checks[0].ServiceID != "a" || len(storetest.AnswerTo(f, local.LocalServices{})) != 1 {
		t.Errorf("the checks are %+v, want only a with its own", checks)
	}
}

func TestReplacingChecksKeepsMaintenance(t *testing.T) {
	f := storetest.Open(t)
	f.Register(storetest.WithTTL("web", time.Hour))
	_, err := f.SetMaintenance(t.Context(), storetest.Anyone, "web", true, "")
	f.Check(err)
	_, err = f.RegisterService(t.Context(), storetest.Anyone, &local.ServiceDefinition{Name: "web"}, true)
	f.Check(err)
	if ids := storetest.Column[string](f, `SELECT id FROM checks`); !slices.Equal(ids, []string{model.ServiceMaintenancePrefix + "web"}) {
		t.Errorf("the catalog has the checks %v", ids)
	}
}

func TestAnAliasFollowsInTheSameTransaction(t *testing.T) {
	f := storetest.Open(t)
	d := storetest.WithSidecar("web")
	d.Check = storetest.WithTTL("web", time.Hour).Check
	f.Register(d)
	for _, step := range []struct {
		change func()
		want   model.Status
	}{
		{func() {}, model.Passing},
		{func() { f.Beat("web", model.Warning, "") }, model.Warning},
		{func() { f.SetMaintenance(t.Context(), storetest.Anyone, "", true, "") }, model.Critical}, //nolint:errcheck // the status shows it
		{func() { f.SetMaintenance(t.Context(), storetest.Anyone, "", false, "") }, model.Warning}, //nolint:errcheck // the status shows it
		{func() { f.DeregisterCheck(t.Context(), storetest.Anyone, "web") }, model.Passing},        //nolint:errcheck // the status shows it
	} {
		step.change()
		if got := storetest.Column[model.Status](f, `SELECT status FROM checks WHERE type = 'alias'`); got[0] != step.want {
			t.Fatalf("the alias is %s, want %s", got[0], step.want)
		}
	}
}

func TestAliasesOfEachOtherSettle(t *testing.T) {
	f := storetest.Open(t)
	f.Register(local.ServiceDefinition{Name: "a", Check: &local.CheckDefinition{AliasService: "b", Status: model.Passing}})
	f.Register(local.ServiceDefinition{Name: "b", Check: &local.CheckDefinition{AliasService: "a", Status: model.Passing}})
	if got := storetest.Column[model.Status](f, `SELECT DISTINCT status FROM checks`); len(got) != 1 {
		t.Errorf("the two aliases disagree: %v", got)
	}
}

func TestAnEditOfTheFilesMayHandOverPortsAndCheckIDs(t *testing.T) {
	f := storetest.Open(t)
	f.Register(local.ServiceDefinition{Name: "from-api"})
	a, b := proxyAt("a", "", 9001), proxyAt("b", "", 9002)
	_, err := f.LoadFiles(t.Context(), "", []local.ServiceDefinition{a, b, {Name: "dropped"}}, nil)
	f.Check(err)
	a.Port, b.Port, a.Check, b.Check = b.Port, a.Port, b.Check, a.Check
	_, err = f.LoadFiles(t.Context(), "", []local.ServiceDefinition{a, b}, nil)
	f.Check(err)

	got := storetest.Column[string](f, `
		SELECT s.id || ' ' || s.port || ' ' || coalesce(c.id, '-')
		FROM services s LEFT JOIN checks c ON c.service_id = s.id ORDER BY s.id`)
	if want := []string{"a 9002 b", "b 9001 a", "from-api 0 -"}; !slices.Equal(got, want) {
		t.Errorf("the catalog has %q, want %q", got, want)
	}
}

func TestBadDefinitionsAreRefusedByField(t *testing.T) {
	second := model.Duration(time.Second)
	check := func(c local.CheckDefinition) local.ServiceDefinition {
		return local.ServiceDefinition{Name: "web", Check: &c}
	}
	sidecar := func(s local.ServiceDefinition) local.ServiceDefinition {
		return local.ServiceDefinition{Name: "web", Connect: &local.ConnectDefinition{SidecarService: &s}}
	}
	for mention, d := range map[string]local.ServiceDefinition{
		"Missing service name":    {},
		"Invalid service address": {Name: "web", Address: "[::]"},
		"Port 70000":              {Name: "web", Port: 70000},
		"reserved":                {Name: "web", Meta: map[string]string{"consul-x": ""}},
		"Weights":                 {Name: "web", Weights: &model.Weights{}},
		"api-gateway":             {Name: "web", Kind: "api-gateway"},
		"Namespace":               {Name: "web", Namespace: "team"},
		"Port or SocketPath":      {Name: "web", Kind: model.ConnectProxy},
		"Interval must be > 0":    check(local.CheckDefinition{TCP: "127.0.0.1:1"}),
		"both ttl and http":       check(local.CheckDefinition{TTL: second, HTTP: "http://127.0.0.1/"}),
		"not an http":             check(local.CheckDefinition{HTTP: "127.0.0.1:80", Interval: second}),
		`Status "fine"`:           check(local.CheckDefinition{TTL: second, Status: "fine"}),
		"liveness":                check(local.CheckDefinition{TTL: second, CheckID: model.SerfCheckID}),
		"cannot set an ID":        sidecar(local.ServiceDefinition{ID: "mine"}),
		"Upstreams[0]":            sidecar(local.ServiceDefinition{Proxy: &model.Proxy{Upstreams: []model.Upstream{{}}}}),
	} {
		storetest.WantRefusal(t, d.Validate(), model.Invalid, mention)
	}
}

func TestAHeartbeatDoesNotWaitForOutputAlone(t *testing.T) {
	for name, c := range map[string]struct {
		status   model.Status
		interval time.Duration
		waits    bool
	}{
		"a first output":              {model.Critical, time.Minute, false},
		"a new status":                {model.Passing, time.Minute, true},
		"an output, without deferral": {model.Critical, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := storetest.Open(t, func(o *assembly.Options) { o.Standalone, o.CheckUpdateInterval = false, c.interval })
			_, err := f.RegisterCheck(t.Context(), storetest.Anyone, &local.CheckDefinition{Name: "disk", TTL: model.Duration(time.Hour)})
			f.Check(err)
			registered, err := f.PendingSyncs(t.Context(), 0, 10)
			f.Check(err)
			f.Check(f.FinishSyncs(t.Context(), registered, nil))

			receipt, err := f.UpdateTTL(t.Context(), storetest.Anyone, "disk", c.status, "93% full")
			f.Check(err)
			queued, err := f.PendingSyncs(t.Context(), 0, 10)
			f.Check(err)
			if len(queued) != 1 || (receipt.Sync != 0) != c.waits {
				t.Errorf("%d syncs are queued, and the heartbeat waits for number %d", len(queued), receipt.Sync)
			}
		})
	}
}

func TestASyncOnItsWayUndoesNoLaterChange(t *testing.T) {
	f := storetest.Open(t)
	f.Register(storetest.WithTTL("web", time.Hour))
	f.Do(catalog.Deregister{Node: storetest.ThisNode.Name, ServiceID: "web"})
	f.Beat("web", model.Warning, "") // the catalog refuses this, so it is queued
	f.Check(f.CompareWithCatalog(t.Context(), nil, nil))
	onItsWay, err := f.PendingSyncs(t.Context(), 0, 10)
	f.Check(err)

	_, err = f.DeregisterService(t.Context(), storetest.Anyone, "web")
	f.Check(err)
	send := func(pending []local.PendingSync) {
		command := catalog.Register{Node: storetest.ThisNode}
		for _, p := range pending {
			command.Merge(p.Command)
		}
		f.Do(command)
		f.Check(f.FinishSyncs(t.Context(), pending, nil))
	}
	send(onItsWay)
	rest, err := f.PendingSyncs(t.Context(), 0, 10)
	f.Check(err)
	send(rest)
	if len(onItsWay) != 2 || len(storetest.AnswerTo(f, catalog.Instances{Service: "web"})) > 0 {
		t.Errorf("%d syncs that were on their way brought the service back", len(onItsWay))
	}
}
