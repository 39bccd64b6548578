package mesh

import (
	"cmp"
	"slices"

	"github.com/muster/muster/store/internal/configentry"
)

// An EntryStep is one write that [WriteEntries] asks for.
type EntryStep struct {
	// Index is the place of the entry in the list that was ordered.
	Index int
	Entry ConfigEntry
	// Provisional marks a resolver without its Failover, for others that need its subsets first. It
	// is to be written only if there is none yet. A later step has the whole entry.
	Provisional bool
}

// kindOrder has each kind after those that it depends on. Any other comes last.
var kindOrder = []string{configentry.KindMesh, configentry.KindProxyDefaults, configentry.KindServiceDefaults, configentry.KindResolver, configentry.KindSplitter, configentry.KindRouter}

func rankOfKind(kind string) int {
	if i := slices.Index(kindOrder, kind); i >= 0 {
		return i
	}
	return len(kindOrder)
}

// WriteEntries brings in entries from [ParseConfigEntry] one at a time, so that none is refused for
// the lack of another. It returns the last error of each entry, or nil.
//
// What is refused in the order of their dependencies is tried again for as long as that helps. That
// is for entries that replace others, and for a resolver that is whole only behind its splitter.
func WriteEntries(entries []ConfigEntry, write func(EntryStep) error) []error {
	outcomes := make([]error, len(entries))
	for steps := orderEntries(entries); len(steps) > 0; {
		var refused []EntryStep
		for _, step := range steps {
			if outcomes[step.Index] = write(step); outcomes[step.Index] != nil && !step.Provisional {
				refused = append(refused, step)
			}
		}
		if len(refused) == len(steps) {
			break
		}
		slices.Reverse(refused) // what takes something away comes after those that relied on it
		steps = refused
	}
	return outcomes
}

func orderEntries(entries []ConfigEntry) []EntryStep {
	o := ordering{first: map[entryKey]int{}, entries: entries, progress: make([]progress, len(entries))}
	indexes := make([]int, len(entries))
	for i, e := range slices.Backward(entries) {
		indexes[i], o.first[entryKey{e.Kind, e.Name}] = i, i
	}
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(rankOfKind(entries[a].Kind), rankOfKind(entries[b].Kind)) })
	for _, i := range indexes {
		o.write(i)
	}
	return o.steps
}

type progress struct{ begun, provided, written bool }

type ordering struct {
	entries  []ConfigEntry
	first    map[entryKey]int
	progress []progress
	steps    []EntryStep
}

// write adds the step for an entry, after those for what it needs.
func (o *ordering) write(i int) {
	if o.progress[i].begun {
		return
	}
	o.progress[i].begun = true
	e := o.entries[i]
	for _, name := range needsOf(e) {
		if needed, listed := o.first[entryKey{e.Kind, name}]; listed && name != e.Name {
			o.provide(needed)
		}
	}
	o.progress[i].written, o.steps = true, append(o.steps, EntryStep{Index: i, Entry: e})
}

// provide sees to it that others can rely on an entry. Resolvers may fail over to each other's
// subsets, so one that has a Failover is not waited for.
func (o *ordering) provide(i int) {
	if p := o.progress[i]; p.written || p.provided {
		return
	}
	bare, hadFailover := withoutFailover(o.entries[i])
	if !hadFailover {
		o.write(i)
		return
	}
	o.progress[i].provided, o.steps = true, append(o.steps, EntryStep{Index: i, Entry: bare, Provisional: true})
}

// needsOf returns the services whose entries of the same kind have to be there before e.
func needsOf(e ConfigEntry) (services []string) {
	decoded, _ := configentry.Decode(e.Kind, e.Name, e.Settings) // one that is malformed is refused in any order
	switch e := decoded.(type) {
	case *configentry.Splitter:
		for _, s := range e.Splits {
			services = append(services, s.Service)
		}
	case *configentry.Resolver:
		need := func(service, subset string) {
			if subset != "" {
				services = append(services, service)
			}
		}
		if e.Redirect != nil {
			need(e.Redirect.Service, e.Redirect.ServiceSubset)
		}
		for _, f := range e.Failover {
			need(f.Service, f.ServiceSubset)
			for _, t := range f.Targets {
				need(t.Service, t.ServiceSubset)
			}
		}
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// withoutFailover reports false unless e is a resolver that has one.
func withoutFailover(e ConfigEntry) (ConfigEntry, bool) {
	decoded, _ := configentry.Decode(e.Kind, e.Name, e.Settings) // one that is malformed is refused in any order
	resolver, ok := decoded.(*configentry.Resolver)
	if !ok || len(resolver.Failover) == 0 {
		return e, false
	}
	resolver.Failover = nil
	bare, err := entryFrom(resolver)
	return bare, err == nil
}
