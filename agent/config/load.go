package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFileSize is far above any real config; it stops a wrong path from filling memory.
const maxFileSize = 32 << 20

// devSettings is what -dev means, before any file or flag.
const devSettings = `
bind_addr            = "127.0.0.1"
disable_keyring_file = true
enable_debug         = true
log_level            = "debug"
performance { raft_multiplier = 1 }
gossip_lan {
  gossip_interval = "100ms"
  probe_interval  = "100ms"
  probe_timeout   = "100ms"
  suspicion_mult  = 3
}
gossip_wan {
  gossip_interval = "100ms"
  probe_interval  = "1s"
  probe_timeout   = "500ms"
  suspicion_mult  = 3
}`

const devSource = "-dev"

// Load builds a Config from the agent's command line and the files that it names. Loading the
// same arguments again is a reload. The error is [flag.ErrHelp] if they ask for [Usage];
// otherwise it has a line for each fault, giving file, line and key.
func Load(args []string) (c *Config, warnings []string, err error) {
	r, warnings, err := Read(args)
	if err != nil {
		return nil, warnings, err
	}
	return r.Config, warnings, nil
}

// A Reading is a Config that remembers where it came from, for a process that will reload it.
type Reading struct {
	Config *Config

	line  *commandLine
	fixed fixedSettings
	// stamp describes the files as they were before they were read, so no later change is missed.
	stamp string
}

// Read is [Load] for a [Reading].
func Read(args []string) (r *Reading, warnings []string, err error) {
	line, err := parseFlags(args)
	if err != nil {
		return nil, nil, err
	}
	l := newLoader()
	r = &Reading{Config: l.Config, line: line, fixed: fixedSettings{}, stamp: line.stamp()}
	l.setAll = r.fixed.recorded(l.setAll)
	l.load(line)
	if err := l.err(); err != nil {
		return nil, l.warnings, err
	}
	r.stamp += l.TLS.stamp() // the agent reads those later
	if l.DB == "" && !l.dev && !l.isSet(&l.DB) {
		l.warnings = append(l.warnings, "neither -db nor data_dir is set: state is kept in memory, and lost when the agent stops")
	}
	return r, l.warnings, nil
}

// A loader lays one source after another over the defaults, then resolves what depends on several keys.
type loader struct {
	*Config
	decoder
	setAll setter
	older  keys // folded

	// What is not part of a Config until it is resolved.
	dev, server bool
	joins       bool // an address to join was given, even if it cannot be used
	previewing  bool // the agent may run on another host, or with more flags
	addresses   addresses
	wan         wanSettings
	tlsDefaults TLSProtocol
	defined     map[identity]*node
	badEntries  []badEntry
	scripts     []*node // definitions that run commands, which a later source may yet allow
}

func newLoader() *loader {
	l := &loader{Config: defaults(), wan: defaultWAN(), defined: make(map[identity]*node)}
	l.tlsDefaults = l.TLS.HTTPS
	l.setAll, l.older = l.topLevel(), l.olderKeys().folded()
	return l
}

// load applies the sources in Consul's order.
func (l *loader) load(line *commandLine) {
	if line.dev {
		l.dev, l.server, l.Ports.GRPC = true, true, 8502
		l.applyText(devSource, []byte(devSettings), false)
	}
	for _, n := range line.lists {
		l.setAll(n)
	}
	l.readPaths(line.paths, line.format)
	for _, n := range line.values {
		l.setAll(n)
	}
	for i, text := range line.hcl {
		l.applyText(fmt.Sprintf("-hcl[%d]", i+1), []byte(text), false)
	}
	if l.err() == nil {
		l.resolve()
	}
}

func (l *loader) readPaths(paths []string, format string) {
	if format != "" && format != "hcl" && format != "json" {
		l.report(fmt.Errorf("-config-format must be hcl or json, not %.40q", format))
		return
	}
	for _, path := range paths {
		if isDir(path) {
			l.readDir(path, format)
		} else {
			l.readFile(path, format)
		}
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (l *loader) readDir(dir, format string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		l.report(err)
	}
	for _, entry := range entries {
		switch path, why := filepath.Join(dir, entry.Name()), whySkipped(entry.Name(), format); {
		case isDir(path):
		case why != "":
			l.warnings = append(l.warnings, path+": skipped: "+why)
		default:
			l.readFile(path, format)
		}
	}
}

// whySkipped returns "" for a file of a config directory that is read.
func whySkipped(name, format string) string {
	switch {
	case strings.HasPrefix(name, "._"), strings.HasPrefix(name, ".#"):
		return "macOS or an editor left it here"
	case format == "" && formatOf(name) != "hcl" && formatOf(name) != "json":
		return "the name must end in .hcl or .json, or -config-format be set"
	}
	return ""
}

func formatOf(path string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
}

func (l *loader) readFile(path, format string) {
	data, err := readLimited(path)
	if err != nil {
		l.report(err)
		return
	}
	l.applyText(path, data, format == "json" || format == "" && formatOf(path) == "json")
}

func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: larger than %d MiB", path, maxFileSize>>20)
	}
	return data, err
}

func (l *loader) applyText(source string, data []byte, mustBeJSON bool) {
	root, err := parse(source, data, mustBeJSON)
	if err != nil {
		l.report(err)
		return
	}
	if name := root.child("name"); name != nil && root.child("kind") == nil { // as the HTTP API takes it
		l.fail(name, `in a file, a definition goes inside service { ... } or check { ... }; in JSON, {"service": {...}}`)
		return
	}
	// Where a file has both spellings of a setting, the newer wins.
	isOlder := func(n *node) bool { return l.older[fold(n.key)] != nil }
	root.children = slices.Concat(
		slices.DeleteFunc(slices.Clone(root.children), func(n *node) bool { return !isOlder(n) }),
		slices.DeleteFunc(root.children, isOlder))
	l.setAll(root)
}

// isSet reports whether a file or flag set the variable that target points to.
func (l *loader) isSet(target any) bool { return l.origins[target] != nil }

// about returns an error at the first of the variables that a file or flag set.
func (l *loader) about(message string, targets ...any) error {
	for _, target := range targets {
		if n := l.origins[target]; n != nil {
			return n.errorf("%s", message)
		}
	}
	return errors.New(message)
}

func (l *loader) failAt(target any, format string, args ...any) {
	l.report(l.about(fmt.Sprintf(format, args...), target))
}

// warnAt says a thing once, although several variables may inherit the key that it is about.
func (l *loader) warnAt(target any, format string, args ...any) {
	if warning := l.about(fmt.Sprintf(format, args...), target).Error(); !slices.Contains(l.warnings, warning) {
		l.warnings = append(l.warnings, warning)
	}
}
