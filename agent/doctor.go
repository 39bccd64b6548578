package agent

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/agent/internal/cluster"
	"github.com/muster/muster/agent/internal/doctor"
	"github.com/muster/muster/agent/internal/mesh"
	"github.com/muster/muster/store"
)

type (
	// A Diagnosis is the result of examining an agent.
	Diagnosis = doctor.Report
	// A Finding is one line of a diagnosis.
	Finding = doctor.Finding
)

// DiagnoseOptions adjust a diagnosis.
type DiagnoseOptions struct {
	// CertificateNotice is how long before its end a certificate is reported. The default is 30 days.
	CertificateNotice time.Duration
}

func (o DiagnoseOptions) facts(now time.Time) *doctor.Facts {
	return &doctor.Facts{Now: now, Notice: cmp.Or(o.CertificateNotice, 30*24*time.Hour)}
}

// leaderTimeout is how long a diagnosis waits for the servers.
const leaderTimeout = 3 * time.Second

// diagnosisState is what the agent keeps for the sake of a diagnosis.
type diagnosisState struct {
	// registrations are counted here because one that changes nothing leaves no trace in the file.
	registrations doctor.Tally
	// examining lets one diagnosis run at a time, as each reads the whole file.
	examining sync.Mutex
}

// Diagnose examines the agent. As the findings may name any service, the token must be able to
// read them all.
func (a *Agent) Diagnose(ctx context.Context, token string, opts DiagnoseOptions) (Diagnosis, error) {
	for _, right := range []store.Right{store.OperatorResource.Read(""), store.ServiceResource.Read("").Over(store.EveryName)} {
		if err := a.access.require(ctx, token, right); err != nil {
			return Diagnosis{}, err
		}
	}
	a.diagnosis.examining.Lock()
	defer a.diagnosis.examining.Unlock()
	f, cfg := opts.facts(a.store.Now()), a.Config()
	condition, err := a.store.Examine(ctx, f.Now.Add(-doctor.FlapWindow))
	if err != nil {
		return Diagnosis{}, err
	}
	f.Condition = condition
	counts, err := a.store.Counts(ctx)
	if err != nil && len(f.Damage) == 0 { // damage explains the failure, and is itself a finding
		return Diagnosis{}, err
	}
	f.Live = &doctor.Live{
		Address: cfg.Node.Address, Range: sidecarPorts(cfg), TakenPorts: counts.TakenPorts,
		Registrations: a.diagnosis.registrations.Counts(), Files: a.tls.Files(), Issued: a.tls.Issued(), Snapshots: a.snapshots.Status(),
	}
	f.Live.NodeDeniedSince, f.Live.NodeDenial = a.syncer.NodeDenied()
	if a.authority != nil {
		f.Live.VaultFault = a.authority.VaultFault()
	}
	a.askServers(ctx, f)
	if member := a.cluster.member; member != nil {
		f.Live.Clone = member.Pool().Withdrawn()
		f.Live.Leaderless = a.leaderlessElsewhere()
		a.askLeader(ctx, token, f.Live)
	}
	return doctor.Examine(ctx, f), nil
}

func (a *Agent) askServers(ctx context.Context, f *doctor.Facts) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	f.Live.Leader, f.Live.LeaderError = a.cluster.servers.Leader(ctx)
	if f.Live.Leader == "" || f.Root != "" {
		return
	}
	// A client has no copy of the roots. Without a mesh there are none, which is no fault.
	roots, _ := catalog.Get(ctx, a.cluster.catalog, a.access.agentToken(), store.GetCARoots{}, ReadOptions{Consistency: StaleRead})
	if active := roots.Active(); active != nil {
		f.Root = active.RootCert
		if n := len(active.IntermediateCerts); n > 0 {
			f.Intermediate = active.IntermediateCerts[n-1]
		}
	}
}

// askLeader adds what only the leader knows. Each question has leaderTimeout to itself.
func (a *Agent) askLeader(ctx context.Context, token string, live *doctor.Live) {
	ask := func(question func(context.Context) error) error {
		if !a.KnownLeader() {
			return errors.New("there is no leader")
		}
		ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
		defer cancel()
		return question(ctx)
	}
	live.MismatchError = ask(func(ctx context.Context) (err error) {
		live.Mismatches, err = a.mismatches(ctx, token)
		return err
	})
	// The other errors are no findings: the lack of a leader is one already, and an older leader lacks these procedures.
	_ = ask(func(ctx context.Context) (err error) {
		live.Bridge, err = a.BridgeStatus(ctx, token)
		return err
	})
	_ = ask(func(ctx context.Context) (err error) {
		live.Replication, err = a.ReplicationSummary(ctx)
		return err
	})
	_ = ask(func(ctx context.Context) (err error) {
		live.CATrouble, err = mesh.GetTrouble.Call(ctx, a.cluster.catalog, a.access.orDefault(token), struct{}{})
		return err
	})
}

// mismatches returns the servers whose catalogs differ.
func (a *Agent) mismatches(ctx context.Context, token string) (found []doctor.Mismatch, err error) {
	health, err := cluster.GetHealth.Call(ctx, a.cluster.catalog, a.access.orDefault(token), struct{}{})
	if err != nil {
		return nil, err
	}
	for _, server := range health.Servers {
		if server.Mismatch != "" {
			found = append(found, doctor.Mismatch{Server: server.Name, Leader: server.Leader, Reason: server.Mismatch})
		}
	}
	return found, nil
}

// leaderlessElsewhere is empty on a client, or the loss of one datacenter would raise an alarm on every node of the others.
func (a *Agent) leaderlessElsewhere() map[string]time.Duration {
	if a.cluster.replica == nil {
		return nil
	}
	away := map[string]time.Duration{}
	for _, name := range a.otherDatacenters() {
		if dc, err := a.datacenters.In(name); err == nil {
			away[name] = dc.Servers.Leaderless()
		}
	}
	return away
}

// DiagnoseFile examines what an agent's database tells, whether or not the agent is running.
func DiagnoseFile(ctx context.Context, path string, opts DiagnoseOptions) (Diagnosis, error) {
	f := opts.facts(time.Now())
	condition, err := store.ExamineFile(ctx, path, f.Now.Add(-doctor.FlapWindow))
	if err != nil {
		return Diagnosis{}, err
	}
	f.Condition = condition
	return doctor.Examine(ctx, f), nil
}
