package ui_test

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/muster/muster/httpapi/mustertest"
)

func (b *browser) register(name string) {
	b.api("PUT", "agent/service/register", fmt.Sprintf(`{"Name":%q,"Port":80,"Check":{"CheckID":%[1]q,"TTL":"1h","Status":"passing"}}`, name))
}

func (b *browser) session(name string) string {
	return field(b.api("PUT", "session/create", fmt.Sprintf(`{"Name":%q}`, name)), "ID")
}

func field(answer, name string) string {
	return regexp.MustCompile(`"` + name + `":"([^"]*)"`).FindStringSubmatch(answer)[1]
}

func TestLiveUpdate(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	p := b.behindProxy() // behind which another agent can take this one's place
	b.register("web")
	b.open("services")
	b.see("tbody", "webpassing")
	b.focus(`a[href="#service?name=web"]`)
	b.api("PUT", "agent/check/fail/web", "")
	b.see("tbody tr", "webcritical")
	b.await(`$('tbody tr .timeline .critical') && document.activeElement.textContent === 'web'`)
	b.press("\r")
	b.see("h1", "web")
	b.press("j\r")
	b.see("tbody", "passing → critical")
	// The timeline leaves out a state that lasted for no time.
	b.await(`Date.now() > Date.parse($('time').dateTime)`)
	b.api("PUT", "agent/check/pass/web", "")
	b.see("tbody tr", "critical → passing")
	b.await(`$('.facts .passing') && $('.timeline .critical') && $('.timeline .unknown')`)

	b.press("gs")
	b.see("tbody", "webpassing")
	b.api("PUT", "agent/service/deregister/web", "")
	b.await(`!$('tbody').textContent.includes('web')`)

	b.register("old")
	b.see("tbody", "oldpassing")
	p.cut()
	b.see("#connection", "Reconnecting")
	b.muster = mustertest.Start(t)
	b.register("new")
	p.backend.Store(b.muster)
	b.see("tbody", "newpassing")
	b.await(`!$('tbody').textContent.includes('old')`)
	b.see("#connection", "Live")
}

func TestEveryViewByKeyboard(t *testing.T) {
	b := startBrowser(t)
	for i := range 60 {
		b.register(fmt.Sprint("app", i))
	}
	b.api("PUT", "agent/service/register", `{"Name":"web","Port":80,"Connect":{"SidecarService":{"Check":{"TTL":"1h"}}}}`)
	b.api("PUT", "agent/check/pass/app59?note=first", "") // only a later output is deferred
	b.api("PUT", "agent/check/pass/app59?note=all+is+well", "")
	b.api("PUT", "kv/jobs/leader?acquire="+b.session("scheduler"), "")
	b.open("services")
	b.see(".pager", "1–50 of 63")
	b.activate(".pager button:last-child")
	b.see(".pager", "51–63 of 63")

	b.search("app59")
	b.await(`$('tbody')?.rows.length === 1`)
	b.press(kb.ArrowDown + "\r")
	b.see("h1", "app59")
	b.press("j\r")
	b.see(".check", "passing")
	for _, view := range []struct{ keys, selector, text string }{
		{"gn", "tbody", "critical127.0.0.1"},
		{"j\r", ".check", "Serf Health Status"},
		{"gk", "tbody", "jobs/folder"},
		{"gl", "tbody", "jobs/leaderscheduler"},
		{"gp", "tbody", "web-sidecar-proxycritical"},
		{"gy", "tbody", "app59deferred"},
	} {
		b.press(view.keys)
		b.see(view.selector, view.text)
	}

	b.await(`(window.before = getComputedStyle(document.documentElement).backgroundColor)`)
	b.activate("#theme")
	b.await(`getComputedStyle(document.documentElement).backgroundColor !== window.before`)
}

func TestEditKey(t *testing.T) {
	// A browser would resolve this path to another key, and round these flags.
	const key, flags = "app/../a?b", "18446744073709551615"
	path := "kv/" + url.PathEscape(key)
	b := startBrowser(t)
	stored := func(want string) {
		t.Helper()
		if got := b.api("GET", path+"?raw", ""); got != want {
			t.Fatalf("stored %q, want %q", got, want)
		}
	}
	b.open("key?prefix=app/")
	b.focus("[name=key]")
	b.press("../a?b\tone")
	b.activate("[name=save]")
	b.see(".facts", "3 bytes")
	stored("one")

	b.api("PUT", path+"?ttl=1h&flags="+flags, "twö")
	b.await(`$('textarea').value === 'twö'`)
	b.focus("textarea")
	b.press(" more")
	b.activate("[name=save]")
	b.see(".facts", "9 bytes")
	b.see(saveState, "Saved.")
	stored("twö more")
	if entry := b.api("GET", path, ""); !strings.Contains(entry, flags) || !strings.Contains(entry, `"TTL"`) {
		t.Errorf("saving lost the flags or the TTL: %s", entry)
	}

	b.focus("textarea")
	b.press(" mine")
	b.api("PUT", path, "theirs")
	b.see("form .problem", "changed while you were editing")
	b.activate("[name=save]")
	b.see(saveState, "Not saved")
	stored("theirs")
	b.activate("[name=mine]")
	b.see(".facts", "14 bytes")
	b.see(saveState, "Saved.")
	stored("twö more mine")

	b.activate("[name=delete]")
	b.confirm()
	b.see("main", "There are no keys here.")
	stored("")
}

func TestLogin(t *testing.T) {
	b := startBrowser(t, withACLs)
	b.register("payroll")
	token := b.api("PUT", "acl/token", `{"Description":"on call","Policies":[{"Name":"global-management"}]}`)
	b.open("services")
	b.see("main", "another token may see more")
	b.activate("#account")
	b.press("wrong\r")
	b.see("dialog .problem", "No token has this Secret ID")
	b.activate("dialog [type=reset]")
	b.activate("#account")
	b.press(field(token, "SecretID") + "\r")
	b.see("tbody", "payroll")
	b.see("#agent", "on call")

	b.api("DELETE", "acl/token/"+field(token, "AccessorID"), "")
	b.see("#notices", "Your token is not valid")
	b.await(`!$('main').textContent.includes('payroll')`)
	b.activate("#account")
	b.see("main", "another token may see more")
	b.await(`sessionStorage.length === 0`)
}

func TestMarkupStaysText(t *testing.T) {
	const markup = `<img src=x onerror="window.ran=1"><b>&amp;#?/</b>`
	b := startBrowser(t)
	b.api("PUT", "catalog/register", fmt.Sprintf(`{"Node":%[1]q,"Address":"127.0.0.9",
		"Service":{"Service":%[1]q,"ID":%[1]q,"Tags":[%[1]q],"Meta":{"m":%[1]q}},
		"Check":{"Name":%[1]q,"ServiceID":%[1]q,"Status":"critical","Output":%[1]q}}`, markup))
	b.api("PUT", "kv/"+url.PathEscape(markup), markup)
	asText := func(selector string) {
		t.Helper()
		b.see(selector, markup)
		b.await(`!$('main img, main b') && !window.ran`)
	}
	b.open("services")
	asText("tbody a")
	b.activate("tbody a")
	asText(".excerpt")
	b.activate("tbody a")
	asText("pre")
	b.activate(".facts a")
	b.see(".crumbs", "Nodes")
	asText("tbody")
	b.press("gk")
	b.see("h1", "Key/value")
	b.search("img")
	asText("tbody")

	// The policy is the second line of defence.
	b.await(`(() => { try { $('main').innerHTML = '<b>' } catch { return true } })()`)
}
