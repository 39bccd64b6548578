// Package wire is the server port: Raft and the agents' gRPC service share it, told apart by the
// first byte. It carries frames and knows nothing of what they ask for.
//
// A [Link] is exactly one TCP connection. It never reconnects, so whoever holds links knows how
// many connections there are. Whatever may pass if it is tried again, here or elsewhere, is an
// error with the code [store.Unavailable].
//
// A server reads a request only once its budget has room for it, and counts an answer until it has
// been written. What does not fit is refused with [store.Overloaded] or [store.TooLarge].
package wire

import "github.com/muster/muster/store"

// A Frame is one message of any method, in either direction. Each uses the fields that it needs.
// Fields may be added: an older agent ignores them.
type Frame struct {
	// Seq numbers the calls in a pipe. There, a request without a Method cancels its call.
	Seq    uint64 `json:",omitzero"`
	Method string `json:",omitzero"`
	// Fault is, in a pipe, an error that is not the domain's.
	Fault string `json:",omitzero"`
	// AcceptsParts, in the frame that opens a pipe, allows the server to send an answer in parts.
	AcceptsParts bool `json:",omitzero"`
	// Remaining is how much of an answer's body follows in further parts, which have only a Seq and this.
	Remaining int `json:",omitzero"`

	Token string `json:",omitzero"`
	// Tag names the command, query or procedure whose JSON is the Body.
	Tag string `json:",omitzero"`
	// ID makes a command safe to send again. In a request for the status, it is the caller's node ID.
	ID string `json:",omitzero"`
	// First marks a command that has not been sent before. Muster 0.1.0 marks none.
	First       bool   `json:",omitzero"`
	Consistency string `json:",omitzero"`
	// Forwarded marks a request from a follower, which is not passed on again.
	Forwarded bool `json:",omitzero"`
	// Datacenter asks a server to relay the request to that one. Muster 0.1.0 would serve the request
	// itself, so this is sent only to a server whose status has named its own datacenter.
	Datacenter string `json:",omitzero"`
	// ForPrimary marks a command from a secondary datacenter, which is not passed on to another.
	ForPrimary bool `json:",omitzero"`
	// Requester says where a command or a procedure was asked for. Who asked is told by the Token alone.
	Requester store.Requester `json:",omitzero"`
	// Hash identifies an answer: the one that the caller has, or the one that is returned.
	// If the two are equal, the response has no Body.
	Hash string `json:",omitzero"`

	Err      *store.Error `json:",omitzero"`
	Index    uint64       `json:",omitzero"`
	Filtered bool         `json:",omitzero"`
	NoLeader bool         `json:",omitzero"`
	// LastContact is how long ago the server heard from the leader, in nanoseconds.
	LastContact int64 `json:",omitzero"`

	Body []byte `json:"-"`
}

// Size returns the bytes of a request, but for the names and punctuation of its JSON.
func (f *Frame) Size() int {
	from := len(f.Requester.Address) + len(f.Requester.Node) + len(f.Requester.Datacenter)
	return from + len(f.Token) + len(f.Tag) + len(f.ID) + len(f.Consistency) + len(f.Datacenter) + len(f.Hash) + len(f.Body)
}

// orError returns a response, or else the error that it holds.
func (f *Frame) orError() (*Frame, error) {
	if f.Err != nil {
		return nil, f.Err
	}
	return f, nil
}
