package chain

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/muster/muster/store/internal/configentry"
)

func roundWeight(percent float64) float64 { return math.Round(percent*100) / 100 }

// mergeSplits returns the last of some nested splits, with the header changes of them all.
func mergeSplits(nest []configentry.Split) *configentry.Split {
	merged := nest[len(nest)-1]
	if len(nest) == 1 {
		return &merged
	}
	var requests, responses []*configentry.HeaderModifiers
	for _, s := range slices.Backward(nest) {
		merged.Service = cmp.Or(merged.Service, s.Service)
		requests, responses = append(requests, s.RequestHeaders), append(responses, s.ResponseHeaders)
	}
	merged.RequestHeaders, merged.ResponseHeaders = mergeModifiers(requests), mergeModifiers(responses)
	return &merged
}

// mergeModifiers lets the first that adds or sets a header, in whatever case, decide its value.
func mergeModifiers(layers []*configentry.HeaderModifiers) *configentry.HeaderModifiers {
	layers = slices.DeleteFunc(layers, configentry.ChangesNoHeader)
	if len(layers) == 0 {
		return nil
	}
	var merged configentry.HeaderModifiers
	added, set := headerSet{}, headerSet{}
	for _, m := range layers {
		merged.Add, merged.Set = added.copyNew(merged.Add, m.Add), set.copyNew(merged.Set, m.Set)
		merged.Remove = append(merged.Remove, m.Remove...)
	}
	slices.Sort(merged.Remove)
	merged.Remove = slices.Compact(merged.Remove)
	return &merged
}

// A headerSet has names in lower case.
type headerSet map[string]bool

// copyNew copies the headers that are not in the set yet, and returns to, which may have been nil.
func (s headerSet) copyNew(to, from map[string]string) map[string]string {
	for _, name := range slices.Sorted(maps.Keys(from)) {
		if lower := strings.ToLower(name); !s[lower] {
			if to == nil {
				to = map[string]string{}
			}
			s[lower], to[name] = true, from[name]
		}
	}
	return to
}
