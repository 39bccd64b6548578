package ui_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/store"
)

func TestSignInSaysWhatIsWrong(t *testing.T) {
	b := startBrowser(t, withACLs)
	token := b.api("PUT", "acl/token", `{}`)
	b.open("services")
	b.activate("#account")
	for _, try := range []struct{ typed, advice string }{
		{field(token, "AccessorID"), "If you copied the Accessor ID, use the Secret ID"},
		{`"` + field(token, "SecretID") + `"`, "without quotes or other text"},
		{"ab\u200bc", "Character 3 (U+200B) cannot be part of a token"},
	} {
		b.await(`$('#login input').value = %q`, try.typed)
		b.press("\r")
		b.see("#login .problem", try.advice)
	}
	b.await(`$('#login input').value = %q`, " "+field(token, "SecretID")+" ")
	b.press("\r")
	b.see("#account", "Sign out")
	b.api("DELETE", "acl/token/"+field(token, "AccessorID"), "")
	b.see("#notices", "Sign in with another")
}

func TestAgentThatHangsOrIsDown(t *testing.T) {
	t.Parallel()
	b, p := startBehindProxy(t)
	b.register("web")
	b.open("services")
	b.see("tbody", "webpassing")
	b.see("#connection", "Live")
	markedAsOld := func(why string) {
		t.Helper()
		b.see("#notices", why)
		b.see("#notices", "What you see is from")
		b.see("main.stale tbody", "web")
		b.await(`$('#connection').textContent !== 'Live' && $('#account').hidden`)
	}

	p.hold(func(*http.Request) bool { return true })
	markedAsOld("The agent does not answer.")
	p.release()
	b.await(`$('#connection').textContent === 'Live' && !$('.stale') && !$('#notices').textContent`)

	p.cut()
	markedAsOld("cannot reach the agent.")
	b.press("gl")
	b.see("main", "This cannot be shown now.")
	b.press("gs")
	markedAsOld("cannot reach the agent.")
}

func TestManyWindowsLeaveConnectionsFree(t *testing.T) {
	t.Parallel()
	b, p := startBehindProxy(t)
	b.register("web")
	windows := []*browser{b, b.newWindow(), b.newWindow()}
	for _, w := range windows {
		w.open("node?name=muster")
		w.see("tbody", "webpassing")
	}
	b.api("PUT", "agent/check/fail/web", "")
	for _, w := range windows {
		w.see("tbody", "critical")
	}
	// Three more requests wait at the proxy at once, which they can only if each window holds at most one connection.
	arrived := make(chan struct{}, 3)
	p.hold(func(r *http.Request) bool {
		if r.URL.Path != "/v1/status/peers" {
			return false
		}
		arrived <- struct{}{}
		return true
	})
	b.await(`[1, 2, 3].map((i) => fetch('../v1/status/peers?' + i))`)
	for range cap(arrived) {
		b.receive(arrived, "a request beside those of the windows")
	}
}

func TestWindowWithoutTheFocusPolls(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	b.register("web")
	b.open("services")
	b.see("tbody", "webpassing")
	b.await(`(document.hasFocus = () => false, dispatchEvent(new Event('blur')))`)
	b.api("PUT", "agent/check/fail/web", "")
	b.see("tbody", "webcritical")
	// Only a request that has ended is listed.
	b.await(`performance.getEntriesByType('resource').filter((entry) => entry.name.includes('/stream/')).length > 1`)
}

func TestBackReturnsToTheSamePlace(t *testing.T) {
	b := startBrowser(t)
	b.putInstances(1, 120, store.Passing)
	b.open("services")
	b.see(".pager", "of 121")
	b.search("service-")
	b.see(".pager", "of 120")
	b.activate("[name=next]")
	b.see(".pager", "51–100")
	b.focus(`[href="#service?name=service-90"]`)
	b.await(`(sessionStorage.top = scrollY) > 0`)
	b.press("\r")
	b.see("h1", "service-90")
	samePlace := func() {
		t.Helper()
		b.see(".pager", "51–100 of 120")
		b.await(`$('#search').value === 'service-' && Math.abs(scrollY - sessionStorage.top) < 1 && document.activeElement.textContent === 'service-90'`)
	}
	b.await(`(history.back(), true)`)
	samePlace()
	b.reload()
	samePlace()
}

func TestShortcuts(t *testing.T) {
	b := startBrowser(t)
	b.putInstances(1, 60, store.Passing)
	b.open("services?q=service-")
	b.focus(`[href="#service?name=service-49"]`)
	b.press("jj")
	b.await(`document.activeElement.textContent === 'service-51'`)
	b.press("kk")
	b.await(`document.activeElement.textContent === 'service-49'`)

	b.focus("#search")
	b.press(kb.Escape)
	b.see(".pager", "of 61")
	b.await(`$('#search').value === '' && document.activeElement !== $('#search')`)

	b.press("?")
	b.see("dialog[open]", "gnNodes")
}

func TestThemeFollowsAnotherWindow(t *testing.T) {
	b := startBrowser(t)
	other := b.newWindow()
	for _, w := range []*browser{b, other} {
		w.open("services")
		w.see("#theme", "Dark theme")
	}
	other.activate("#theme")
	b.await(`document.documentElement.dataset.theme === 'dark' && $('#theme').textContent === 'Light theme'`)
}

func TestLinkIntoConsulsPageBehindAProxy(t *testing.T) {
	b := startBrowser(t, func(c *config.Config) { c.HTTP.UI.ContentPath = "/a/b/" })
	b.behindProxy()
	b.register("web")
	b.api("PUT", "kv/app/db%20url", "postgres")
	for path, shown := range map[string]string{
		"services/web/instances/muster/web/health-checks": `$('.facts')?.textContent.includes('127.0.0.1:80')`,
		"kv/app/db%20url/edit":                            `$('textarea')?.value === 'postgres'`,
	} {
		b.do("follow "+path, chromedp.Navigate(fmt.Sprintf("%s/a/b/dc1/%s", b.origin, path)))
		b.await("%s", shown)
	}
}
