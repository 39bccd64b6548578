package cli

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// flags is a command's flag set, with the kinds of flag that Consul's commands share.
type flags struct {
	*flag.FlagSet
	shared []string   // the flags that say how to reach the agent, which help lists apart
	agent  *httpFlags // their values, or nil
}

func newFlags(path string) *flags {
	set := flag.NewFlagSet(path, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	return &flags{FlagSet: set}
}

// list declares a flag that may be repeated.
func (f *flags) list(name, usage string) *[]string {
	values := new([]string)
	f.Func(name, usage+" May be repeated.", func(value string) error {
		*values = append(*values, value)
		return nil
	})
	return values
}

// pairs declares a key=value flag that may be repeated. Parsing fills the map.
func (f *flags) pairs(name, usage string) map[string]string {
	values := map[string]string{}
	f.Func(name, usage+" May be repeated.", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("want key=value")
		}
		values[key] = value
		return nil
	})
	return values
}

// choice declares a flag that takes one of the given words. The first is the default.
func (f *flags) choice(name, usage string, words ...string) *string {
	chosen, all := words[0], strings.Join(words, ", ")
	f.Func(name, fmt.Sprintf("%s One of: %s. Default: %s.", usage, all, chosen), func(word string) error {
		if !slices.Contains(words, word) {
			return fmt.Errorf("want one of: %s", all)
		}
		chosen = word
		return nil
	})
	return &chosen
}

// explicitBool declares a flag that must have a value, which may be the next argument.
func (f *flags) explicitBool(name, usage string) *bool {
	value := new(bool)
	f.Func(name, usage, func(text string) (err error) {
		if *value, err = strconv.ParseBool(text); err != nil {
			return errors.New("want true or false")
		}
		return nil
	})
	return value
}

// port declares a flag that takes a port. It stays 0 if it is not given, or is empty.
func (f *flags) port(p *uint16, name, usage string) {
	f.Func(name, usage, func(text string) (err error) {
		*p, err = parsePort(cmp.Or(text, "0"))
		return err
	})
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return uint16(port), nil
}

// refused declares a flag of Consul's that Muster lacks.
func (f *flags) refused(name, why string) {
	f.Func(name, "Not implemented: "+why+".", func(string) error { return errors.New("not implemented: " + why) })
}

// declareListed declares the flags that a help text lists, so that they can be completed. It is
// for a command that parses its own.
func (f *flags) declareListed(help string) {
	for line := range strings.Lines(help) {
		if strings.HasPrefix(line, "  -") {
			f.String(strings.Fields(line)[0][1:], "", "")
		}
	}
}

// given reports whether the command line set the flag.
func (f *flags) given(name string) bool {
	found := false
	f.Visit(func(set *flag.Flag) { found = found || set.Name == name })
	return found
}

// require refuses a command line that leaves one of these flags empty.
func (f *flags) require(names ...string) error {
	for _, name := range names {
		if f.Lookup(name).Value.String() == "" {
			return failf("Missing required '-%s' flag", name)
		}
	}
	return nil
}

// setIfGiven leaves the field as it is unless the command line set the flag.
func setIfGiven[T any](f *flags, name string, field *T, value T) {
	if f.given(name) {
		*field = value
	}
}

// anyOwnGiven reports whether the command line set a flag other than those that reach the agent.
func (f *flags) anyOwnGiven() bool {
	found := false
	f.Visit(func(set *flag.Flag) { found = found || !slices.Contains(f.shared, set.Name) })
	return found
}

func isBoolFlag(f *flag.Flag) bool {
	b, ok := f.Value.(interface{ IsBoolFlag() bool })
	return ok && b.IsBoolFlag()
}
