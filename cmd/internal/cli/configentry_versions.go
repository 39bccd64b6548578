package cli

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/muster/muster/store"
)

func (n entryName) versionsPath() string { return "/v1/muster/versions/" + n.String() }

func configVersions(f *flags) action {
	h, name := f.server(), entryNameFlags(f)
	format := f.choice("format", "The output `format`. json includes the entries.", "pretty", "json")
	return func(ctx context.Context, t *terminal, _ []string) error {
		if err := name.check(); err != nil {
			return err
		}
		var versions []store.EntryVersion
		if err := h.call(ctx, request{method: http.MethodGet, path: name.versionsPath()}, &versions); err != nil {
			return failf("Error reading the versions of config entry %s: %w", name, err)
		}
		if *format == "json" {
			return t.printJSON(versions)
		}
		rows := [][]string{{"Version", "Time", "Node", "Change"}}
		for _, v := range versions {
			at, change := "-", "written"
			if !v.Time.IsZero() {
				at = historyTime(v.Time)
			}
			if v.Deleted {
				change = "deleted"
			}
			rows = append(rows, []string{strconv.FormatInt(v.Version, 10), at, describeNode(v.Author), joinWords(change, describeAuthor(v.Author))})
		}
		return t.printTable(rows)
	}
}

func configDiff(f *flags) action {
	h, name := f.server(), entryNameFlags(f)
	from := f.String("from", "", "The earlier `version`. Default: the one before -to.")
	to := f.String("to", "", "The later `version`. Default: the latest.")
	return func(ctx context.Context, t *terminal, _ []string) error {
		if err := name.check(); err != nil {
			return err
		}
		var comparison struct{ Diff string }
		r := request{method: http.MethodGet, path: "/v1/muster/diff/" + name.String(), params: url.Values{"from": {*from}, "to": {*to}}}
		if err := h.call(ctx, r, &comparison); err != nil {
			return failf("Error comparing the versions of config entry %s: %w", name, err)
		}
		t.printLines(strings.FieldsFunc(comparison.Diff, func(r rune) bool { return r == '\n' }))
		return nil
	}
}

func configRestore(f *flags) action {
	h, name, cas := f.server(), entryNameFlags(f), f.cas()
	version := f.String("version", "", "The `number` of the version to write. Required.")
	return func(ctx context.Context, t *terminal, _ []string) error {
		if err := name.check(); err != nil {
			return err
		}
		if *version == "" {
			return failf("Must specify the -version parameter")
		}
		params, err := cas.forWrite()
		if err != nil {
			return err
		}
		params.Set("version", *version)
		var written bool
		if err := h.call(ctx, request{method: http.MethodPut, path: name.versionsPath(), params: params}, &written); err != nil {
			return failf("Error restoring config entry %s: %w", name, err)
		}
		if !written {
			return failf("Config entry not updated: %s", name)
		}
		t.printf("Config entry restored to version %s: %s", *version, name)
		return nil
	}
}
