package ui_test

import (
	"fmt"
	"strings"
	"testing"
)

// fill replaces the value of a field or of a menu, as typing or choosing does.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.await(`$(%q) && ($(%[1]q).value = %q, ['input', 'change'].every((type) => $(%[1]q).dispatchEvent(new Event(type, {bubbles: true}))))`, selector, text)
}

// save presses Save, and waits for the editor to say so.
func (b *browser) save(outcome string) {
	b.t.Helper()
	b.activate("[name=save]")
	b.see(saveState, outcome)
}

// expectStored fails unless the API's answer has each of the texts, or lacks it if it starts with "!".
func (b *browser) expectStored(path string, texts ...string) {
	b.t.Helper()
	answer := b.api("GET", path, "")
	for _, text := range texts {
		if bare, unwanted := strings.CutPrefix(text, "!"); strings.Contains(answer, bare) == unwanted {
			b.t.Fatalf("%s: want %s in %s", path, text, answer)
		}
	}
}

// inMesh registers an instance with a sidecar on a node that has no agent.
func (b *browser) inMesh(node, name, version, status string, upstreams ...string) {
	declared := make([]string, len(upstreams))
	for i, upstream := range upstreams {
		declared[i] = fmt.Sprintf(`{"DestinationName":%q,"LocalBindPort":%d}`, upstream, 9000+i)
	}
	proxy := fmt.Sprintf(`,"Kind":"connect-proxy","Proxy":{"DestinationServiceName":%q,"DestinationServiceID":%[1]q,"Upstreams":[%s]}`, name, strings.Join(declared, ","))
	for id, more := range map[string]string{name: "", name + "-sidecar-proxy": proxy} {
		b.api("PUT", "catalog/register", fmt.Sprintf(`{"Node":%q,"Address":"127.0.0.9",
			"Service":{"Service":%q,"Port":8080,"Tags":[%[3]q],"Meta":{"version":%[3]q}%[4]s},
			"Check":{"CheckID":%[2]q,"Name":"HTTP /health","ServiceID":%[2]q,"Status":%[5]q}}`, node, id, version, more, status))
	}
}

// splitAPI sends a tenth of the requests for the service api to its second version.
func (b *browser) splitAPI() {
	b.api("PUT", "config", `{"Kind":"service-defaults","Name":"api","Protocol":"http"}`)
	b.api("PUT", "config", `{"Kind":"service-resolver","Name":"api","Subsets":{"v1":{"Filter":"Service.Meta.version == v1"},"v2":{"Filter":"Service.Meta.version == v2"}}}`)
	b.api("PUT", "config", `{"Kind":"service-splitter","Name":"api","Splits":[{"Weight":90,"ServiceSubset":"v1"},{"Weight":10,"ServiceSubset":"v2"}]}`)
}

func TestTopologyLeadsToAnExplanation(t *testing.T) {
	b := startBrowser(t)
	b.inMesh("n1", "web", "v1", "passing", "api", "db")
	b.inMesh("n1", "db", "v1", "passing")
	b.inMesh("n1", "api", "v1", "passing")
	b.inMesh("n2", "api", "v2", "critical")
	b.splitAPI()
	b.api("PUT", "connect/intentions/exact?source=web&destination=db", `{"Action":"deny"}`)

	b.open("topology?name=web")
	b.see(".upstreams", "90% v1")
	b.see(".upstreams .dotted.critical", "10% v2: 0 of 1 passing")
	b.see(".downstreams", "No downstreams")
	b.see("tbody", "not known from this agent")
	b.focus(`.upstreams a[title=db]`)
	b.press("\t")
	b.await(`document.activeElement.ariaLabel.startsWith('web → db: denied by the intention web → db')`)
	b.press("\r")
	b.see(".verdict", "broken")
	b.activate(".findings a")
	b.fill("[name=Action]", "allow")
	b.save("Saved.")
	b.open("topology?name=db")
	b.await(`$('.downstreams .mark.passing')`)

	b.open("explain?name=")
	b.fill("[name=name]", "db")
	b.activate("form.filters button")
	b.see("h1", "DNS for db")
	b.see(".findings", "A 127.0.0.9")
}

func TestTopologyOfManyNeighbours(t *testing.T) {
	const markup = `<b>x`
	b := startBrowser(t)
	upstreams := []string{markup}
	for i := range 59 {
		upstreams = append(upstreams, fmt.Sprintf("a-service-whose-name-goes-on-for-longer-than-any-box-%02d", i))
	}
	b.inMesh("n1", "web", "v1", "passing", upstreams...)
	b.inMesh("n1", upstreams[1], "v1", "passing")
	b.open("topology?name=web")
	b.see(".topology header", "Upstreams: 60")
	b.see(".upstreams", markup)
	b.see(".upstreams .neighbour:last-child", "1 of 1 passing") // what is broken comes first
	b.await(`[...document.querySelectorAll('.upstreams .box')].map((box) => box.getBoundingClientRect())
		.every((box, i, all) => box.height > 40 && box.right <= innerWidth && (i === 0 || box.top >= all[i - 1].bottom))`)
	b.await(`$('.box.own').getBoundingClientRect().bottom < innerHeight && !$('main b')`)
	b.search("box-42")
	b.see(".topology header", "Upstreams: 1 of 60")
}

func TestIntentionsKeepTheirPermissions(t *testing.T) {
	const entry = "config/service-intentions/api"
	b := startBrowser(t)
	b.splitAPI()
	b.api("PUT", "config", `{"Kind":"service-intentions","Name":"api","Meta":{"team":"retail"},"Sources":[
		{"Name":"web","Permissions":[{"Action":"allow","HTTP":{"PathPrefix":"/v1","Methods":["GET"],"Header":[{"Name":"x-beta","Present":true}]}}]}]}`)
	b.open("intentions")
	b.see("tbody", "allow GET /v1* with header x-beta")
	b.activate("tbody a")
	b.fill("[name=Description]", "reads only")
	b.api("PUT", "connect/intentions/exact?source=cron&destination=api", `{"Action":"deny"}`) // is no conflict
	b.save("Saved.")
	b.expectStored(entry, "reads only", "x-beta", "retail", "cron")

	b.fill("[name=Action]", "allow")
	b.save("cannot both allow everything and have permissions")
	b.expectStored(entry, "x-beta")
	b.api("PUT", "connect/intentions/exact?source=web&destination=api", `{"Action":"deny","Description":"incident"}`)
	b.see(".conflict", "incident")
	b.activate("[name=theirs]")
	b.await(`!$('.conflict')`)
	b.activate("[name=delete]")
	b.confirm()
	b.see("tbody", "cron → api")
	b.expectStored(entry, `!"web"`)

	b.activate("main .primary")
	b.fill("[name=Source]", "cron")
	b.fill("[name=Destination]", "api")
	b.save("already")
	b.expectStored(entry, "!allow")
	b.fill("[name=Source]", "*")
	b.activate("[name=save]")
	b.see("h1", "* (any) → api")
	b.expectStored(entry, "allow", "cron")
}

func TestIntentionsKeepTheirIDs(t *testing.T) {
	b := startBrowser(t)
	id := field(b.api("POST", "connect/intentions", `{"SourceName":"web","DestinationName":"db","Action":"allow","Meta":{"by":"terraform"}}`), "ID")
	b.open("intention?id=" + id)
	b.fill("[name=Action]", "deny")
	b.save("Saved.")
	b.open("intention?source=cron&destination=db")
	b.see("h1", "cron → db")
	b.save("Saved.")
	b.expectStored("connect/intentions/"+id, "deny", "terraform")
	b.activate("[name=delete]")
	b.confirm()
	b.see("tbody", "web → db")
	b.expectStored("config/service-intentions/db", id, "!cron")
}

func TestDeletingSparesWhatHasChangedMeanwhile(t *testing.T) {
	const entry, intention = "config/service-intentions/api", "connect/intentions/exact?source=web&destination=api"
	b, p := startBehindProxy(t)
	b.api("PUT", intention, `{"Action":"allow"}`)
	for i, view := range []string{"intention?source=web&destination=api", "config-entry?kind=service-intentions&name=api"} {
		theirs := fmt.Sprint("incident ", i)
		b.open(view)
		b.beginDeleting(p)
		b.api("PUT", intention, fmt.Sprintf(`{"Action":"deny","Description":%q}`, theirs))
		p.release()
		b.see("dialog[open] .problem", "changed it meanwhile")
		b.activate("dialog[open] [name=cancel]")
		b.expectStored(entry, theirs)
	}

	// A change of another source is no conflict, and stays.
	b.open("intention?source=web&destination=api")
	b.beginDeleting(p)
	b.api("PUT", "connect/intentions/exact?source=cron&destination=api", `{"Action":"deny"}`)
	p.release()
	b.see("tbody", "cron → api")
	b.expectStored(entry, "cron", `!"web"`)

	b.activate("tbody a")
	b.activate("[name=delete]")
	b.confirm()
	b.see("main", "There are no intentions.")
	b.expectStored(entry, "not found")
}

func TestComparingLines(t *testing.T) {
	b := startBrowser(t)
	b.open("services")
	b.await(`(import('./views/diff.js').then((module) => { window.compareLines = module.compareLines }), window.compareLines)`)
	for _, c := range [][3]string{{"", "a", "+a"}, {"a", "", "-a"}, {"aa", "aaa", " a a+a"}, {"abcd", "xbdy", "-a+x b-c d+y"}} {
		b.await(`compareLines([...%q].join('\n'), [...%q].join('\n')).map(({mark, text}) => mark + text).join('') === %q`, c[0], c[1], c[2])
	}
}
