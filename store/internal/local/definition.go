package local

import (
	"github.com/muster/muster/store/internal/model"
)

// A ServiceDefinition is what a request or a config file asks an agent to register.
type ServiceDefinition struct {
	Kind              model.ServiceKind
	ID                string
	Name              string
	Tags              []string
	Address           string
	TaggedAddresses   map[string]model.ServiceAddress
	Meta              map[string]string
	Port              int
	SocketPath        string
	Weights           *model.Weights
	EnableTagOverride bool
	Locality          *model.Locality
	Proxy             *model.Proxy
	Connect           *ConnectDefinition
	Check             *CheckDefinition
	Checks            []CheckDefinition
	Token             string
	// Namespace and Partition may only be empty or "default".
	Namespace string
	Partition string
}

// A ConnectDefinition says how a service joins the mesh: by itself, or through a sidecar.
type ConnectDefinition struct {
	Native         bool
	SidecarService *ServiceDefinition
}

// A CheckDefinition is what a request or a config file asks an agent to check.
// The fields that are set decide its type. Stored as JSON, it omits the others.
type CheckDefinition struct {
	// ID and CheckID are two spellings of one thing, as are Args and ScriptArgs.
	ID        string       `json:",omitzero"`
	CheckID   string       `json:",omitzero"`
	Name      string       `json:",omitzero"`
	Notes     string       `json:",omitzero"`
	ServiceID string       `json:",omitzero"`
	Status    model.Status `json:",omitzero"`
	Token     string       `json:",omitzero"`
	Namespace string       `json:",omitzero"`
	Partition string       `json:",omitzero"`

	TTL               model.Duration      `json:",omitzero"`
	HTTP              string              `json:",omitzero"`
	Method            string              `json:",omitzero"`
	Header            map[string][]string `json:",omitempty"`
	Body              string              `json:",omitzero"`
	DisableRedirects  bool                `json:",omitzero"`
	TCP               string              `json:",omitzero"`
	TCPUseTLS         bool                `json:",omitzero"`
	UDP               string              `json:",omitzero"`
	GRPC              string              `json:",omitzero"`
	GRPCUseTLS        bool                `json:",omitzero"`
	H2PING            string              `json:",omitzero"`
	H2PingUseTLS      *bool               `json:",omitzero"`
	TLSServerName     string              `json:",omitzero"`
	TLSSkipVerify     bool                `json:",omitzero"`
	Args              []string            `json:",omitempty"`
	ScriptArgs        []string            `json:",omitempty"`
	DockerContainerID string              `json:",omitzero"`
	Shell             string              `json:",omitzero"`
	OSService         string              `json:",omitzero"`
	AliasNode         string              `json:",omitzero"`
	AliasService      string              `json:",omitzero"`

	Interval                       model.Duration `json:",omitzero"`
	Timeout                        model.Duration `json:",omitzero"`
	SuccessBeforePassing           int            `json:",omitzero"`
	FailuresBeforeWarning          int            `json:",omitzero"`
	FailuresBeforeCritical         int            `json:",omitzero"`
	OutputMaxSize                  int            `json:",omitzero"`
	DeregisterCriticalServiceAfter model.Duration `json:",omitzero"`
}

// Type returns the type of check that d defines, or "" if it names no target. Of several
// targets, the one that [model.CheckTarget.Type] tries first counts.
func (d *CheckDefinition) Type() string {
	t := model.CheckTarget{
		TTL: d.TTL, HTTP: d.HTTP, TCP: d.TCP, UDP: d.UDP, GRPC: d.GRPC, H2PING: d.H2PING, ScriptArgs: d.ScriptArgs,
		DockerContainerID: d.DockerContainerID, AliasNode: d.AliasNode, AliasService: d.AliasService,
	}
	if len(d.Args) > 0 {
		t.ScriptArgs = d.Args
	}
	return t.Type()
}
