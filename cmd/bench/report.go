//go:build linux

package main

import (
	"fmt"
	"math"
	"strings"
)

// printHeader starts a Markdown table. Each contestant has two columns: its figure, and the latency beside a rate.
func (l lineup) printHeader() {
	columns := []string{"Workload", "Unit"}
	for _, name := range l.names {
		columns = append(columns, name, "p99, ms")
	}
	for _, p := range l.pairs {
		if len(l.pairs) == 1 {
			columns = append(columns, "Ratio")
		} else {
			columns = append(columns, "Ratio, "+l.names[p.ours])
		}
	}
	fmt.Printf("| %s |\n|---|---|%s\n", strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)-2))
}

func (l lineup) printRow(c comparison) {
	cells := []string{"`" + c.name + "`", c.unit}
	for _, median := range c.medians {
		p99 := ""
		if median.p99 > 0 {
			p99 = number(median.p99.Seconds() * 1000)
		}
		cells = append(cells, number(median.value), p99)
	}
	for _, p := range l.pairs {
		cells = append(cells, number(c.ratio(p)))
	}
	fmt.Printf("| %s |\n", strings.Join(cells, " | "))
}

// number has at least three significant digits.
func number(v float64) string {
	return fmt.Sprintf("%.*f", min(max(2-int(math.Floor(math.Log10(v))), 0), 2), v)
}

// drawChart draws a bar for each workload and pair, on a logarithmic scale from 1.
func (l lineup) drawChart(peerName string, all []comparison) []byte {
	const left, top, perDecade, bar, width = 130, 46, 230, 12, 720
	colours := []string{"#2563eb", "#f59e0b", "#16a34a"}
	pitch := bar*len(l.pairs) + 8
	bottom := top + pitch*len(all)
	x := func(ratio float64) float64 { return left + perDecade*math.Log10(max(ratio, 1)) }

	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="10" y="20" font-size="14" font-weight="bold">Times better than %s</text>
`, width, bottom+24, peerName)
	for i, p := range l.pairs {
		svg = fmt.Appendf(svg, `<text x="%d" y="20" fill="%s" font-weight="bold">■ %s</text>`+"\n", 300+100*i, colours[i%len(colours)], l.names[p.ours])
	}
	for _, tick := range []float64{1, 2, 5, 10, 20, 50, 100, 200} {
		svg = fmt.Appendf(svg, `<path d="M%.0[1]f %[2]dV%[3]d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%[5]g</text>`+"\n",
			x(tick), top-8, bottom, bottom+14, tick)
	}
	for row, c := range all {
		y := top + pitch*row
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-8, y+pitch/2, c.name)
		for i, p := range l.pairs {
			end := x(c.ratio(p))
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n",
				left, y+bar*i, end-left, bar-1, colours[i%len(colours)], end+4, y+bar*i+9, number(c.ratio(p)))
		}
	}
	return append(svg, "</svg>\n"...)
}
