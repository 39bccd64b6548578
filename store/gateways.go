package store

import (
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/meshindex"
)

// These are documented in [mesh], [meshindex] and [catalog].
type (
	GatewayServices  = mesh.GatewayServices
	GatewayService   = meshindex.Link
	IngressInstances = mesh.IngressInstances
	MeshGateways     = catalog.MeshGateways
	MeshServiceNames = meshindex.ServiceNames

	MeshUpstreams = mesh.MeshUpstreams
	VirtualIP     = meshindex.VirtualIP

	IndexMesh   = catalog.IndexMesh
	MeshIndexed = catalog.MeshIndexed
)
