package history

import "github.com/muster/muster/store/internal/model"

// An Author is who asked for a change. It is empty if the servers made the change by themselves.
type Author struct {
	// Accessor is that of the caller's token, and Address is the caller's.
	Accessor string `json:",omitzero"`
	Address  string `json:",omitzero"`
	// Node is the agent that took the request. Datacenter is set if that is in another one.
	Node       string `json:",omitzero"`
	Datacenter string `json:",omitzero"`
}

// VisibleAuthor leaves out what p may not see. The right to read a key says nothing about who else
// may use it, or from where: that is for those who may list the tokens.
func VisibleAuthor(p model.Permit, a Author) Author {
	if p.Allows(model.ACLResource.Read("")) {
		return a
	}
	if p.Allows(model.NodeResource.Read(a.Node)) {
		return Author{Node: a.Node, Datacenter: a.Datacenter}
	}
	return Author{}
}
