package ui_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const saveState = ".editor [role=status]"

// edit opens a key that has the text, and types more at its end.
func (b *browser) edit(key, text, more string) {
	b.t.Helper()
	b.open("key?key=" + key)
	b.await(`$('textarea')?.value === %q && !$('textarea').readOnly`, text)
	b.typeMore(more)
}

// putAndEdit is edit for a key that is not there yet.
func (b *browser) putAndEdit(key, text, more string) {
	b.t.Helper()
	b.api("PUT", "kv/"+key, text)
	b.edit(key, text, more)
}

func (b *browser) typeMore(text string) {
	b.t.Helper()
	b.focus("textarea")
	b.press(text)
}

func (b *browser) expectValue(key, want string) {
	b.t.Helper()
	if got := b.api("GET", "kv/"+key+"?raw", ""); got != want {
		b.t.Fatalf("%s holds %q, want %q", key, got, want)
	}
}

func TestConflictShowsBothValues(t *testing.T) {
	b := startBrowser(t)
	for key, theirs := range map[string]struct{ value, shown string }{
		"crlf":   {"one\r\ntwo", "oneCR\ntwo"},
		"binary": {"\xff\x00A", "ff 00 41"},
	} {
		b.putAndEdit(key, "one\ntwo", " mine")
		b.api("PUT", "kv/"+key, theirs.value)
		b.save("Not saved")
		b.see(".conflict", "Stored now"+theirs.shown)
		b.see(".conflict", "Yoursone\ntwo mine")
		b.expectValue(key, theirs.value)
		b.activate("[name=mine]")
		b.see(saveState, "Saved.")
		b.expectValue(key, "one\ntwo mine")
	}
}

func TestDraftOutlivesNavigationReloadAndSignIn(t *testing.T) {
	b := startBrowser(t, withACLs)
	b.api("PUT", "kv/k", "one")
	kept := func() {
		t.Helper()
		b.await(`$('textarea')?.value === 'one more'`)
		b.see(saveState, "Unsaved changes")
	}
	first := b.api("PUT", "acl/token", `{"Policies":[{"Name":"global-management"}]}`)
	b.open("services")
	b.signIn(field(first, "SecretID"))
	b.edit("k", "one", " more")

	b.activate(`.sidebar [href="#nodes"]`)
	b.see("h1", "Nodes")
	b.await(`(history.back(), true)`)
	kept()
	b.reload()
	kept()
	if b.warnings.Load() == 0 {
		t.Error("the browser gave no warning, so closing the tab would lose the draft")
	}

	b.api("DELETE", "acl/token/"+field(first, "AccessorID"), "")
	b.activate("#notices [name=sign-in]")
	b.press(management + "\r")
	b.await(`!$('#login').open && !$('#notices').textContent`)
	kept()

	// The draft still knows what it started from.
	b.open("nodes")
	b.see("h1", "Nodes")
	b.api("PUT", "kv/k", "theirs")
	b.open("key?key=k")
	b.see(".conflict", "theirs")

	b.activate("#account")
	b.see("dialog[open]", "unsaved changes to the key k")
	b.confirm()
	b.await(`sessionStorage.length === 0 && !$('textarea')`)
}

func TestTabInTheEditorWritesNothing(t *testing.T) {
	b := startBrowser(t)
	b.putAndEdit("k", "a", "\tb c")
	b.await(`/^a\t+b c$/.test($('textarea').value) && document.activeElement === $('textarea')`)
	b.see(saveState, "Unsaved changes")
	b.expectValue("k", "a")
	b.press(kb.Escape + "\t")
	b.await(`document.activeElement.name === 'save'`)
}

func TestSavingOverASlowOrBrokenLink(t *testing.T) {
	b, p := startBehindProxy(t)
	b.putAndEdit("k", "0", "1")
	b.beginSaving(p)
	b.typeMore("2")
	b.activate("[name=save]")
	b.typeMore("3")
	b.see(saveState, "Saving…")
	p.release()
	b.see(saveState, "Unsaved changes")
	b.expectValue("k", "012")

	p.cut()
	b.save("Not confirmed")
	b.see(saveState, "Your changes are kept")
	p.backend.Store(b.muster)
	b.save("Saved.")
	b.expectValue("k", "0123")
}

func TestSavingWhatIsAlreadyStoredIsNoConflict(t *testing.T) {
	b, p := startBehindProxy(t)
	b.putAndEdit("k", "0", "1")
	b.beginSaving(p)
	b.api("PUT", "kv/k", "01") // as does an earlier try whose answer was lost
	p.release()
	b.see(saveState, "Saved.")
}

func TestKeyThatStartsWithASlash(t *testing.T) {
	const flags = "18446744073709551615"
	b := startBrowser(t)
	b.api("PUT", "kv/abs/x", "relative")
	b.api("PUT", "kv/abs/y", "")
	b.api("PUT", "txn", `[{"KV":{"Verb":"set","Key":"/abs/x","Value":"YQ==","Flags":`+flags+`}}]`)
	b.open("kv?prefix=/abs/")
	b.await(`$('tbody')?.textContent === 'xkey'`)
	b.edit("/abs/x", "a", "ö")
	b.save("Saved.")
	stored := b.api("PUT", "txn", `[{"KV":{"Verb":"get","Key":"/abs/x"}}]`)
	if field(stored, "Value") != base64.StdEncoding.EncodeToString([]byte("aö")) || !strings.Contains(stored, flags) {
		t.Errorf("stored %s", stored)
	}
	b.activate("[name=delete]")
	b.confirm()
	b.see("main", "There are no keys here.")
	if keys := b.api("GET", "kv/?keys", ""); strings.TrimSpace(keys) != `["abs/x","abs/y"]` {
		t.Errorf("the keys are %s", keys)
	}
	b.expectValue("abs/x", "relative")
}

func TestDoubleClickDeletesNothing(t *testing.T) {
	b := startBrowser(t)
	b.api("PUT", "kv/k", "v")
	b.open("key?key=k")
	click := func(selector string, count int) {
		b.await(`$(%q)`, selector)
		at, err := chromedp.Run(b.tab, chromedp.Evaluate[struct{ X, Y float64 }](fmt.Sprintf(
			`(({ x, y }) => ({ X: x + 9, Y: y + 9 }))(document.querySelector(%q).getBoundingClientRect())`, selector)))
		if err != nil {
			t.Fatal(err)
		}
		b.do("click "+selector, chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(count)))
	}
	// At worst, the button that agrees appears just where the pointer is.
	click("[name=delete]", 1)
	click("[name=confirm]", 2)
	b.await(`$('dialog[open]') && document.activeElement.name === 'cancel'`)
	b.expectValue("k", "v")
	click("[name=confirm]", 1)
	b.see("main", "There are no keys here.")
}

func TestDeletingLocksAndFolders(t *testing.T) {
	b := startBrowser(t)
	b.api("PUT", "kv/jobs/leader?acquire="+b.session("scheduler"), "")
	b.api("PUT", "kv/jobs/daily/report", "")
	b.api("PUT", "kv/jobsite", "stays")
	b.open("key?key=jobs/leader")
	b.activate("[name=delete]")
	b.see("dialog[open] .problem", "holds this key as a lock")
	b.press("\r")
	b.await(`!$('dialog[open]')`)

	b.open("kv?prefix=jobs/")
	b.see("tbody", "leader")
	b.activate("[name=delete]")
	b.see("dialog[open]", "It has 2 keys")
	b.see("dialog[open] .problem", "jobs/leader")
	b.await(`$('[name=confirm]').disabled`)
	b.press("jobs/\r")
	b.await(`$('tbody')?.textContent === 'jobsitekey'`)
}

func TestValuesWithCarriageReturns(t *testing.T) {
	b := startBrowser(t)
	b.api("PUT", "kv/crlf", "a\r\nb")
	b.edit("crlf", "a\nb", "\rc")
	b.see(".facts", "CRLF")
	b.save("Saved.")
	b.expectValue("crlf", "a\r\nb\r\nc")

	b.api("PUT", "kv/crlf", "a\r\nb\nc")
	b.see(".editor pre", "aCR\nb\nc")
}

func TestKeysOfferOnlyWhatTheTokenMay(t *testing.T) {
	b := startBrowser(t, withACLs)
	b.api("PUT", "kv/mine/k", "v")
	b.api("PUT", "kv/theirs/k", "v")
	b.open("kv?prefix=mine/")
	b.signIn(b.tokenWith(`key_prefix "" { policy = "read" } key_prefix "mine/" { policy = "write" }`))
	b.see(".heading", "Delete folder…New key")
	b.open("key?key=mine/k")
	b.await(`$('[name=save]') && $('textarea') && $('[name=delete]')`)
	b.open("key?key=theirs/k")
	b.await(`$('#connection').textContent === 'Live' && $('textarea')?.readOnly && !$('main button')`)
	b.open("kv?prefix=theirs/")
	b.await(`$('#connection').textContent === 'Live' && $('tbody') && !$('.heading button, .heading .button')`)
}
