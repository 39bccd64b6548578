package preflight

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/consul/api"
)

// The minor versions of Consul 1 whose snapshots Muster reads.
const (
	oldestMinor = 7
	newestMinor = 21
)

// memberFailed is Serf's status of a member that has stopped answering.
const memberFailed = 4

func (get Getter) decode(ctx context.Context, path string, out any) error {
	body, err := get(ctx, path)
	if err != nil {
		return errAsking(path, err)
	}
	defer body.Close()
	if err := json.UnmarshalRead(body, out); err != nil {
		return errAsking(path, err)
	}
	return nil
}

func errAsking(path string, cause error) error {
	if status(cause) == http.StatusForbidden {
		return fmt.Errorf("ask Consul for %s, which takes a management token: %w", path, cause)
	}
	return fmt.Errorf("ask Consul for %s: %w", path, cause)
}

func status(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// examineCluster needs a token that may take a snapshot. One that may not would get lists with silent gaps.
func (r *Report) examineCluster(ctx context.Context, consul Getter) error {
	var self struct {
		Config struct{ Datacenter, Version, VersionMetadata string }
		Stats  map[string]map[string]string
	}
	if err := consul.decode(ctx, "/v1/agent/self", &self); err != nil {
		return err
	}
	if self.Stats["build"]["muster_version"] != "" {
		return errors.New("the agent at -from is Muster, not Consul")
	}
	r.Datacenter = self.Config.Datacenter
	r.sawVersion(self.Config.Version)

	snapshot, err := consul(ctx, "/v1/snapshot")
	if err != nil {
		return errAsking("/v1/snapshot", err)
	}
	defer snapshot.Close()
	if err := r.examineSnapshot(ctx, snapshot); err != nil {
		return err
	}
	if err := r.examineMembers(ctx, consul); err != nil {
		return err
	}
	if self.Config.VersionMetadata == "ent" || strings.Contains(self.Config.Version, "+ent") || self.Stats["license"] != nil {
		if err := r.examineEnterprise(ctx, consul); err != nil {
			return err
		}
	}
	return r.examineDatacenters(ctx, consul)
}

func (r *Report) examineMembers(ctx context.Context, consul Getter) error {
	var members []struct {
		Name   string
		Status int
	}
	if err := consul.decode(ctx, "/v1/agent/members", &members); err != nil {
		return err
	}
	for _, m := range members {
		if m.Status == memberFailed {
			r.add(Warning, "members", m.Name, "it has failed, so it cannot be moved",
				"Start its agent again, or remove it with `consul force-leave -prune`.")
		}
	}
	return nil
}

func (r *Report) examineDatacenters(ctx context.Context, consul Getter) error {
	var datacenters []string
	if err := consul.decode(ctx, "/v1/catalog/datacenters", &datacenters); err != nil {
		return err
	}
	for _, name := range datacenters {
		if name != r.Datacenter {
			r.add(Blocker, "datacenters", name, "it is federated with this one, and Muster federates with Muster only: "+
				"requests, failover and replication between them would end until both have moved",
				"Take the datacenters apart, move each, and join them again with retry_join_wan; or stay on Consul.")
		}
	}
	return nil
}

func (r *Report) examineEnterprise(ctx context.Context, consul Getter) error {
	r.add(Warning, "edition", "", "this is Consul Enterprise, and Muster has none of its features, nor has it been run on its snapshots",
		"Restore a snapshot on a trial agent, and compare it with Consul.")
	for _, kind := range []string{"namespaces", "partitions"} {
		var tenants []struct{ Name string }
		// A version or a licence without the feature refuses in one way or another.
		if err := consul.decode(ctx, "/v1/"+kind, &tenants); status(err) != 0 {
			r.add(Warning, kind, "", err.Error(), "Make sure that there is none but default.")
		} else if err != nil {
			return err
		}
		for _, tenant := range tenants {
			if tenant.Name != "default" {
				r.add(Blocker, kind, tenant.Name, "Muster has only the default one", "Move what it holds to default and delete it, or stay on Consul.")
			}
		}
	}
	return nil
}

func (r *Report) sawVersion(version string) {
	if version != "" && !slices.Contains(r.Versions, version) {
		r.Versions = append(r.Versions, version)
	}
}

func (r *Report) examineVersions() {
	slices.Sort(r.Versions)
	known := fmt.Sprintf("Muster follows Consul 1.%d to 1.%d", oldestMinor, newestMinor)
	for _, version := range r.Versions {
		var major, minor int
		switch _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); {
		case err == nil && (major < 1 || major == 1 && minor < oldestMinor):
			r.add(Blocker, "versions", version, known, "Upgrade Consul first.")
		case err != nil || major > 1 || minor > newestMinor:
			r.add(Warning, "versions", version, known, "Restore a snapshot on a trial agent, and compare it with Consul.")
		}
	}
}
