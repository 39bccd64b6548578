package ui_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

// browseTwoDatacenters opens the page of dc1, behind a proxy.
func browseTwoDatacenters(t *testing.T) (*browser, *proxy) {
	needChromium(t)
	const server = `node_name = "s1", server = true, bootstrap = true, primary_datacenter = "dc1", datacenter = %q`
	home := startMember(t, fmt.Sprintf(server, "dc1"))
	startMember(t, fmt.Sprintf(server, "dc2"), home)
	b := browse(t, home.Server)
	b.insist("PUT", "kv/app/k", "near", "true")
	b.insist("PUT", "kv/app/k?dc=dc2", "far", "true")
	return b, b.behindProxy()
}

// countRequests makes answered(text) say how many requests with the text in their method and URL have ended.
func (b *browser) countRequests() {
	b.t.Helper()
	b.await(`(window.sent = [], window.plainFetch = fetch, window.fetch = async (url, options) => {
		const response = await plainFetch(url, options);
		if (response.headers.get('Content-Type')?.includes('event-stream')) return response;
		const text = await response.text();
		// With the body at hand, the page has acted on the answer before the next task.
		response.text = async () => (setTimeout(() => sent.push(options.method + ' ' + url)), text);
		return response;
	}, window.answered = (text) => sent.filter((line) => line.includes(text)).length)`)
}

// expect fails unless the JavaScript expression is true now.
func (b *browser) expect(condition string) {
	b.t.Helper()
	if holds, err := chromedp.Run(b.tab, chromedp.Evaluate[bool](condition)); err != nil || !holds {
		b.t.Fatalf("not so: %s (%v)", condition, err)
	}
}

func TestDeletingAFolderEndsWithItsVisit(t *testing.T) {
	t.Parallel()
	b, p := browseTwoDatacenters(t)
	b.open("kv?prefix=app/")
	b.countRequests()
	counting := p.hold(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/muster/locks") })
	b.activate("[name=delete]")
	b.receive(counting, "the question about locks")
	b.open("key?key=app/k&dc=dc2")
	b.await(`$('textarea')?.value === 'far'`)
	p.release()
	b.await(`answered('/muster/locks')`)
	b.expect(`!document.querySelector('dialog[open]')`)
}

func TestAWriteInStepsStaysInItsDatacenter(t *testing.T) {
	t.Parallel()
	b, p := browseTwoDatacenters(t)
	b.insist("PUT", "connect/intentions/exact?source=web&destination=api", `{"Action":"allow"}`, "true")
	b.open("intention?source=web&destination=api")
	b.await(`$('[name=save]')`)
	b.countRequests()
	b.focus("[name=Description]")
	b.press("mine")
	reading := p.hold(func(r *http.Request) bool { return r.URL.Query().Has("consistent") })
	b.activate("[name=save]")
	b.receive(reading, "the read before the write")
	b.open("key?key=app/k&dc=dc2")
	p.release()
	b.await(`answered('PUT ')`)
	b.expect(`!sent.some((line) => line.startsWith('PUT ') && line.includes('dc2'))`)
	b.insist("GET", "connect/intentions/exact?source=web&destination=api", "", "mine")
	b.await(`sessionStorage.getItem('muster.drafts') === null`)
}

func TestASaveThatFailsAfterLeavingIsReported(t *testing.T) {
	b, p := startBehindProxy(t)
	b.putAndEdit("k", "one", " mine")
	b.beginSaving(p)
	b.open("nodes")
	b.api("PUT", "kv/k", "theirs")
	p.release()
	b.see("dialog[open]", "the key kNot saved: it has changed")
	b.open("key?key=k")
	b.see(".conflict", "Yoursone mine")
}

func TestASecondSaveIsNotSentAfterLeaving(t *testing.T) {
	b, p := startBehindProxy(t)
	b.putAndEdit("k", "one", " two")
	b.beginSaving(p)
	b.typeMore(" three")
	b.activate("[name=save]")
	b.open("nodes")
	p.release()
	b.see("dialog[open]", "you left before")
	b.expectValue("k", "one two")
	b.edit("k", "one two three", "")
	b.insistOnSaving()
	b.expectValue("k", "one two three")
}

func TestASlowDeletionDoesNotTakeTheUserBack(t *testing.T) {
	b, p := startBehindProxy(t)
	b.putAndEdit("k", "one", "")
	b.countRequests()
	b.beginDeleting(p)
	b.open("nodes")
	p.release()
	b.await(`answered('DELETE ')`)
	b.expect(`location.hash === '#nodes'`)
}
