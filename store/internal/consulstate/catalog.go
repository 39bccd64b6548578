package consulstate

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/muster/muster/store/internal/bridge"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/importing"
	"github.com/muster/muster/store/internal/model"
)

// A registration is a node alone, or with one of its services or checks.
type registration struct {
	ID, Node, Address, Datacenter, PeerName string
	TaggedAddresses, NodeMeta               map[string]string
	Locality                                *model.Locality
	Service                                 *model.Service
	Check                                   *model.Check
}

func (c *converter) registration(r *registration) error {
	if c.takeover.Bridge != nil || c.kept[model.FoldCase(r.Node)] {
		return nil
	}
	delete(r.NodeMeta, bridge.CopyMeta)
	o := object{"nodes", r.Node}
	command := catalog.Register{Node: model.Node{
		ID: r.ID, Name: r.Node, Address: r.Address, Datacenter: r.Datacenter, TaggedAddresses: r.TaggedAddresses, Meta: r.NodeMeta, Locality: r.Locality,
	}}
	switch {
	case r.Service != nil:
		o = object{"services", r.Node + "/" + r.Service.ID}
		command.SkipNodeUpdate, command.Services = true, []model.Service{serviceOf(r.Service)}
	case r.Check != nil:
		o = object{"checks", r.Node + "/" + r.Check.ID}
		r.Check.ID = originalCheckID(r.Check.ID)
		r.Check.Output, r.Check.Notes = strings.ToValidUTF8(r.Check.Output, "\uFFFD"), strings.ToValidUTF8(r.Check.Notes, "\uFFFD")
		command.SkipNodeUpdate, command.Checks = true, []model.Check{*r.Check}
	}
	if r.PeerName != "" {
		c.report.skip(o, "it came from a peer, and Muster has no cluster peering")
		return nil
	}
	c.add(o, func(tx *engine.LocalTx) error {
		// A service of an unknown kind is skipped. A check never is, as its service would pass without it.
		if r.Service != nil {
			if err := engine.Validate(command); err != nil {
				return err
			}
		}
		return tx.Load(command)
	})
	return nil
}

// serviceOf leaves out what Muster adds when a service is read, and what it stores as absent.
func serviceOf(s *model.Service) model.Service {
	s.Kind = s.Kind.Canonical()
	delete(s.TaggedAddresses, "consul-virtual")
	if s.Weights == (model.Weights{}) {
		s.Weights = model.Weights{Passing: 1, Warning: 1}
	}
	if p := s.Proxy.TransparentProxy; p != nil && *p == (model.TransparentProxy{}) {
		s.Proxy.TransparentProxy = nil
	}
	if logs := s.Proxy.AccessLogs; logs != nil && *logs == (model.AccessLogs{}) {
		s.Proxy.AccessLogs = nil
	}
	return *s
}

// failSerfHealth fails that check on each node that had an agent, as nobody has heard from the agent
// since the snapshot. It ends no session: the leader passes the check again if the agent is among its
// members, and otherwise removes the node.
func (c *converter) failSerfHealth(tx *engine.LocalTx) error {
	kept, err := model.ToJSON(c.kept)
	if err != nil {
		return err
	}
	return tx.Exec(`
		UPDATE checks SET status = 'critical', output = 'Not heard from since the snapshot was restored'
		WHERE id = ? AND node NOT IN (SELECT key FROM json_each(?))`, model.SerfCheckID, kept)
}

type key struct {
	Key, Session                               string
	Value                                      []byte
	Flags, LockIndex, CreateIndex, ModifyIndex uint64
}

func (c *converter) key(k *key) error {
	o := object{"keys", k.Key}
	switch {
	case c.takeover.Bridge != nil:
		return nil
	case !utf8.ValidString(k.Key):
		c.report.skip(o, "its name is not UTF-8")
		return nil
	case max(k.LockIndex, k.CreateIndex, k.ModifyIndex) > c.index:
		c.report.skip(o, "its index is above the snapshot's")
		return nil
	case len(k.Value) == 0 || c.withoutValues:
		k.Value = nil
	}
	c.add(o, func(tx *engine.LocalTx) error {
		// The holder acquired it at its ModifyIndex or before, and any later holder will at a higher index.
		// If its session has been skipped, it has no holder.
		return tx.Exec(`
			WITH holder AS (SELECT id FROM sessions WHERE id = ?4)
			INSERT INTO kv (key, value, flags, session_id, lock_index, fencing_token, ttl_ms, create_index, modify_index)
			VALUES (?1, ?2, ?3, (SELECT id FROM holder), ?5, (SELECT ?7 FROM holder), 0, ?6, ?7)`,
			k.Key, k.Value, int64(k.Flags), k.Session, k.LockIndex, k.CreateIndex, k.ModifyIndex)
	})
	return nil
}

func (c *converter) session(s *catalog.Session) error {
	if c.takeover.Bridge != nil || s.Name == bridge.HeartbeatSession {
		return nil
	}
	for _, ids := range [][]string{s.Checks, s.NodeChecks} {
		for i := range ids {
			ids[i] = originalCheckID(ids[i])
		}
	}
	s.Behavior = cmp.Or(s.Behavior, catalog.ReleaseKeys)
	// Whoever has a session's ID can end it, so the report names its node.
	c.addCommand(object{"sessions", s.Node + "/" + s.Name}, catalog.CreateSession{Session: *s})
	return nil
}

type query struct {
	catalog.PreparedQuery
	Service struct {
		catalog.ServiceQuery
		Peer, SamenessGroup string
	}
}

func (c *converter) query(q *query) error {
	o := object{"prepared queries", q.Name} // the ID of one without a name is a secret
	if c.takeover.Bridge != nil && q.Session != "" {
		return nil
	}
	if q.Service.Peer != "" || q.Service.SamenessGroup != "" {
		c.report.skip(o, "it looks in a peer, and Muster has no cluster peering")
		return nil
	}
	q.PreparedQuery.Service = q.Service.ServiceQuery
	c.add(o, func(tx *engine.LocalTx) error {
		if err := catalog.ValidatePreparedQuery(&q.PreparedQuery); err != nil {
			return err
		}
		follow := bridge.Follow{Kind: importing.Queries, ID: q.ID, Object: &importing.Import{Query: &q.PreparedQuery}}
		return c.store(tx, follow, q.CreateIndex, q.ModifyIndex)
	})
	return nil
}

func (c *converter) autopilot(settings *catalog.Autopilot) error {
	c.addCommand(object{kind: "autopilot's settings"}, catalog.SetAutopilot{Settings: *settings})
	return nil
}
