package cli

import (
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// runMain runs a command line in this process, with nothing on standard input.
func runMain(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	code = Main(t.Context(), args, strings.NewReader(""), &out, &errs)
	return code, out.String(), errs.String()
}

// eachCommand visits every command that Muster has, with the words that name it.
func eachCommand(c command, words []string, visit func(command, []string)) {
	visit(c, words)
	for _, sub := range c.available() {
		eachCommand(sub, append(slices.Clone(words), sub.name), visit)
	}
}

func TestEveryCommandHasHelp(t *testing.T) {
	eachCommand(root(), nil, func(c command, words []string) {
		code, stdout, stderr := runMain(t, append(slices.Clone(words), "-help")...)
		usage := strings.Join(append([]string{"Usage: muster"}, words...), " ")
		if code != 0 || stderr != "" || !strings.HasPrefix(stdout, usage) || c.summary == "" {
			t.Errorf("%v -help = %d, summary %q\n%s%s", words, code, c.summary, stdout, stderr)
		}
		names := map[string]bool{}
		for _, sub := range c.subcommands {
			if names[sub.name] {
				t.Errorf("%v has two commands named %s", words, sub.name)
			}
			names[sub.name] = true
		}
	})
}

func TestBadCommandLines(t *testing.T) {
	for _, tt := range []struct {
		line   string
		code   int
		stderr string
	}{
		{"intention check -bogus web db", 2, "-bogus"},
		{"", 127, "Usage: muster <command>"},
		{"frobnicate", 127, `muster has no command "frobnicate"`},
		{"catalog", 1, "Usage: muster catalog <command>"},
		{"catalog nods", 1, `muster catalog has no command "nods"`},
		{"catalog nodes -detail", 1, "not defined: -detail (see muster catalog nodes -help)"},
		{"catalog nodes -node-meta=rack", 1, "want key=value"},
		{"catalog nodes extra", 1, "Too many arguments (expected 0, got 1)"},
		{"leases -format=xml", 1, "want one of: pretty, json"},
		{"exec uptime", 1, "muster exec is not implemented"},
		{"operator area list", 1, "muster operator area is not implemented"},
		{"members -http-addr=https://127.0.0.1 -ca-file=absent -ca-path=.", 1, "Warning: -ca-path or CONSUL_CAPATH is ignored"},
		{"members -http-addr=ftp://host", 1, "Unknown protocol scheme: ftp"},
	} {
		code, stdout, stderr := runMain(t, strings.Fields(tt.line)...)
		if code != tt.code || stdout != "" || !strings.Contains(stderr, tt.stderr) {
			t.Errorf("%q = %d, want %d and %q\n%s%s", tt.line, code, tt.code, tt.stderr, stdout, stderr)
		}
	}
}

func TestALeadingFlagImpliesACommand(t *testing.T) {
	for line, want := range map[string]string{
		"-db state.db": "agent -db state.db", "--dev": "agent --dev", "-v": "version", "--version": "version",
		"-help": "-help", "kv get -x": "kv get -x",
	} {
		if got := strings.Join(withImpliedCommand(strings.Fields(line)), " "); got != want {
			t.Errorf("%q means %q, want %q", line, got, want)
		}
	}
}

func TestAnUnreachableAgentGetsOneLine(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	for _, address := range []string{"http://" + listener.Addr().String(), "unix://" + filepath.Join(t.TempDir(), "s")} {
		t.Setenv("CONSUL_HTTP_ADDR", address)
		for _, line := range []string{
			"members", "info", "monitor", "leases", "proxies", "join a b", "catalog nodes", "watch -type=nodes", "watch -type=nodes true",
			"kv get k", "kv put k v", "services register -name=web", "operator raft list-peers",
		} {
			code, _, stderr := runMain(t, strings.Fields(line)...)
			if code != 1 || strings.Count(stderr, "\n") != 1 || !strings.HasPrefix(stderr, "Error: no agent at "+address+": ") {
				t.Errorf("%s = %d: %s", line, code, stderr)
			}
		}
	}
}

func TestComplete(t *testing.T) {
	for line, want := range map[string][]string{
		"muster cat":                        {"catalog"},
		"muster catalog ":                   {"datacenters", "nodes", "services"},
		"consul operator raft tr":           {"transfer-leader"},
		"muster catalog nodes -n":           {"-near", "-node-meta", "-namespace"},
		"muster catalog nodes -stale -deta": {"-detailed"},
		"muster -config-d":                  {"-config-dir"},
		"muster exe":                        {},
		"muster kv get ":                    nil,
	} {
		if got := complete(root(), line); !slices.Equal(got, want) {
			t.Errorf("%q (-want +got):\n%s", line, cmp.Diff(want, got))
		}
	}
}

func TestOnlyAShellsRequestIsCompleted(t *testing.T) {
	t.Setenv("COMP_LINE", "muster catalog no -stale")
	t.Setenv("COMP_POINT", "17")
	if _, stdout, _ := runMain(t, "muster", "no", "catalog"); stdout != "nodes\n" {
		t.Errorf("completion printed %q", stdout)
	}
	if _, stdout, _ := runMain(t, "completion", "bash", "-name=consul"); stdout != "complete -o default -C consul consul\n" {
		t.Errorf("with an inherited COMP_LINE, the command printed %q", stdout)
	}
}

func TestTablesQuoteControlCharacters(t *testing.T) {
	var out strings.Builder
	if err := (&terminal{stdout: &out}).printTable([][]string{{"Name", "Tag"}, {"a\nb", "\x1b[2J"}}); err != nil {
		t.Fatal(err)
	}
	if want := "Name    Tag\n\"a\\nb\"  \"\\x1b[2J\"\n"; out.String() != want {
		t.Errorf("table = %q, want %q", &out, want)
	}
}
