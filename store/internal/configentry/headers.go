package configentry

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// These are Envoy's limits on the headers that a route adds.
const (
	maxHeaderLength = 16384
	maxAddedHeaders = 1000
)

// ChangesNoHeader reports whether m, which may be nil, changes nothing.
func ChangesNoHeader(m *HeaderModifiers) bool {
	return m == nil || len(m.Add)+len(m.Set)+len(m.Remove) == 0
}

func (c HeaderChanges) checkHeaders() error {
	return cmp.Or(within("RequestHeaders", c.RequestHeaders.check()), within("ResponseHeaders", c.ResponseHeaders.check()))
}

func (m *HeaderModifiers) check() error {
	if m == nil {
		return nil
	}
	if len(m.Add)+len(m.Set) > maxAddedHeaders {
		return fmt.Errorf("Add and Set have more than %d headers", maxAddedHeaders)
	}
	for i, name := range m.Remove {
		if err := checkChangeable(name); err != nil {
			return fmt.Errorf("Remove[%d]: %w", i, err)
		}
	}
	return cmp.Or(checkNewHeaders("Add", m.Add), checkNewHeaders("Set", m.Set))
}

func checkNewHeaders(field string, headers map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := cmp.Or(checkChangeable(name), checkHeaderValue(headers[name])); err != nil {
			return fmt.Errorf("%s[%.60q]: %w", field, name, err)
		}
	}
	return nil
}

func checkChangeable(name string) error {
	switch {
	case strings.HasPrefix(name, ":") || strings.EqualFold(name, "host"):
		return fmt.Errorf("Envoy does not let a route change %.60q, or any pseudo-header", name)
	case !httpguts.ValidHeaderFieldName(name) || len(name) > maxHeaderLength:
		return fmt.Errorf("%.60q is not the name of a header", name)
	}
	return nil
}

func checkHeaderValue(value string) error {
	if !httpguts.ValidHeaderFieldValue(value) || len(value) > maxHeaderLength {
		return fmt.Errorf("the value must have no control characters, and at most %d bytes", maxHeaderLength)
	}
	return checkFormat(value)
}
