package ui_test

import (
	"fmt"
	"testing"
)

func TestPolicyRoleAndTokenFromThePage(t *testing.T) {
	b := startBrowser(t, withACLs)
	b.open("services")
	b.signIn(management)
	tick := func(name string) {
		b.await(`$('[name=%q]:enabled')?.click() ?? $('[name=%[1]q]:checked')`, name)
	}

	b.open("policy")
	b.fill("[name=Name]", "shop")
	b.fill("[name=Rules]", `key_prefix "shop/" { policy = "all" }`)
	b.save("Not saved")
	b.fill("[name=Rules]", `key_prefix "shop/" { policy = "write" }`)
	b.activate("[name=save]")
	b.see("h1", "shop")

	b.open("role")
	b.see("h1", "New role")
	b.fill("[name=Name]", "retail")
	tick("Policies.shop")
	b.activate("[name=save]")
	b.see("h1", "retail")

	b.open("token")
	b.see("h1", "New token")
	b.fill("[name=Description]", "till")
	b.fill("[name=Lifetime]", "8h")
	tick("Roles.retail")
	b.activate("[name=add-ServiceIdentities]")
	b.fill(`[name="ServiceIdentities.ServiceName"]`, "web")
	b.activate("[name=save]")
	b.see("h1", "till")
	b.expectStored("acl/tokens?servicename=web", "till", "retail", "ExpirationTime")

	b.open("policies")
	b.search("shop")
	b.await(`document.querySelectorAll('tbody tr').length === 1`)
	b.activate("tbody a")
	b.await(`$('[name=delete]') && [1, 2].every(() => !$('[name=delete]').click())`)
	b.see("dialog[open]", "0 tokens and 1 role will lose")
	b.await(`document.querySelectorAll('dialog[open]').length === 1`)
	b.confirm()
	b.see("h1", "Policies")
	b.expectStored("acl/policies", "!shop")

	b.open("roles")
	b.see("h1", "Roles")
	b.activate("tbody a")
	b.activate("[name=delete]")
	b.see("dialog[open]", "1 token will lose")
	b.confirm()
	b.see("main", "There are no roles.")
}

func TestEditingATokenKeepsTheRestAndHidesItsSecret(t *testing.T) {
	b := startBrowser(t, withACLs)
	token := b.api("PUT", "acl/token", `{"Name":"deploy-1","Description":"deploy","Local":true,"ExpirationTTL":"1h",
		"ServiceIdentities":[{"ServiceName":"web"}],"NodeIdentities":[{"NodeName":"n1","Datacenter":"dc1"}],
		"TemplatedPolicies":[{"TemplateName":"builtin/service","TemplateVariables":{"Name":"api"},"Datacenters":["dc1","dc2"]}]}`)
	id, secret := field(token, "AccessorID"), field(token, "SecretID")
	unstored := func() {
		t.Helper()
		b.await(`!JSON.stringify([location.href, history.state, sessionStorage, localStorage]).includes(%q)`, secret)
	}
	b.open("services")
	b.signIn(management)
	b.open("token?id=" + id)
	b.fill("[name=Description]", "release")
	b.see(saveState, "Unsaved")
	b.await(`$('.secret') && !document.documentElement.outerHTML.includes(%q)`, secret)
	b.activate("[name=secret]")
	b.see(".secret", secret)
	unstored()
	b.save("Saved.")
	b.expectStored("acl/token/"+id, "release", "deploy-1", `"Local":true`, field(token, "ExpirationTime"), secret, `"web"`, `"n1"`, `"api"`, `["dc1","dc2"]`)

	// Somebody takes its rights away, which an edit from before must not give back.
	b.fill("[name=Description]", "mine")
	b.api("PUT", "acl/token/"+id, `{"Description":"revoked","Local":true}`)
	b.save("Not saved")
	b.see(".conflict", "revoked")
	b.expectStored("acl/token/"+id, "revoked", `!"web"`)
	unstored()
	b.activate("[name=theirs]")
	b.await(`!$('.conflict')`)

	b.activate("[name=delete]")
	b.confirm()
	b.see("h1", "Tokens")
	b.open("token?id=" + id)
	b.see("main", "There is no such token.")
	b.see("#connection", "Live")
}

func TestOnlyPermittedControlsAreOffered(t *testing.T) {
	b := startBrowser(t, withACLs)
	for _, name := range []string{"web", "db"} {
		b.api("PUT", "connect/intentions/exact?source=cron&destination="+name, `{"Action":"allow"}`)
		b.api("PUT", "config", fmt.Sprintf(`{"Kind":"service-defaults","Name":%q}`, name))
	}
	b.open("services")
	b.signIn(b.tokenWith(`acl = "read"
		service_prefix "" { policy = "read" }
		service "web" { policy = "write", intentions = "write" }`))
	for _, view := range []string{"intention?source=cron&destination=", "config-entry?kind=service-defaults&name="} {
		b.open(view + "web")
		b.await(`$('h1').textContent.endsWith('web') && $('[name=save]') && $('[name=delete]')`)
		b.open(view + "db")
		b.see("h1", "db")
		b.see("#connection", "Live")
		b.see(saveState, "Read-only")
		b.await(`!$('[name=save], [name=delete]')`)
	}
	b.open("tokens")
	b.see("h1", "Tokens")
	b.await(`$('tbody a') && !$('main .primary')`)
	b.activate("tbody tr:last-child a")
	b.see(saveState, "Read-only")
	b.await(`!$('[name=save], [name=delete], [name=secret], [name^=add-]')`)
}
