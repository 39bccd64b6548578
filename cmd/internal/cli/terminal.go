package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A terminal holds a command's standard streams. Those that lead to a screen are escapingWriters.
type terminal struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

// printf writes one line to standard output; it adds the newline.
func (t *terminal) printf(format string, args ...any) { fmt.Fprintf(t.stdout, format+"\n", args...) }

// warnf writes one line to standard error; it adds the newline.
func (t *terminal) warnf(format string, args ...any) { fmt.Fprintf(t.stderr, format+"\n", args...) }

func (t *terminal) printLines(lines []string) {
	for _, line := range lines {
		t.printf("%s", t.oneLine(line))
	}
}

// oneLine keeps a name with a newline from passing for two on a screen. A pipe gets it as it is.
func (t *terminal) oneLine(name string) string {
	if _, onScreen := t.stdout.(*escapingWriter); onScreen {
		return printable(name)
	}
	return name
}

// printJSON writes v indented by four spaces, as Consul does. It uses encoding/json, which the
// API client's types are written for.
func (t *terminal) printJSON(v any) error {
	enc := json.NewEncoder(t.stdout)
	enc.SetIndent("", "    ")
	return enc.Encode(v)
}

// printTable writes rows in columns two spaces apart.
func (t *terminal) printTable(rows [][]string) error { return t.printColumns(rows, 2) }

func (t *terminal) printColumns(rows [][]string, gap int) error {
	w := tabwriter.NewWriter(t.stdout, 0, 0, gap, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.Join(mapped(row, printable), "\t"))
	}
	return w.Flush()
}

// printable quotes text that has control characters, which could forge a row or drive the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// joinPairs lists a map as key=value, by key.
func joinPairs(m map[string]string, separator string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pairs = append(pairs, key+"="+m[key])
	}
	return strings.Join(pairs, separator)
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
