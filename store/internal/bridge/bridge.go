// Package bridge holds the rows by which Muster serves a datacenter together with Consul: the state of
// the bridge, the copies of Consul's nodes, and the objects that Muster follows.
// The leader's part is in agent/internal/bridge.
package bridge

import (
	"slices"

	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

var bridgeTopic = engine.TableTopic("bridge")

// serverOnly keeps the embedded field out of the commands' exported names.
type serverOnly = engine.ServerOnly

// A State is how far a bridge has come.
type State string

// The states. Consul owns the keys and sessions in all but the first.
const (
	None       State = "none"
	Running    State = "running"
	Finishing  State = "finishing"
	Abandoning State = "abandoning"
	Abandoned  State = "abandoned"
)

// Access says how to reach Consul.
type Access struct {
	// Addresses are the URLs of its servers' HTTP API.
	Addresses []string
	// Token is a management token.
	Token string `json:",omitzero"`
	// These are PEM.
	CACert     string `json:",omitzero"`
	ClientCert string `json:",omitzero"`
	ClientKey  string `json:",omitzero"`

	TLSServerName string `json:",omitzero"`
}

// A Bridge is the datacenter's tie to a Consul cluster.
type Bridge struct {
	State  State
	Consul Access
	// RootID is that of Consul's active CA root when its snapshot was last taken over.
	RootID string
	// Failure says why the last attempt to finish failed.
	Failure string
}

// Get asks a server's own database for the bridge, with its credentials.
type Get struct{}

var _ = engine.DefineQuery[Get]("")

func (Get) Topics() []cache.Topic { return []cache.Topic{bridgeTopic} }

func (Get) Read(tx *engine.ReadTx) (Bridge, error) {
	if err := tx.Permit.Require(model.ACLResource.Write("")); err != nil {
		return Bridge{}, err
	}
	row, err := sqlite.SelectOne[struct{ State, Consul, RootID, Failure string }](tx.Conn, `SELECT state, consul, root_id, failure FROM bridge`)
	if err != nil || row == nil {
		return Bridge{State: None}, err
	}
	b := Bridge{State: State(row.State), RootID: row.RootID, Failure: row.Failure}
	err = model.FromJSON(row.Consul, &b.Consul)
	return b, err
}

// Set changes the bridge, if it is still in the state From. A bridge ends with the restore of a snapshot that has none.
type Set struct {
	serverOnly
	From   State
	Bridge Bridge
}

var _ = engine.DefineCommand[Set]("bridge-set/1", "bridge").
	Filling(8)

func (c Set) Apply(tx *engine.Tx) (engine.Done, error) {
	if err := requireState(tx, c.From); err != nil {
		return engine.Done{}, err
	}
	consul, err := model.ToJSON(c.Bridge.Consul)
	if err != nil {
		return engine.Done{}, err
	}
	changed, err := tx.Change(`
		INSERT INTO bridge VALUES (1, ?1, ?2, ?3, ?4)
		ON CONFLICT DO UPDATE SET state = ?1, consul = ?2, root_id = ?3, failure = ?4 WHERE (state, consul, root_id, failure) != (?1, ?2, ?3, ?4)`,
		string(c.Bridge.State), consul, c.Bridge.RootID, c.Bridge.Failure)
	if changed {
		tx.Touch(bridgeTopic)
	}
	return engine.Done{}, err
}

// requireState keeps what a leader has decided in one state from taking effect in another.
func requireState(tx *engine.Tx, wanted ...State) error {
	text, err := sqlite.SelectValue[string](tx.Conn, `SELECT coalesce(max(state), ?) FROM bridge`, string(None))
	if err != nil {
		return err
	}
	if slices.Contains(wanted, State(text)) {
		return nil
	}
	return model.Errorf(model.Conflict, "The state of the bridge is now %q", text)
}
