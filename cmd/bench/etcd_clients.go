//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// startEtcd launches three members with etcd's defaults. Each serves clients on its http port, and its peers on rpc.
func (d *deployment) startEtcd() {
	name := func(i int) string { return fmt.Sprint("member", i) }
	var peers []string
	for i := range 3 {
		n := &node{log: filepath.Join(d.dir, name(i)+".log"), http: freePort(), rpc: freePort()}
		d.nodes, peers = append(d.nodes, n), append(peers, name(i)+"=http://"+address(n.rpc))
	}
	for i, n := range d.nodes {
		forClients, forPeers := "http://"+address(n.http), "http://"+address(n.rpc)
		n.args = []string{
			"--name", name(i), "--data-dir", filepath.Join(d.dir, name(i)), "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", forClients, "--advertise-client-urls", forClients,
			"--listen-peer-urls", forPeers, "--initial-advertise-peer-urls", forPeers,
		}
		d.launch(n)
	}
}

// An etcdClient does as etcd's own Go client: all callers share one gRPC connection.
type etcdClient struct {
	*grpc.ClientConn
	kv etcdserverpb.KVClient
}

func dialEtcd(n *node) etcdClient {
	conn, err := grpc.NewClient(address(n.http), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	return etcdClient{conn, etcdserverpb.NewKVClient(conn)}
}

func (d *deployment) dialEtcdLeader() keyClient {
	return dialEtcd(d.awaitLeader(func(n *node) bool {
		c := dialEtcd(n)
		defer c.Close()
		status, err := etcdserverpb.NewMaintenanceClient(c).Status(context.Background(), &etcdserverpb.StatusRequest{})
		must(err)
		return status.Leader == status.Header.MemberId
	}))
}

func (c etcdClient) put(key, value string) {
	_, err := c.kv.Put(context.Background(), &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte(value)})
	must(err)
}

func (c etcdClient) get(key string) string {
	found, err := c.kv.Range(context.Background(), &etcdserverpb.RangeRequest{Key: []byte(key)})
	must(err)
	require(len(found.Kvs) == 1, "etcd has lost a key")
	return string(found.Kvs[0].Value)
}

// A musterClient is Consul's Go client. The light one of the other workloads would leave Muster more of the cores than etcd gets.
type musterClient struct {
	transport *http.Transport
	kv        *api.KV
}

func (d *deployment) dialMusterLeader() keyClient {
	leader := d.awaitLeader(func(n *node) bool {
		return strings.Contains(string(d.control.get("/v1/status/leader")), `"`+address(n.rpc)+`"`)
	})
	transport := &http.Transport{MaxIdleConnsPerHost: clients}
	client, err := api.NewClient(&api.Config{Address: "http://" + address(leader.http), HttpClient: &http.Client{Transport: transport}})
	must(err)
	return musterClient{transport, client.KV()}
}

func (c musterClient) put(key, value string) {
	_, err := c.kv.Put(&api.KVPair{Key: key, Value: []byte(value)}, nil)
	must(err)
}

func (c musterClient) get(key string) string {
	found, _, err := c.kv.Get(key, &api.QueryOptions{RequireConsistent: true})
	must(err)
	require(found != nil, "Muster has lost a key")
	return string(found.Value)
}

func (c musterClient) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}

func (d *deployment) awaitLeader(leads func(*node) bool) *node {
	var leader int
	d.await("a leader", func() bool {
		leader = slices.IndexFunc(d.nodes, leads)
		return leader >= 0
	})
	return d.nodes[leader]
}
