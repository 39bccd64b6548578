package cli

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store"
)

type resultWriter interface {
	store.RowWriter
	finish() error
}

func newResultWriter(format string, t *terminal) resultWriter {
	switch format {
	case "csv":
		return csvResult{csv.NewWriter(t.stdout)}
	case "json":
		out := bufio.NewWriter(t.stdout)
		return &jsonResult{out: out, enc: jsontext.NewEncoder(out, jsontext.WithIndent("    "), jsontext.AllowDuplicateNames(true))}
	}
	return &tableResult{t: t}
}

// cellText shows bytes that are not text as SQL would have them written.
func cellText(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case []byte:
		return cellText(string(v))
	case string:
		if !utf8.ValidString(v) {
			return fmt.Sprintf("x'%x'", v)
		}
		return v
	case float64:
		return strconv.FormatFloat(v, 'g', 15, 64)
	}
	return fmt.Sprint(value)
}

// maxTableRows bounds a table, which has to be held until the widths of its columns are known.
const maxTableRows = 100_000

type tableResult struct {
	t    *terminal
	rows [][]string
}

func (r *tableResult) WriteHeader(columns []string) error {
	r.rows = [][]string{columns}
	return nil
}

func (r *tableResult) WriteRow(values []any) error {
	if len(r.rows) > maxTableRows {
		return fmt.Errorf("a table has at most %d rows: add a LIMIT, or use -format=csv or json", maxTableRows)
	}
	r.rows = append(r.rows, mapped(values, cellText))
	return nil
}

func (r *tableResult) finish() error { return r.t.printTable(r.rows) }

type csvResult struct{ out *csv.Writer }

func (r csvResult) WriteHeader(columns []string) error { return r.write(columns) }
func (r csvResult) WriteRow(values []any) error        { return r.write(mapped(values, cellText)) }

func (r csvResult) write(cells []string) error { return r.out.Write(mapped(cells, withoutFormula)) }

// withoutFormula puts an apostrophe before text that a spreadsheet would run. A signed number stays a number.
func withoutFormula(cell string) string {
	text := strings.TrimSpace(cell)
	if text == "" || !strings.ContainsAny(text[:1], "=+-@") {
		return cell
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && !math.IsInf(number, 0) {
		return cell
	}
	return "'" + cell
}

func (r csvResult) finish() error {
	r.out.Flush()
	return r.out.Error()
}

// A jsonResult is an array with an object for each row, whose members are in the query's order.
type jsonResult struct {
	out     *bufio.Writer
	enc     *jsontext.Encoder
	columns []string
}

func (r *jsonResult) WriteHeader(columns []string) error {
	r.columns = columns
	return r.enc.WriteToken(jsontext.BeginArray)
}

func (r *jsonResult) WriteRow(values []any) error {
	tokens := []jsontext.Token{jsontext.BeginObject}
	for i, v := range values {
		tokens = append(tokens, jsontext.String(r.columns[i]), cellToken(v))
	}
	for _, token := range append(tokens, jsontext.EndObject) {
		if err := r.enc.WriteToken(token); err != nil {
			return err
		}
	}
	return nil
}

func cellToken(value any) jsontext.Token {
	switch v := value.(type) {
	case nil:
		return jsontext.Null
	case int64:
		return jsontext.Int(v)
	case float64:
		if !math.IsInf(v, 0) {
			return jsontext.Float(v)
		}
	}
	return jsontext.String(cellText(value))
}

func (r *jsonResult) finish() error {
	if err := r.enc.WriteToken(jsontext.EndArray); err != nil {
		return err
	}
	return r.out.Flush()
}
