package ui_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/muster/muster/httpapi/mustertest"
)

// A proxy stands between the browser and the agent, and serves the agent below a path of its own.
type proxy struct {
	*httptest.Server
	// backend is nil while the agent is down.
	backend atomic.Pointer[mustertest.Server]
	gate    atomic.Pointer[gate]
}

// A gate holds up some requests until it is opened.
type gate struct {
	stops  func(*http.Request) bool
	opened chan struct{}
	// reached is closed once a request waits.
	reached chan struct{}
	arrive  sync.Once
}

func startBehindProxy(t *testing.T) (*browser, *proxy) {
	b := startBrowser(t)
	return b, b.behindProxy()
}

func (b *browser) behindProxy() *proxy {
	const below = "/tools/muster"
	p := &proxy{}
	p.backend.Store(b.muster)
	forward := &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		if muster := p.backend.Load(); muster != nil {
			r.SetURL(&url.URL{Scheme: "http", Host: muster.Addr})
		}
	}}
	p.Server = httptest.NewServer(http.StripPrefix(below, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g := p.gate.Load(); g != nil && g.stops(r) {
			g.arrive.Do(func() { close(g.reached) })
			select {
			case <-g.opened:
			case <-r.Context().Done():
			}
		}
		forward.ServeHTTP(w, r)
	})))
	b.t.Cleanup(func() {
		p.release()
		b.leave()
		p.CloseClientConnections()
		p.Close()
	})
	b.origin = p.URL + below
	return p
}

// hold stops the requests for which stops is true. The channel is closed when the first has come.
func (p *proxy) hold(stops func(*http.Request) bool) <-chan struct{} {
	g := &gate{stops: stops, opened: make(chan struct{}), reached: make(chan struct{})}
	p.gate.Store(g)
	return g.reached
}

// beginSaving presses Save, and returns once the proxy holds the write.
func (b *browser) beginSaving(p *proxy) {
	b.t.Helper()
	writing := p.hold(func(r *http.Request) bool { return r.Method == http.MethodPut })
	b.activate("[name=save]")
	b.receive(writing, "the write")
}

// beginDeleting presses Delete and agrees, and returns once the proxy holds the deletion.
func (b *browser) beginDeleting(p *proxy) {
	b.t.Helper()
	deleting := p.hold(func(r *http.Request) bool { return r.Method == http.MethodDelete })
	b.activate("[name=delete]")
	b.confirm()
	b.receive(deleting, "the deletion")
}

func (p *proxy) release() {
	if g := p.gate.Swap(nil); g != nil {
		close(g.opened)
	}
}

// cut leaves the proxy without an agent.
func (p *proxy) cut() {
	p.backend.Store(nil)
	p.CloseClientConnections()
}
