package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// resolve works out what depends on more than one key, once every source has been read.
func (l *loader) resolve() {
	l.resolveStorage()
	l.resolveMode()
	l.resolveAbsence()
	l.resolveLimits()
	l.resolveSnapshots()
	l.reportBadEntries()
	l.resolveIdentity()
	l.resolveTLS()
	l.resolveMesh()
	if l.previewing {
		l.assumeAnAddress()
	}
	l.resolveAddresses()
	l.resolveWAN()
	l.checkListeners()

	switch l.Log.Level {
	case "warning":
		l.Log.Level = "warn"
	case "err":
		l.Log.Level = "error"
	}
	l.HTTP.MaxHeaderBytes = cmp.Or(max(l.HTTP.MaxHeaderBytes, 0), defaultMaxHeaderBytes)

	l.Checking.EnableLocalScripts = l.Checking.EnableLocalScripts || l.Checking.EnableRemoteScripts
	if !l.Checking.EnableLocalScripts {
		for _, n := range l.scripts {
			l.fail(n, "script and Docker checks need enable_local_script_checks = true")
		}
	}
}

// inherit gives target a value unless a file or flag has.
func inherit[T any](l *loader, target *T, from *T) {
	if !l.isSet(target) {
		*target = *from
		if l.isSet(from) {
			l.note(target, l.origins[from])
		}
	}
}

// resolveAbsence checks how long an agent may be away. It only warns where Consul refuses, since
// these keys were once ignored whatever they held.
func (l *loader) resolveAbsence() {
	const leastRejoinAge = 6 * time.Hour
	c := &l.Cluster
	if c.ServerRejoinAgeMax < leastRejoinAge {
		l.warnAt(&c.ServerRejoinAgeMax, "raised to 6h, which is the least")
		c.ServerRejoinAgeMax = leastRejoinAge
	}
	if c.AdvertiseReconnectTimeout != 0 && l.server {
		l.warnAt(&c.AdvertiseReconnectTimeout, "ignored: it is for clients")
		c.AdvertiseReconnectTimeout = 0
	}
}

// resolveLimits gives each way to write "no limit" or "the default" one value.
func (l *loader) resolveLimits() {
	c := &l.Limits
	c.HTTPMaxConnsPerClient = max(c.HTTPMaxConnsPerClient, 0)
	c.RPCMaxConnsPerClient = max(c.RPCMaxConnsPerClient, 0)
	c.RPCRate = max(c.RPCRate, 0)
	c.RPCMaxBurst = cmp.Or(max(c.RPCMaxBurst, 0), defaultRPCMaxBurst)
}

func (l *loader) resolveSnapshots() {
	const leastRaftInterval = 5 * time.Millisecond // hashicorp/raft starts with no less
	if interval := &l.Cluster.Raft.SnapshotInterval; l.server && *interval < leastRaftInterval {
		l.failAt(interval, "must be at least %v, not %v", leastRaftInterval, *interval)
	}
	switch c := &l.ScheduledSnapshots; {
	case c.Dir == "" && !l.isSet(&c.Dir) && (l.isSet(&c.Interval) || l.isSet(&c.Retain)):
		l.report(l.about("needs scheduled_snapshots.dir", &c.Interval, &c.Retain))
	case c.Dir != "" && !l.Mode.IsServer():
		l.warnAt(&c.Dir, "ignored: a client has no catalog to save")
		c.Dir = ""
	}
}

func (l *loader) resolveStorage() {
	if info, err := os.Stat(l.DataDir); err == nil && !info.IsDir() {
		l.failAt(&l.DataDir, "%s is not a directory", l.DataDir)
	}
	switch {
	case l.DB == ":memory:":
		l.DB = ""
	case l.dev && l.DB != "":
		l.failAt(&l.DB, "cannot be used with -dev, which keeps everything in memory")
	case isDir(l.DB):
		l.failAt(&l.DB, "%s is a directory; name a file, or use -data-dir", l.DB)
	case l.DB == "" && l.DataDir != "" && !l.dev:
		l.DB = filepath.Join(l.DataDir, "state.db")
	}
	if l.dev {
		l.DataDir = ""
	}
}

func (l *loader) resolveIdentity() {
	switch name := l.Node.Name; {
	case name == "":
		l.failAt(&l.Node.Name, "the host has no name: set node_name")
	case l.isSet(&l.Node.Name) && (!isWord(name, "-.") || len(name) > 63):
		l.warnAt(&l.Node.Name, "%.70q cannot be looked up in DNS, which takes up to 63 letters, digits and dashes", name)
	}
	// Gossip has 512 bytes for all that an agent says of itself.
	const maxDatacenter = 128
	if len(l.Datacenter) > maxDatacenter && l.Mode != Standalone {
		l.failAt(&l.Datacenter, "is longer than %d bytes", maxDatacenter)
	}
}

func (l *loader) resolveTLS() {
	shared, rpc := &l.tlsDefaults, &l.TLS.InternalRPC
	for _, p := range []*TLSProtocol{&l.TLS.HTTPS, rpc, &l.TLS.GRPC} {
		inherit(l, &p.CAFile, &shared.CAFile)
		inherit(l, &p.CAPath, &shared.CAPath)
		l.preferCAFile(p)
		inherit(l, &p.CertFile, &shared.CertFile)
		inherit(l, &p.KeyFile, &shared.KeyFile)
		inherit(l, &p.MinVersion, &shared.MinVersion)
		inherit(l, &p.CipherSuites, &shared.CipherSuites)
		inherit(l, &p.VerifyIncoming, &shared.VerifyIncoming)
		inherit(l, &p.VerifyOutgoing, &shared.VerifyOutgoing)
		if (p.CertFile == "") != (p.KeyFile == "") {
			l.report(l.about("cert_file and key_file go together", &p.CertFile, &p.KeyFile))
			return
		}
	}
	inherit(l, &rpc.VerifyServerHostname, &shared.VerifyServerHostname)
	rpc.VerifyOutgoing = rpc.VerifyOutgoing || rpc.VerifyServerHostname

	if l.AutoEncrypt.TLS && l.Mode != Client {
		l.failAt(&l.AutoEncrypt.TLS, "is for clients; a server takes allow_tls")
	}
	if l.AutoEncrypt.AllowTLS && l.Mode == Client {
		l.failAt(&l.AutoEncrypt.AllowTLS, "is for servers; a client takes tls")
	}
	if l.AutoEncrypt.TLS {
		return // the servers supply a certificate and a CA
	}
	l.closeWithoutCertificate(&l.Ports.HTTPS, &l.TLS.HTTPS)
	l.closeWithoutCertificate(&l.Ports.GRPCTLS, &l.TLS.GRPC)
	if l.Ports.HTTPS > 0 {
		l.checkVerifyIncoming(&l.TLS.HTTPS)
	}
	if l.Ports.GRPCTLS > 0 {
		l.checkVerifyIncoming(&l.TLS.GRPC)
	}
	if l.Mode == Server || l.Mode == Dev {
		l.checkVerifyIncoming(rpc)
	}
	if l.Mode != Standalone && rpc.VerifyOutgoing && rpc.CAFile == "" && rpc.CAPath == "" {
		l.report(l.about("needs ca_file or ca_path", &rpc.VerifyServerHostname, &rpc.VerifyOutgoing))
	}
}

func (l *loader) preferCAFile(p *TLSProtocol) {
	if p.CAFile == "" || p.CAPath == "" {
		return
	}
	l.warnAt(&p.CAPath, "ignored: ca_file is set, and only its authorities are trusted")
	p.CAPath = ""
}

func (l *loader) closeWithoutCertificate(port *int, p *TLSProtocol) {
	if *port > 0 && p.CertFile == "" {
		l.warnAt(port, "not listening: there is no cert_file")
		*port = -1
	}
}

func (l *loader) checkVerifyIncoming(p *TLSProtocol) {
	if p.VerifyIncoming && (p.CertFile == "" || p.CAFile == "" && p.CAPath == "") {
		l.failAt(&p.VerifyIncoming, "needs cert_file, key_file, and ca_file or ca_path")
	}
}

func (l *loader) resolveMesh() {
	l.Connect.Enabled = l.Connect.Enabled || l.AutoEncrypt.AllowTLS
	ca := &l.Connect.CA
	sizes := map[string][]int{"ec": {256, 224, 384, 521}, "rsa": {2048, 4096}}[ca.PrivateKeyType]
	inherit(l, &ca.PrivateKeyBits, &sizes[0])
	if !slices.Contains(sizes, ca.PrivateKeyBits) {
		l.failAt(&ca.PrivateKeyBits, "must be one of %v for an %s key", sizes, ca.PrivateKeyType)
	}
	if ca.LeafCertTTL < time.Hour || ca.LeafCertTTL > year {
		l.failAt(&ca.LeafCertTTL, "must be from 1h to 8760h")
	}
	if ca.RootCert != "" && ca.PrivateKey == "" {
		l.failAt(&ca.RootCert, "needs private_key")
	}
	l.checkVault()

	p := &l.Ports
	l.checkPortRange("sidecar", &p.SidecarMin, &p.SidecarMax)
	l.checkPortRange("expose", &p.ExposeMin, &p.ExposeMax)
}

func (l *loader) checkPortRange(name string, low, high *int) {
	if *low <= 0 || *high <= 0 {
		*low, *high = 0, 0
	} else if *low > *high {
		l.report(l.about(fmt.Sprintf("%[1]s_min_port (%[2]d) is above %[1]s_max_port (%[3]d)", name, *low, *high), low, high))
	}
}
