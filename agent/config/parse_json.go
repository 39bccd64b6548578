package config

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// PlainJSON returns a copy of text, as [DecodeText] gives it, in which comments and trailing commas are spaces.
func PlainJSON(text []byte) []byte {
	out := bytes.Clone(text)
	comma := -1 // where the last token is, if it is a comma
	for i := 0; i < len(out); i++ {
		if n := commentLength(out[i:]); n > 0 {
			for j, c := range out[i : i+n] {
				if c != '\n' {
					out[i+j] = ' '
				}
			}
			continue
		}
		switch out[i] {
		case ' ', '\t', '\n':
			continue
		case ',':
			comma = i
			continue
		case '}', ']':
			if comma >= 0 {
				out[comma] = ' '
			}
		case '"':
			for i++; i < len(out) && out[i] != '"'; i++ {
				if out[i] == '\\' {
					i++
				}
			}
		}
		comma = -1
	}
	return out
}

// commentLength returns the length of the comment that text begins with, or 0.
func commentLength(text []byte) int {
	var start, end string
	switch {
	case text[0] == '#', bytes.HasPrefix(text, []byte("//")):
		end = "\n"
	case bytes.HasPrefix(text, []byte("/*")):
		start, end = "/*", "*/"
	default:
		return 0
	}
	if i := bytes.Index(text[len(start):], []byte(end)); i >= 0 {
		return len(start) + i + len(end)
	}
	return len(text)
}

type jsonParser struct {
	*jsontext.Decoder
	text         []byte
	offset, line int // how far lines have been counted
}

func parseJSON(root *node, text []byte) error {
	p := &jsonParser{Decoder: jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true)), text: text, line: 1}
	err := p.value(root)
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return syntaxError(root.source, p.lineAt(e.ByteOffset), "the JSON ends too early")
		}
		return syntaxError(root.source, p.lineAt(e.ByteOffset), "not JSON: "+e.Err.Error())
	}
	if err != nil {
		return err
	}
	if root.kind != blockKind {
		return syntaxError(root.source, p.lineAt(p.InputOffset()), "want a JSON object, not "+root.kind.String())
	}
	if rest := bytes.TrimLeft(text[p.InputOffset():], " \t\n"); len(rest) > 0 {
		return syntaxError(root.source, p.lineAt(int64(len(text)-len(rest))), "text after the end of the JSON object")
	}
	return nil
}

func (p *jsonParser) lineAt(offset int64) int {
	if end := min(int(offset), len(p.text)); end > p.offset {
		p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
		p.offset = end
	}
	return p.line
}

// value reads the next value into n.
func (p *jsonParser) value(n *node) error {
	tok, err := p.ReadToken()
	if err != nil {
		return err
	}
	if n.line == 0 && n.parent != nil {
		n.line = p.lineAt(p.InputOffset())
	}
	switch tok.Kind() {
	case 't', 'f':
		n.kind, n.text = boolKind, tok.String()
	case '0':
		n.kind, n.text = numberKind, tok.String()
	case '"':
		n.kind, n.text = stringKind, tok.String()
	case '[':
		n.kind = listKind
		return p.members(n, ']')
	case '{':
		n.kind = blockKind
		return p.members(n, '}')
	}
	return nil
}

func (p *jsonParser) members(n *node, end jsontext.Kind) error {
	if p.StackDepth() > maxDepth {
		return syntaxError(n.source, p.line, "nested too deeply")
	}
	for p.PeekKind() != end {
		child := n.add("", 0)
		if n.kind == blockKind {
			name, err := p.ReadToken()
			if err != nil {
				return err
			}
			child.key, child.line = name.String(), p.lineAt(p.InputOffset())
		}
		if err := p.value(child); err != nil {
			return err
		}
	}
	_, err := p.ReadToken()
	return err
}
