package cli

import (
	"fmt"
)

// A record prints labelled lines, with the values in one column.
type record struct {
	*terminal
	indent string
	width  int
}

func (r record) field(label string, value any) {
	r.printf("%s%-*s%s", r.indent, r.width, label+":", printable(fmt.Sprint(value)))
}

func (r record) fieldIfSet(label, value string) {
	if value != "" {
		r.field(label, value)
	}
}

func (r record) section(title string, lines []string) {
	if len(lines) > 0 {
		r.printf("%s%s:", r.indent, title)
	}
	for _, line := range lines {
		r.printf("%s   %s", r.indent, printable(line))
	}
}
