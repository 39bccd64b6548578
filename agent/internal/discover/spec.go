package discover

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxSpec leaves room for an AWS session token, which takes a few kilobytes.
const maxSpec = 16 << 10

// secretKeys are hidden by Redact.
var secretKeys = []string{"access_key_id", "secret_access_key", "session_token"}

type pair struct{ key, value string }

// IsSpec tells a spec from an address or a template.
func IsSpec(text string) bool {
	for {
		_, after, found := strings.Cut(text, "provider")
		if !found {
			return false
		}
		if text = skipSpace(after); strings.HasPrefix(text, "=") {
			return true
		}
	}
}

// Redact returns an entry of a join list as it may be shown. An address stays as it is.
func Redact(text string) string {
	if !IsSpec(text) {
		return text
	}
	q, _, err := parse(text)
	if err != nil {
		return "provider=hidden"
	}
	pairs, _ := split(text) // as parse has just done
	known := q.keys()
	var words []string
	for _, p := range pairs {
		switch {
		case p.key != "provider" && known[p.key] == nil:
			continue // it may be a misspelt secret
		case slices.Contains(secretKeys, p.key) && p.value != "": // an empty one counts as not given
			p.value = "hidden"
		case strings.ContainsAny(p.value, `='"\`) || strings.ContainsFunc(p.value, unicode.IsSpace) || !strconv.CanBackquote(p.value) || p.value == "":
			p.value = strconv.Quote(p.value)
		}
		words = append(words, p.key+"="+p.value)
	}
	return strings.Join(words, " ")
}

func parse(spec string) (q query, warnings []string, err error) {
	pairs, err := split(spec)
	if err != nil {
		return nil, nil, fmt.Errorf("cloud auto-join: %w", err)
	}
	var provider string
	if i := slices.IndexFunc(pairs, func(p pair) bool { return p.key == "provider" }); i >= 0 {
		provider = pairs[i].value
	}
	if q, err = newQuery(provider); err != nil {
		return nil, nil, err
	}
	known := q.keys()
	for i, p := range pairs {
		if field := known[p.key]; field != nil {
			*field = p.value
		} else if p.key != "provider" {
			warnings = append(warnings, nameOf(p.key, i)+" is unknown, and is ignored")
		}
	}
	more, err := q.check()
	warnings = append(warnings, more...)
	for i := range warnings {
		warnings[i] = fmt.Sprintf("provider=%s: %s", provider, warnings[i])
	}
	if err != nil {
		return nil, warnings, fmt.Errorf("provider=%s: %w", provider, err)
	}
	return q, warnings, nil
}

// nameOf names the key of the i-th pair, unless it could be a stray piece of a secret.
func nameOf(key string, i int) string {
	if key == "" || len(key) > 24 || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_-") != "" {
		return fmt.Sprint("key number ", i+1)
	}
	return key
}

// split reads key=value pairs that are set apart by spaces.
func split(text string) ([]pair, error) {
	if len(text) > maxSpec {
		return nil, fmt.Errorf("the text is longer than %d bytes", maxSpec)
	}
	var pairs []pair
	for text = skipSpace(text); text != ""; text = skipSpace(text) {
		key, rest, err := cutWord(text, func(r rune) bool { return r == '=' || unicode.IsSpace(r) })
		rest, hasValue := strings.CutPrefix(skipSpace(rest), "=")
		if err != nil || !hasValue {
			// The word is not named: it may be the second half of a secret with a space in it.
			return nil, fmt.Errorf("word %d is not key=value; put a value with spaces in double quotes", len(pairs)+1)
		}
		name := nameOf(key, len(pairs))
		if slices.ContainsFunc(pairs, func(p pair) bool { return p.key == key }) {
			return nil, fmt.Errorf("%s is given twice", name)
		}
		var value string
		if value, text, err = cutValue(rest); err != nil {
			return nil, fmt.Errorf("%s %w", name, err)
		}
		pairs = append(pairs, pair{key, value})
	}
	return pairs, nil
}

// cutValue reads what follows an equals sign.
func cutValue(text string) (value, rest string, err error) {
	start := skipSpace(text)
	// In "region= secret_access_key=x", as an empty variable leaves it, the secret must not become the region.
	if word, _, _ := strings.Cut(start, " "); start == "" || start != text && !isQuoted(start) && strings.Contains(word, "=") {
		return "", "", errors.New("has no value")
	}
	return cutWord(start, unicode.IsSpace)
}

// cutWord reads a quoted string, or else up to the first rune that ends a word.
func cutWord(text string, ends func(rune) bool) (word, rest string, err error) {
	switch text[0] {
	case '"':
		quoted, err := strconv.QuotedPrefix(text)
		if err != nil {
			return "", "", errors.New("lacks its closing quote, or has a bad escape")
		}
		word, err = strconv.Unquote(quoted)
		return word, text[len(quoted):], err
	case '\'': // Consul's manual advises these for Azure's secrets
		word, rest, closed := strings.Cut(text[1:], "'")
		if !closed {
			return "", "", errors.New("lacks its closing quote")
		}
		return word, rest, nil
	}
	if end := strings.IndexFunc(text, ends); end >= 0 {
		return text[:end], text[end:], nil
	}
	return text, "", nil
}

func isQuoted(text string) bool { return text[0] == '"' || text[0] == '\'' }

func skipSpace(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

// together refuses one of two keys without the other.
func together(a, b pair) error {
	if a.value == "" {
		a, b = b, a
	}
	if a.value != "" && b.value == "" {
		return fmt.Errorf("%s needs %s", a.key, b.key)
	}
	return nil
}
