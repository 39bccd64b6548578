package doctor

import (
	"encoding/json"
	"slices"
	"testing"
)

func TestBrokenEntriesAreNamedWithTheirServices(t *testing.T) {
	var f Facts
	err := json.Unmarshal([]byte(`[
		{"Kind": "service-resolver", "Name": "a\u001b", "Cause": "a loop", "Services": ["a", "b", "c", "d", "e", "f", "g"]},
		{"Kind": "service-router", "Name": "web", "Cause": "Routes[0] is wrong"}]`), &f.EntryFaults)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, finding := range Examine(t.Context(), &f).Findings {
		if finding.Check == "config-entries" && finding.Severity == Warning {
			got = append(got, finding.Problem)
		}
	}
	want := []string{
		`the service-resolver entry "a\x1b" does not agree with the others, which affects "a", "b", "c", "d", "e" and 2 more: a loop`,
		`the service-router entry "web" would be refused today: Routes[0] is wrong`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
