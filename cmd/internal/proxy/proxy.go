// Package proxy is a layer-4 proxy for the service mesh.
//
// It accepts mutual TLS on behalf of one service, asking the agent to authorize
// each connection, and opens local listeners that lead to upstream services,
// whose identity it verifies. It learns everything from the agent's HTTP API,
// and follows changes of configuration and certificates without dropping
// established connections.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/muster/muster/cmd/internal/pause"
)

const (
	// maxConnections bounds the connections in progress. Further ones wait in the listen queue.
	maxConnections = 32768
	// rebindEvery is how often an address that could not be bound is tried again.
	rebindEvery = 2 * time.Second
	// acceptPause keeps a listener that is out of file descriptors from spinning.
	acceptPause = 100 * time.Millisecond
)

// Run serves a fixed configuration until ctx ends, then closes every
// connection and waits. It fails if the public address cannot be bound.
func (a *Agent) Run(ctx context.Context, config Config) error {
	return a.run(ctx, config, nil)
}

// RunRegistered is like [Agent.Run], but follows the definition of the proxy
// service that is registered with the agent as id.
func (a *Agent) RunRegistered(ctx context.Context, id string) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates := make(chan Config)
	watcher.Go(func() { a.followConfig(ctx, id, updates) })
	select {
	case <-ctx.Done():
		return nil
	case config := <-updates:
		return a.run(ctx, config, updates)
	}
}

func (a *Agent) run(ctx context.Context, config Config, updates <-chan Config) (err error) {
	for ctx.Err() == nil {
		p := &proxy{
			agent:     a,
			log:       a.log,
			identity:  newIdentity(config.Service),
			listeners: map[route]func(){},
			slots:     make(chan struct{}, maxConnections),
		}
		if config, err = p.serve(ctx, config, updates); err != nil {
			return err
		}
	}
	return nil
}

// A route is a listener's whole configuration. Routes are comparable, and a
// listener is replaced when its route changes.
type route interface {
	bind() Address
	listen() (net.Listener, error)
	// open returns the route's connector. What it starts must end with ctx, and join p.tasks.
	open(ctx context.Context, p *proxy) connector
}

// A connector takes an accepted connection and returns the two ends to relay between.
type connector func(ctx context.Context, accepted net.Conn) (near, far net.Conn, err error)

// A proxy serves under one identity.
type proxy struct {
	agent      *Agent
	authorizer *api.Client
	log        hclog.Logger
	identity   *identity
	listeners  map[route]func() // how to close each
	slots      chan struct{}
	tasks      sync.WaitGroup
}

// serve returns when ctx ends, or with the first configuration that is for
// another service: connections made under the old name must not go on.
func (p *proxy) serve(ctx context.Context, config Config, updates <-chan Config) (_ Config, err error) {
	defer p.tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if p.authorizer, err = p.agent.boundTo(ctx); err != nil {
		return config, err
	}
	p.tasks.Go(func() { p.identity.followRoots(ctx, p.agent) })
	p.tasks.Go(func() { p.identity.followLeaf(ctx, p.agent) })

	// Nothing listens until there are certificates, so that health checks tell the truth.
	starting := p.identity.ready
	var rebind <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return config, nil
		case config = <-updates:
			if config.Service != p.identity.service {
				return config, nil
			}
			if starting != nil {
				continue
			}
		case <-starting:
			starting = nil
			p.log.Info("Proxy loaded config and ready to serve", "service", config.Service)
			if config.Public != nil {
				if err := p.listen(ctx, *config.Public); err != nil {
					return config, fmt.Errorf("start public listener: %w", err)
				}
			}
		case <-rebind:
		}
		rebind = nil
		if !p.reconcile(ctx, config.routes()) {
			rebind = time.After(rebindEvery)
		}
	}
}

// reconcile opens and closes listeners to match want, and reports whether all are open.
func (p *proxy) reconcile(ctx context.Context, want map[route]bool) bool {
	for r, closeListener := range p.listeners {
		if !want[r] {
			closeListener()
			delete(p.listeners, r)
			p.log.Info("Stopped listener", "bind_addr", r.bind())
		}
	}
	for r := range want {
		if p.listeners[r] != nil {
			continue
		}
		if err := p.listen(ctx, r); err != nil {
			p.log.Error("Failed to start listener", "bind_addr", r.bind(), "error", err)
		}
	}
	return len(p.listeners) == len(want)
}

func (p *proxy) listen(ctx context.Context, r route) error {
	listener, err := r.listen()
	if err != nil {
		return err
	}
	listening, cancel := context.WithCancel(ctx)
	connect := r.open(listening, p)
	closed := make(chan struct{})
	p.listeners[r] = func() { cancel(); <-closed }
	p.tasks.Go(func() {
		<-listening.Done()
		listener.Close()
		close(closed)
	})
	// Connections belong to ctx, and so outlive their listener.
	p.tasks.Go(func() { p.accept(listening, listener, func(c net.Conn) { p.serveConn(ctx, c, connect) }) })
	p.log.Info("Started listener", "bind_addr", listener.Addr().String())
	return nil
}

func (p *proxy) accept(ctx context.Context, listener net.Listener, handle func(net.Conn)) {
	for {
		select {
		case <-ctx.Done():
			return
		case p.slots <- struct{}{}:
		}
		conn, err := listener.Accept()
		if err == nil {
			p.tasks.Go(func() { handle(conn); <-p.slots })
			continue
		}
		<-p.slots
		if ctx.Err() != nil {
			return
		}
		p.log.Error("Failed to accept a connection", "error", err)
		pause.For(ctx, acceptPause)
	}
}

func (p *proxy) serveConn(ctx context.Context, accepted net.Conn, connect connector) {
	defer accepted.Close()
	near, far, err := connect(ctx, accepted)
	if err == nil {
		relay(ctx, near, far)
		return
	}
	level := hclog.Error
	if ctx.Err() != nil || errors.Is(err, errHungUp) {
		level = hclog.Debug
	}
	p.log.Log(level, "Connection failed", "bind_addr", accepted.LocalAddr(), "from", accepted.RemoteAddr(), "error", err)
}
