package store

import "github.com/muster/muster/store/internal/consuldir"

// These are documented in [consuldir].
type (
	ConsulDir       = consuldir.Dir
	ConsulCheck     = consuldir.Check
	ConsulHeartbeat = consuldir.Heartbeat
)

// ReadConsulDir reads a Consul agent's data directory, and writes nothing. It lists the files that it
// cannot use, and fails only if a directory cannot be listed.
func ReadConsulDir(dir string) (*ConsulDir, error) { return consuldir.Read(dir) }
