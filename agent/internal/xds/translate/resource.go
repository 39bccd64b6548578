package translate

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A Resource is one listener, route configuration, cluster, set of endpoints or secret.
type Resource struct {
	Name string
	// Version follows from the content, so it holds across restarts of the agent.
	Version string
	Body    *anypb.Any
	// Needs names the endpoints of a cluster, or the route configurations of a listener. Envoy waits for
	// them anew whenever the resource changes.
	Needs []string
}

func encode(name string, m proto.Message) Resource {
	body := pack(m)
	sum := sha256.Sum256(body.Value)
	return Resource{Name: name, Version: hex.EncodeToString(sum[:8]), Body: body}
}

// pack can fail only on text that is not UTF-8. All of a state's text has been through JSON, and so is.
func pack(m proto.Message) *anypb.Any {
	packed := new(anypb.Any)
	if err := anypb.MarshalFrom(packed, m, proto.MarshalOptions{Deterministic: true}); err != nil {
		panic(err)
	}
	return packed
}

func optionalNumber(n *uint32) *wrapperspb.UInt32Value {
	if n == nil {
		return nil
	}
	return wrapperspb.UInt32(*n)
}

func unlessZero(n uint32) *wrapperspb.UInt32Value {
	if n == 0 {
		return nil
	}
	return wrapperspb.UInt32(n)
}

func millis(ms uint32) time.Duration { return time.Duration(ms) * time.Millisecond }

func optionalMillis(ms *uint32) *durationpb.Duration {
	if ms == nil {
		return nil
	}
	return durationpb.New(millis(*ms))
}

// timeout leaves Envoy's default for 0. A negative one turns the timeout off, which Envoy spells 0.
func timeout[D ~int64](d D) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(max(time.Duration(d), 0))
}
