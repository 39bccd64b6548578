package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/muster/muster/cmd/internal/importer"
)

func importCommand() command {
	return command{
		name: "import", summary: "Copies Consul's state to this agent", setup: importFromConsul,
		help: "From a running Consul it copies keys, config entries, intentions, prepared queries, ACLs,\n" +
			"external nodes and that agent's services. From a Consul agent's data directory it copies the\n" +
			"services and checks, whose definitions Consul's API does not show. Give both where you can:\n\n" +
			"  muster import -from=127.0.0.1:8500 -from-data-dir=/opt/consul -http-addr=127.0.0.1:8501\n\n" +
			"It changes nothing in Consul, and can be run again. What has been deleted there since is counted,\n" +
			"and with -prune removed. The exit status is 2 if anything failed.",
	}
}

// consul declares the flags that say how to reach the Consul that is being left.
func (f *flags) consul() *httpFlags {
	source := new(httpFlags)
	f.StringVar(&source.address, "from", "", "Consul's `address`, in the form of -http-addr.")
	f.StringVar(&source.token, "from-token", "", "A management `token` of Consul. Default: $CONSUL_HTTP_TOKEN.")
	f.StringVar(&source.tokenFile, "from-token-file", "", "A `file` that holds that token.")
	f.StringVar(&source.tls.CAFile, "from-ca-file", "", "CA `file` to verify Consul with. Default: $CONSUL_CACERT.")
	f.StringVar(&source.tls.CertFile, "from-client-cert", "", "Client certificate `file` for Consul. Default: $CONSUL_CLIENT_CERT.")
	f.StringVar(&source.tls.KeyFile, "from-client-key", "", "Client key `file` for Consul. Default: $CONSUL_CLIENT_KEY.")
	f.StringVar(&source.tls.Address, "from-tls-server-name", "", "The `name` to expect in Consul's certificate. Default: $CONSUL_TLS_SERVER_NAME.")
	return source
}

func importFromConsul(f *flags) action {
	target, source := f.http(), f.consul()
	var opts importer.Options
	f.StringVar(&opts.DataDir, "from-data-dir", "", "A Consul agent's data `directory`.")
	f.BoolVar(&opts.DryRun, "dry-run", false, "Read and check everything, but write nothing.")
	f.BoolVar(&opts.Prune, "prune", false, "Remove what Consul lacks, even if it was made in Muster. Try it with -dry-run first.")
	f.DurationVar(&opts.TTL, "ttl", 10*time.Minute, "The `TTL` of a check whose own Consul's API does not show.")
	format := f.choice("format", "The `format` of the report.", "pretty", "json")
	return func(ctx context.Context, t *terminal, _ []string) error {
		if source.address == "" && opts.DataDir == "" {
			return errors.New("give -from, -from-data-dir or both")
		} else if source.address == "" && opts.Prune {
			return errors.New("-prune needs -from")
		} else if opts.TTL <= 0 {
			return errors.New("-ttl must be more than 0")
		}
		opts.Muster, opts.Progress = target.importAPI(), showProgress(t)
		if source.address != "" {
			opts.Consul = source.importAPI()
		}
		ctx, stop := untilInterrupted(ctx) // so that the report is still printed
		defer stop()
		report, err := importer.Run(ctx, opts)
		if err != nil && len(report.Counts)+len(report.Extras) == 0 {
			return failf("Error: %v", err) // wrapped, it would advise -http-addr for either side
		}
		if err := printImport(t, &report, *format, &opts); err != nil {
			return err
		}
		if err != nil {
			return failf("Error: the import was cut short, and can be run again: %v", err)
		} else if !report.Complete() {
			return exitCode(2)
		}
		return nil
	}
}

// importTimeout ends a request to an agent that has stopped answering.
const importTimeout = 5 * time.Minute

func (h *httpFlags) importAPI() importer.API {
	return func(ctx context.Context, r importer.Request, out any) error {
		ctx, cancel := context.WithTimeout(ctx, importTimeout)
		defer cancel()
		return h.call(ctx, request{method: r.Method, path: r.Path, params: r.Params, body: r.Body}, out)
	}
}

// showProgress prints a line when a kind is done, and otherwise at most one a second.
func showProgress(t *terminal) func(importer.Kind, int, int) {
	last := time.Now()
	return func(kind importer.Kind, done, total int) {
		if done == total || time.Since(last) >= time.Second {
			last = time.Now()
			t.warnf("%s: %d of %d", kind, done, total)
		}
	}
}

func printImport(t *terminal, report *importer.Report, format string, opts *importer.Options) error {
	if format == "json" {
		return t.printJSON(report)
	}
	counts := [][]string{{"Kind", "Imported", "Skipped", "Failed"}}
	if opts.DryRun {
		t.printf("Dry run: nothing was written.")
		counts[0][1] = "To import"
	}
	for _, c := range report.Counts {
		counts = append(counts, []string{string(c.Kind), strconv.Itoa(c.Imported), strconv.Itoa(c.Skipped), strconv.Itoa(c.Failed)})
	}
	if err := t.printTable(counts); err != nil {
		return err
	}
	if err := printExtras(t, report.Extras, opts); err != nil || len(report.Remarks) == 0 {
		return err
	}
	t.printf("")
	var remarks [][]string
	for _, r := range report.Remarks {
		remarks = append(remarks, []string{string(r.Outcome), string(r.Kind), r.Name, r.Reason})
	}
	return t.printTable(remarks)
}

// printExtras counts what Muster had and Consul lacks.
func printExtras(t *terminal, extras []importer.Extra, opts *importer.Options) error {
	if len(extras) == 0 {
		return nil
	}
	rows := [][]string{{"Not in Consul", "Removed", "Left"}}
	if opts.DryRun {
		rows[0][1] = "To remove"
	}
	for _, e := range extras {
		rows = append(rows, []string{string(e.Kind), strconv.Itoa(e.Removed), strconv.Itoa(e.Left)})
	}
	t.printf("")
	if err := t.printTable(rows); err != nil || opts.Prune {
		return err
	}
	t.printf("These go on working in Muster. -prune -dry-run names them, and -prune removes them.")
	return nil
}
