// Package httpapi serves Consul's HTTP API, and Muster's own routes under /v1/muster/.
//
// A handler only translates: it turns a request into an operation of the agent, which checks
// permissions, and the result into Consul's JSON. One function turns errors into statuses.
package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/agent"
	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/httpapi/internal/connlimit"
	"github.com/muster/muster/httpapi/internal/listener"
	"github.com/muster/muster/httpapi/internal/respond"
	"github.com/muster/muster/store"
)

const (
	// A request's headers have to arrive within headerTimeout, and all of it within readTimeout.
	headerTimeout = 10 * time.Second
	readTimeout   = time.Minute
	idleTimeout   = 15 * time.Minute
	// shutdownGrace is how long the requests in progress get to finish.
	shutdownGrace = 3 * time.Second
)

// A Server serves one agent's API.
type Server struct {
	http    *http.Server
	handler *agentHandler
	addrs   []config.Addr
	cancel  context.CancelCauseFunc
	serving sync.WaitGroup
}

// Serve listens at the addresses in the agent's configuration.
func Serve(a *agent.Agent) (*Server, error) {
	cfg := a.Config()
	handler := new(agentHandler)
	handler.serve(a)
	listeners, err := listen(cfg.HTTP, handler)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	limiter := connlimit.New(func() int { return handler.current().agent.Config().Limits.HTTPMaxConnsPerClient })
	s := &Server{handler: handler, cancel: cancel, http: &http.Server{
		Handler:     handler,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return limiter.Admit(respond.WithConn(ctx, c), c)
		},
		ConnState:         limiter.Release,
		MaxHeaderBytes:    cfg.HTTP.MaxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(errorLog{handler}, "", 0),
	}}
	for _, l := range listeners {
		addr := config.Addr{Network: l.Addr().Network(), Address: l.Addr().String()}
		s.addrs = append(s.addrs, addr)
		handler.current().logger.Info("serving the API", "address", addr.String())
		s.serving.Go(func() {
			if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
				handler.current().logger.Error("stopped serving the API", "address", addr.String(), "error", err)
			}
		})
	}
	return s, nil
}

// Addrs returns where the server listens, in the order of the configuration: HTTP, then HTTPS.
func (s *Server) Addrs() []config.Addr { return s.addrs }

// Handler returns the API as a handler, for calls from within the process.
func (s *Server) Handler() http.Handler { return s.http.Handler }

// Replace serves the agent that next returns, on the same listeners and connections. Requests that
// arrive while next runs wait for that agent. Blocking queries and streams in progress are ended.
func (s *Server) Replace(next func() *agent.Agent) {
	s.handler.mu.Lock()
	defer s.handler.mu.Unlock()
	s.handler.cancel()
	s.handler.serve(next())
}

// Close ends the blocking queries, lets other requests finish, and stops serving.
func (s *Server) Close() error {
	s.cancel(store.ErrClosed)
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	err := s.http.Shutdown(ctx)
	if err != nil {
		err = s.http.Close()
	}
	s.serving.Wait()
	return err
}

func listen(cfg config.HTTP, handler *agentHandler) (listeners []net.Listener, err error) {
	for i, addr := range slices.Concat(cfg.Addrs, cfg.TLSAddrs) {
		l, err := agent.Listen(addr, cfg.UnixSocket)
		if err != nil {
			for _, l := range listeners {
				l.Close()
			}
			return nil, fmt.Errorf("cannot serve the API at %s: %w", addr, err)
		}
		if i >= len(cfg.Addrs) {
			l = listener.WithTLS(l, handler.tlsSettings)
		} else {
			l = respond.Listener{Listener: l}
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

// An agentHandler passes each request to the API of whichever agent is being served.
type agentHandler struct {
	mu  sync.RWMutex
	api *api
	// untilReplaced is cancelled when the agent is replaced.
	untilReplaced context.Context
	cancel        context.CancelFunc
}

// serve switches to an agent. Once h is in use, the caller holds h.mu.
func (h *agentHandler) serve(a *agent.Agent) {
	h.api = newAPI(a)
	h.untilReplaced, h.cancel = context.WithCancel(context.Background())
}

func (h *agentHandler) current() *api {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.api
}

func (h *agentHandler) tlsSettings() (cfg *tls.Config, handshakeTimeout time.Duration) {
	api := h.current()
	return api.https(), api.agent.Config().Limits.HTTPSHandshakeTimeout
}

func (h *agentHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.RLock()
	api, untilReplaced := h.api, h.untilReplaced
	h.mu.RUnlock()
	if mayWait(r) {
		var stop func() bool
		r, stop = endingWith(untilReplaced, r)
		defer stop()
	}
	api.ServeHTTP(w, r)
}

// endingWith cancels a request when its agent is replaced: it would never hear of a change again.
func endingWith(untilReplaced context.Context, r *http.Request) (_ *http.Request, stop func() bool) {
	ctx, cancel := context.WithCancelCause(r.Context()) // net/http cancels the parent
	return r.WithContext(ctx), context.AfterFunc(untilReplaced, func() { cancel(store.ErrClosed) })
}

// mayWait is true of every blocking query and stream.
func mayWait(r *http.Request) bool {
	query := r.URL.RawQuery
	return r.Method == http.MethodGet &&
		(strings.Contains(query, "index=") || strings.Contains(query, "hash=") || strings.Contains(r.URL.Path, "/stream"))
}

// errorLog takes net/http's complaints to the log of the agent being served.
type errorLog struct{ handler *agentHandler }

func (l errorLog) Write(line []byte) (int, error) {
	l.handler.current().logger.Warn(strings.TrimSpace(string(line)))
	return len(line), nil
}
