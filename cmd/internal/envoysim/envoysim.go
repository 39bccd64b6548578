// Package envoysim plays Envoy's part in delta ADS, for the benchmark and the soak, which need more
// proxies than a machine could run.
package envoysim

import (
	"context"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// The types of the resources that a sidecar asks for.
const (
	ClusterType   = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	EndpointsType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	ListenerType  = "type.googleapis.com/envoy.config.listener.v3.Listener"
	SecretType    = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"
)

// A Sidecar is the proxy that is registered together with an instance of a service.
type Sidecar struct{ Service, InstanceID string }

// ID is that of the proxy's own registration.
func (s Sidecar) ID() string { return s.InstanceID + "-sidecar-proxy" }

// Run connects to an agent's gRPC address on a connection of its own, until ctx or the stream ends, and returns why
// it did. It accepts each response once received has returned. It goes by the names of resources and does not
// decode them, as it shares the cores with the agent.
func (s Sidecar) Run(ctx context.Context, address string, received func(*discoveryv3.DeltaDiscoveryResponse)) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20))
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(ctx)
	if err != nil {
		return err
	}
	requests := []*discoveryv3.DeltaDiscoveryRequest{{Node: &corev3.Node{Id: s.ID()}, TypeUrl: ClusterType}}
	for first := true; ; first = false {
		for _, r := range requests {
			if err := stream.Send(r); err != nil {
				return err
			}
		}
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		received(response)
		requests = []*discoveryv3.DeltaDiscoveryRequest{{TypeUrl: response.TypeUrl, ResponseNonce: response.Nonce}}
		if first {
			requests = append(requests, followUps(s.Service, response)...)
		}
	}
}

// followUps asks for the rest, once the clusters are there.
func followUps(service string, clusters *discoveryv3.DeltaDiscoveryResponse) []*discoveryv3.DeltaDiscoveryRequest {
	endpoints := &discoveryv3.DeltaDiscoveryRequest{TypeUrl: EndpointsType}
	for _, cluster := range clusters.Resources {
		if strings.Contains(cluster.Name, ".internal.") {
			endpoints.ResourceNamesSubscribe = append(endpoints.ResourceNamesSubscribe, cluster.Name)
		}
	}
	secrets := &discoveryv3.DeltaDiscoveryRequest{TypeUrl: SecretType, ResourceNamesSubscribe: []string{"mesh-roots", "mesh-leaf:" + service}}
	return []*discoveryv3.DeltaDiscoveryRequest{endpoints, secrets, {TypeUrl: ListenerType}}
}
