package ui_test

import (
	"fmt"
	"testing"
)

func TestHistorySaysWhoChangedWhat(t *testing.T) {
	b := startBrowser(t, withACLs)
	b.register("web")
	b.api("PUT", "agent/check/fail/web?note=out+of+memory", "")
	b.api("PUT", "kv/app/db", "one")
	b.api("PUT", "kv/other", "two")
	b.api("DELETE", "kv/app/db", "")
	b.open("services")
	b.signIn(management)

	b.open("key?key=other")
	b.activate(`main a[href^="#history"]`)
	b.see("h1", "History")
	b.see("tbody", "Initial Management Token from 127.0.0.1 through muster")
	b.await(`document.querySelectorAll('tbody tr').length === 1`)

	b.open("history")
	b.fill("[name=prefix]", "app/")
	b.activate("form.filters button")
	b.await(`document.querySelectorAll('tbody tr').length === 2`)
	b.search("delete")
	b.await(`document.querySelectorAll('tbody tr').length === 1`)
	b.see("tbody", "app/db")

	b.open("health-history?service=web&q=memory")
	b.see("tbody", "passing → critical")
}

func TestConfigEntriesAndTheirVersions(t *testing.T) {
	const path = "config/service-defaults/web"
	entry := func(name, protocol string) string {
		return fmt.Sprintf(`{"Kind":"service-defaults","Name":%q,"Protocol":%q}`, name, protocol)
	}
	b := startBrowser(t)
	b.open("config")
	b.activate("main .primary")
	b.fill("textarea", "{")
	b.save("not valid JSON")
	b.fill("textarea", entry("web", "http"))
	b.activate("[name=save]")
	b.see(".crumbs", "service-defaults")

	b.fill("textarea", entry("other", "http"))
	b.save("Kind and Name cannot change")
	b.fill("textarea", entry("web", "grpc"))
	b.api("PUT", "config", entry("web", "http2"))
	b.see(".conflict", "http2")
	b.save("Not saved")
	b.expectStored(path, "http2")
	b.activate("[name=mine]")
	b.see(saveState, "Saved.")
	b.expectStored(path, "grpc")

	b.activate("[name=delete]")
	b.confirm()
	b.see("main", "There are no config entries.")
	b.open("versions?kind=service-defaults&name=web")
	b.see(".version", "deleted")
	b.see(".version:nth-of-type(2) del", `"Protocol": "http2"`)
	b.see(".version:nth-of-type(2) ins", `"Protocol": "grpc"`)

	// What the dialog showed no longer holds.
	b.activate(".version:last-of-type [name=restore]")
	b.see("dialog[open]", "made again")
	b.api("PUT", "config", entry("web", "tcp"))
	b.confirm()
	b.see("dialog[open] .problem", "changed the entry meanwhile")
	b.activate("dialog[open] [name=cancel]")
	b.see(".version", "Version 5")
	b.activate(".version:last-of-type [name=restore]")
	b.see("dialog[open] del", "tcp")
	b.confirm()
	b.see(".version", "Version 6")
	b.expectStored(path, `"http"`)
}

func TestEditingAnEntryKeepsItsNumbers(t *testing.T) {
	const path = "config/proxy-defaults/global"
	b := startBrowser(t)
	b.api("PUT", "config", `{"Kind":"proxy-defaults","Name":"global","Config":{"Flags":5,"seed":9007199254740993}}`)
	b.expectStored(path, "9007199254740993")
	b.open("config-entry?kind=proxy-defaults&name=global")
	b.await(`$('textarea') && ($('textarea').value = $('textarea').value.replace('seed', 'salt'), $('textarea').dispatchEvent(new Event('input')))`)
	b.save("Saved.")
	b.expectStored(path, `"Flags":5`, `"salt":9007199254740993`)
}
