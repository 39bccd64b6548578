package cli

import (
	"context"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/muster/muster/cmd/internal/pause"
	"github.com/muster/muster/store"
)

func snapshotCommand() command {
	return command{name: "snapshot", summary: "Saves, restores and inspects snapshots of the catalog", subcommands: []command{
		{
			name: "save", summary: "Saves a snapshot to a file", args: "FILE", setup: snapshotSave,
			help: "The file is replaced only once the whole snapshot has arrived and its checksums match.",
		},
		{name: "restore", summary: "Replaces the catalog with a snapshot, Muster's or Consul's", args: "FILE", setup: snapshotRestore},
		{name: "inspect", summary: "Verifies a snapshot and prints what it holds", args: "FILE", setup: snapshotInspect},
		{name: "agent", absent: "set scheduled_snapshots in the agent's configuration"},
		{name: "decode", absent: "the archive's state.bin is a SQLite file; open it with sqlite3"},
	}}
}

func fileArg(args []string) (string, error) {
	if len(args) == 0 {
		return "", failf("Missing FILE argument")
	}
	return args[0], checkArgs(args, 1, 1)
}

func openSnapshot(args []string) (*os.File, error) {
	name, err := fileArg(args)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, failf("Error opening snapshot file: %w", err)
	}
	return file, nil
}

func snapshotRestore(f *flags) action {
	h := f.server()
	return func(ctx context.Context, t *terminal, args []string) error {
		file, err := openSnapshot(args)
		if err != nil {
			return err
		}
		defer file.Close()
		stop := t.showProgress(ctx, file)
		answer, err := h.open(ctx, request{method: http.MethodPut, path: "/v1/snapshot", stream: file})
		stop()
		if err != nil {
			return failf("Error restoring snapshot: %w", err)
		}
		defer answer.Close()
		t.printf("Restored snapshot")
		text, err := io.ReadAll(answer)
		if err != nil || len(text) == 0 { // only one of Consul's snapshots has a report
			return err
		}
		var report store.ConsulReport
		if err := json.Unmarshal(text, &report); err != nil {
			return err
		}
		return t.printConsulReport(&report)
	}
}

func snapshotInspect(f *flags) action {
	format := f.choice("format", "The output `format`.", "pretty", "json")
	return func(ctx context.Context, t *terminal, args []string) error {
		file, err := openSnapshot(args)
		if err != nil {
			return err
		}
		defer file.Close()
		report, err := store.InspectArchive(ctx, file, "")
		if err != nil {
			return failf("Error reading snapshot: %w", err)
		}
		if *format == "json" {
			return t.printJSON(report)
		}
		m := report.Meta
		t.printf(" ID           %s\n Size         %d\n Index        %d\n Term         %d\n Version      %d\n",
			printable(m.ID), m.Size, m.Index, m.Term, m.Version)
		if report.Consul != nil {
			return t.printConsulReport(report.Consul)
		}
		rows := [][]string{{" Table", "Rows", "Bytes"}}
		for _, table := range report.Tables {
			rows = append(rows, []string{" " + table.Name, strconv.FormatInt(table.Rows, 10), strconv.FormatInt(table.Bytes, 10)})
		}
		return t.printTable(rows)
	}
}

// printConsulReport shows what is carried over from one of Consul's snapshots, and names what is not.
func (t *terminal) printConsulReport(report *store.ConsulReport) error {
	rows := [][]string{{" From Consul", "Carried", "Skipped"}}
	for _, k := range report.Kinds {
		rows = append(rows, []string{" " + k.Kind, strconv.Itoa(k.Carried), strconv.Itoa(k.Skipped)})
	}
	if err := t.printTable(rows); err != nil {
		return err
	}
	for _, k := range report.Kinds {
		for _, remark := range k.Remarks {
			t.printf("%s: %s", k.Kind, printable(remark))
		}
	}
	return nil
}

// restoreProgressEvery is how often a restore that takes long says how far it has come.
const restoreProgressEvery = 5 * time.Second

// showProgress tells how much of a file has been read, until stop is called.
func (t *terminal) showProgress(ctx context.Context, file *os.File) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for began := time.Now(); pause.For(ctx, restoreProgressEvery); {
			sent, errSeek := file.Seek(0, io.SeekCurrent)
			info, errStat := file.Stat()
			if errSeek == nil && errStat == nil && sent < info.Size() {
				t.warnf("Sent %d of %d MiB", sent>>20, info.Size()>>20)
			} else {
				t.warnf("The leader is restoring, and its log says how far it is (%s)", time.Since(began).Round(time.Second))
			}
		}
	})
	return func() { cancel(); running.Wait() }
}
