package tlsconfig

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/tlsconfig/testca"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	serverName = "server.dc1.consul"
	agentURI   = "spiffe://x.consul/agent/client/dc/dc1/id/n1"
	serviceURI = "spiffe://x.consul/ns/default/dc/dc1/svc/web"

	refused Role = -1
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// manager trusts meshCA for auto_encrypt, unless that is nil.
func manager(t *testing.T, p config.TLSProtocol, meshCA *testca.CA) *Manager {
	t.Helper()
	c := config.Default()
	c.TLS.InternalRPC, c.TLS.HTTPS, c.AutoEncrypt.AllowTLS = p, p, meshCA != nil
	m, err := New(c, func() []string {
		root, _ := os.ReadFile(meshCA.File)
		return []string{string(root)}
	})
	check(t, err)
	return m
}

// connect returns the two ends of a connection. A pipe would not do, as both ends may write at once.
func connect(t *testing.T) (client, server net.Conn) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	client, err = net.Dial("tcp", l.Addr().String())
	check(t, err)
	server, err = l.Accept()
	check(t, err)
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return client, server
}

// meet returns what the server takes the client for, once a message has passed between them.
func meet(t *testing.T, client, server *Manager) Role {
	t.Helper()
	near, far := connect(t)
	done := make(chan struct{})
	defer func() { <-done }()
	defer far.Close()
	go func() {
		defer close(done)
		if conn, err := client.Secure(t.Context(), near); err == nil {
			_, _ = io.WriteString(conn, "hello")
		} else {
			near.Close()
		}
	}()
	conn, role, err := server.Accept(t.Context(), far)
	if err != nil {
		return refused
	}
	message := make([]byte, 5)
	if _, err := io.ReadFull(conn, message); err != nil || string(message) != "hello" {
		t.Fatalf("read %q (%v)", message, err)
	}
	return role
}

func TestWhatAPeerMayActAs(t *testing.T) {
	ca, meshCA, stranger := testca.New(t), testca.New(t), testca.New(t)
	strict := ca.Issue(serverName)
	strict.VerifyIncoming = true
	servers := []*Manager{manager(t, strict, nil), manager(t, strict, meshCA), manager(t, ca.Issue(serverName), nil)}
	for name, c := range map[string]struct {
		settings config.TLSProtocol
		// With verify_incoming, with auto_encrypt too, and with neither.
		want [3]Role
	}{
		"a server":                     {ca.Issue(serverName), [3]Role{Server, Server, Server}},
		"a client":                     {ca.Issue("client.dc1.consul"), [3]Role{Agent, Agent, Agent}},
		"a server of another site":     {ca.Issue("server.dc2.consul"), [3]Role{Agent, Agent, Agent}},
		"another CA's server":          {stranger.Issue(serverName), [3]Role{refused, refused, Agent}},
		"another CA's agent":           {stranger.Issue(agentURI), [3]Role{refused, refused, Agent}},
		"auto_encrypt":                 {meshCA.Issue(agentURI), [3]Role{refused, Agent, Agent}},
		"auto_encrypt, named a server": {meshCA.Issue(agentURI, serverName), [3]Role{refused, Agent, Agent}},
		"auto_encrypt of another site": {meshCA.Issue("spiffe://x.consul/agent/client/dc/dc2/id/n1"), [3]Role{refused, refused, Agent}},
		"a service's leaf":             {meshCA.Issue(serviceURI, serverName), [3]Role{refused, refused, Agent}},
		"no certificate":               {config.TLSProtocol{}, [3]Role{refused, Applicant, Agent}},
	} {
		c.settings.CAFile, c.settings.VerifyOutgoing = ca.File, true
		for i, server := range servers {
			if got := meet(t, manager(t, c.settings, nil), server); got != c.want[i] {
				t.Errorf("%s at server %d: role %d, want %d", name, i, got, c.want[i])
			}
		}
	}
	for i, want := range []Role{refused, refused, Server} {
		if got := meet(t, manager(t, config.TLSProtocol{}, nil), servers[i]); got != want {
			t.Errorf("plain text at server %d: role %d, want %d", i, got, want)
		}
	}
}

func TestWhichAuthoritiesAreRead(t *testing.T) {
	inFile, inFolder := testca.New(t), testca.New(t)
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	nested := filepath.Join(dir, "a", "b", "ca.pem")
	check(t, os.MkdirAll(filepath.Dir(nested), 0o700))
	check(t, os.Symlink(inFolder.File, nested))
	check(t, os.Symlink(dir, link))
	for name, c := range map[string]struct {
		file, path       string
		trusted, unknown *testca.CA
	}{
		"both":               {inFile.File, filepath.Dir(inFolder.File), inFile, inFolder},
		"a subfolder":        {"", dir, inFolder, inFile},
		"a link to a folder": {"", link, inFolder, inFile},
	} {
		m := manager(t, config.TLSProtocol{CAFile: c.file, CAPath: c.path, VerifyOutgoing: true}, nil)
		if meet(t, m, manager(t, c.trusted.Issue(serverName), nil)) == refused {
			t.Errorf("%s: the authority is not trusted", name)
		}
		if meet(t, m, manager(t, c.unknown.Issue(serverName), nil)) != refused {
			t.Errorf("%s: the other authority is trusted", name)
		}
		if files := m.Files(); len(files) != 1 {
			t.Errorf("%s: the files in use are %v", name, files)
		}
	}
}

func TestFilesHaveThoseOfGRPCIfItIsServed(t *testing.T) {
	c := config.Default()
	c.TLS.GRPC = testca.New(t).Issue("localhost")
	for _, served := range []bool{false, true} {
		if served {
			c.GRPC.TLSAddrs = make([]config.Addr, 1)
		}
		m, err := New(c, nil)
		check(t, err)
		for _, path := range []string{c.TLS.GRPC.CertFile, c.TLS.GRPC.CAFile} {
			if listed := len(m.Files()[path]) == 1; listed != served {
				t.Errorf("served: %t, but %s is listed: %t", served, path, listed)
			}
		}
	}
}

func TestWhatAServerMustShow(t *testing.T) {
	ca := testca.New(t)
	byChain := config.TLSProtocol{CAPath: filepath.Dir(ca.File), VerifyOutgoing: true}
	byName := config.TLSProtocol{CAFile: ca.File, VerifyOutgoing: true, VerifyServerHostname: true}
	peer := ca.Issue(serverName)
	peer.VerifyOutgoing = true
	for name, c := range map[string]struct {
		client, server config.TLSProtocol
		accepted       bool
	}{
		"any name":                  {byChain, ca.Issue("client.dc1.consul"), true},
		"another CA":                {byChain, testca.New(t).Issue(serverName), false},
		"no TLS":                    {byChain, config.TLSProtocol{}, false},
		"the right name":            {byName, ca.Issue(serverName), true},
		"a client's name":           {byName, ca.Issue("client.dc1.consul"), false},
		"a client's name to a peer": {peer, ca.Issue("client.dc1.consul"), false},
	} {
		if got := meet(t, manager(t, c.client, nil), manager(t, c.server, nil)) != refused; got != c.accepted {
			t.Errorf("%s: accepted = %v", name, got)
		}
	}
}

func TestAnApplicantIsNotListenedToForLong(t *testing.T) {
	ca := testca.New(t)
	strict := ca.Issue(serverName)
	strict.VerifyIncoming = true
	client := manager(t, config.TLSProtocol{CAFile: ca.File, VerifyOutgoing: true}, nil)
	near, far := connect(t)
	go func() {
		if conn, err := client.SecureAnonymously(t.Context(), near); err == nil {
			_, _ = conn.Write(make([]byte, 2*applicantBytes))
		}
	}()
	conn, _, err := manager(t, strict, ca).Accept(t.Context(), far)
	check(t, err)
	if n, err := io.Copy(io.Discard, conn); n != applicantBytes || err != nil {
		t.Errorf("read %d bytes (%v)", n, err)
	}
}

func TestAcceptGivesUpOnASilentPeer(t *testing.T) {
	_, far := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := manager(t, config.TLSProtocol{}, nil).Accept(ctx, far); !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v", err)
	}
}

// served returns the name in the certificate that a listener shows, or "" if either side refuses.
func served(t *testing.T, listener, client *tls.Config) string {
	t.Helper()
	near, far := connect(t)
	accepted := make(chan error)
	go func() { accepted <- tls.Server(far, listener).HandshakeContext(t.Context()) }()
	conn := tls.Client(near, client)
	if err := errors.Join(conn.HandshakeContext(t.Context()), <-accepted); err != nil {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].DNSNames[0]
}

func TestHTTPSFollowsReloads(t *testing.T) {
	ca := testca.New(t)
	m := manager(t, ca.Issue("first", "host"), nil)
	listener := m.HTTPS()
	known, anonymous := manager(t, ca.Issue("probe"), nil).Check(), manager(t, config.TLSProtocol{CAFile: ca.File}, nil).Check()
	known.ServerName, anonymous.ServerName = "host", "host"
	if got := served(t, listener, anonymous); got != "first" {
		t.Errorf("at first: %q", got)
	}

	next := ca.Issue("second", "host")
	next.VerifyIncoming = true
	use, err := m.Load(config.TLS{HTTPS: next})
	check(t, err)
	use()
	if got, without := served(t, listener, known), served(t, listener, anonymous); got != "second" || without != "" {
		t.Errorf("after a reload: %q, and %q without a certificate", got, without)
	}

	for key, broken := range map[string]config.TLSProtocol{
		"key_file": {CertFile: next.CertFile, KeyFile: ca.Issue("other").KeyFile},
		"ca_file":  {CAFile: next.KeyFile},
		"ca_path":  {CAPath: t.TempDir()},
	} {
		if _, err := m.Load(config.TLS{InternalRPC: broken}); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("a bad %s: %v", key, err)
		}
	}
	if got := served(t, listener, known); got != "second" {
		t.Errorf("after reloads that failed: %q", got)
	}
}
