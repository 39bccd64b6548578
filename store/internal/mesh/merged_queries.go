package mesh

import (
	"github.com/muster/muster/store/internal/cache"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/configentry"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

func mergeCentralConfig(tx *engine.ReadTx, s *model.Service) error {
	if s.Kind == "" {
		return nil
	}
	defaults, err := CentralConfigFor(s).Read(tx)
	if err != nil {
		return err
	}
	s.Proxy = defaults.Merge(s.Proxy)
	return nil
}

// keepUntrackedIndex gives a merged answer the index that the first release gives it, which counts the
// defaults even if the answer holds no proxy. Otherwise an upgrade would make that index go back.
func keepUntrackedIndex(tx *engine.Reader) error {
	if err := dependOnUntrackedWrites(tx, configentry.KindProxyDefaults); err != nil {
		return err
	}
	return dependOnUntrackedWrites(tx, configentry.KindServiceDefaults)
}

// MergedInstances is [catalog.Instances] with the [CentralConfig] of each proxy merged into it.
type MergedInstances struct{ Of catalog.Instances }

var _ = engine.DefineQuery[MergedInstances]("merged-instances")

func (q MergedInstances) Topics() []cache.Topic { return q.Of.Topics() }

func (q MergedInstances) Read(tx *engine.ReadTx) ([]model.Instance, error) {
	if err := keepUntrackedIndex(tx.Reader); err != nil {
		return nil, err
	}
	instances, err := q.Of.Read(tx)
	if err != nil {
		return nil, err
	}
	for i := range instances {
		if err := mergeCentralConfig(tx, &instances[i].Service); err != nil {
			return nil, err
		}
	}
	return instances, nil
}

// MergedNodeDetail is [catalog.NodeDetail] with the [CentralConfig] of each proxy merged into it.
type MergedNodeDetail struct{ Of catalog.NodeDetail }

var _ = engine.DefineQuery[MergedNodeDetail]("merged-node")

func (q MergedNodeDetail) Topics() []cache.Topic { return q.Of.Topics() }

func (q MergedNodeDetail) Read(tx *engine.ReadTx) (*catalog.NodeServices, error) {
	if err := keepUntrackedIndex(tx.Reader); err != nil {
		return nil, err
	}
	node, err := q.Of.Read(tx)
	if err != nil || node == nil {
		return nil, err
	}
	for i := range node.Services {
		if err := mergeCentralConfig(tx, &node.Services[i]); err != nil {
			return nil, err
		}
	}
	return node, nil
}
