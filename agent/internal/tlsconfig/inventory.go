package tlsconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"time"
)

// Files returns the configured certificates by the names of their files. The agent's own are those
// in use, which a renewed file does not change until it is reloaded.
func (m *Manager) Files() map[string][]*x509.Certificate {
	found, f := map[string][]*x509.Certificate{}, m.files.Load()
	protocols := []*protocol{&f.https, &f.grpc, &f.rpc}
	for _, p := range protocols {
		paths, _ := p.authorityFiles() // a folder that has gone fails the next reload
		for _, path := range paths {
			text, _ := os.ReadFile(path) //nolint:gosec // one that has gone fails the next reload
			found[path] = ParsePEM(text)
		}
	}
	for _, p := range protocols {
		if p.certificate != nil {
			found[p.CertFile] = parseDER(p.certificate.Certificate)
		}
	}
	return found
}

// Issued returns the certificate that auto_encrypt has obtained, or nil.
func (m *Manager) Issued() []*x509.Certificate {
	if c := m.issued.Load(); c != nil {
		return parseDER(c.Certificate[:1])
	}
	return nil
}

// Expiry returns when the first of the certificates that the agent shows ends, or the zero time if it has none.
func (m *Manager) Expiry() (first time.Time) {
	f := m.files.Load()
	for _, shown := range []*tls.Certificate{cmp.Or(m.issued.Load(), f.rpc.certificate), f.https.certificate, f.grpc.certificate} {
		if shown == nil {
			continue
		}
		for _, c := range parseDER(shown.Certificate[:1]) {
			if first.IsZero() || c.NotAfter.Before(first) {
				first = c.NotAfter
			}
		}
	}
	return first
}

// ParsePEM returns the certificates in text, and passes over all else.
func ParsePEM(text []byte) []*x509.Certificate {
	var blocks [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block.Bytes)
	}
	return parseDER(blocks)
}

func parseDER(blocks [][]byte) (certificates []*x509.Certificate) {
	for _, der := range blocks {
		if c, err := x509.ParseCertificate(der); err == nil {
			certificates = append(certificates, c)
		}
	}
	return certificates
}
