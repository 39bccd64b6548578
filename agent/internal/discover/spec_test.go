package discover

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSpecsAreToldFromAddresses(t *testing.T) {
	for text, want := range map[string]bool{
		"provider=aws": true, "tag_key=provider provider = aws": true,
		"provider.example.com:8301": false, "10.0.0.1": false, `{{ GetInterfaceIP "provider" }}`: false,
	} {
		if IsSpec(text) != want {
			t.Errorf("IsSpec(%q) is %v", text, !want)
		}
	}
}

func TestValuesMayBeQuoted(t *testing.T) {
	got, err := split(` a=b+c/d  "e f" = "g \"h\" \\ i=j"` + "\n" + `k='l m=' n=o== p = q r=""`)
	want := []pair{{"a", "b+c/d"}, {"e f", `g "h" \ i=j`}, {"k", "l m="}, {"n", "o=="}, {"p", "q"}, {"r", ""}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBadSpecsAreRefused(t *testing.T) {
	const aws = "provider=aws tag_key=k tag_value=v "
	for spec, want := range map[string]string{
		"provider=awz secret_access_key=HuSh":               `unknown provider "awz"`,
		"provider=aws,session_token=HuSh":                   `unknown provider "aws,session_token"`,
		`provider=""`:                                       "needs a provider",
		"provider=aws tag_key=k secret_access_key=HuSh":     "tag_key and tag_value are required",
		aws + "secret_access_key=HuSh":                      "secret_access_key needs access_key_id",
		aws + "secret_access_key=a HuSh":                    "word 5 is not key=value",
		aws + `secret_access_key="HuSh`:                     "secret_access_key lacks its closing quote",
		aws + `secret_access_key='HuSh`:                     "secret_access_key lacks its closing quote",
		aws + "region= secret_access_key=HuSh":              "region has no value",
		aws + "secret_access_key=a HuSh=":                   "key number 5 has no value",
		aws + "tag_key=other":                               "tag_key is given twice",
		aws + "region=example.com/":                         "is not a name such as",
		aws + "endpoint=https://me:HuSh@ec2.test":           "without a user or password",
		aws + "x=" + strings.Repeat("x", maxSpec):           "longer than",
		"provider=azure tag_key=k":                          "want either tag_name",
		"provider=azure tag_name=k vm_scale_set=s":          "want either tag_name",
		"provider=azure vm_scale_set=s":                     "vm_scale_set needs resource_group",
		"provider=gce project_name=p":                       "want tag_value",
		"provider=gce label_key=k":                          "label_key needs label_value",
		"provider=gce tag_value=v zone_pattern=(":           "not a regular expression",
		"provider=gce tag_value=v credentials_file={HuSh:}": "not its contents",
		"provider=k8s host_network=yes":                     "want true or false",
	} {
		warnings, err := Check(spec)
		if shown := fmt.Sprint(warnings, err, Redact(spec)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(shown, secret) {
			t.Errorf("%.80s: got %s; want %q and no secret", spec, shown, want)
		}
	}
	if _, err := Check("provider=linode api_token=HuSh"); err == nil || errors.Is(err, ErrUnknownProvider) {
		t.Errorf("one of Consul's other providers: got %v", err)
	}
}

func TestWhatIsIgnoredIsNamed(t *testing.T) {
	got, err := Check("provider=aws tag_key=k tag_value=v secret_key=HuSh HuSh=x addr_type=public ecs_family=f")
	want := []string{
		"provider=aws: secret_key is unknown, and is ignored",
		"provider=aws: key number 5 is unknown, and is ignored",
		`provider=aws: addr_type "public" is not one of [private_v4 public_v4 public_v6]: using private_v4`,
		"provider=aws: ecs_cluster and ecs_family are ignored without service=ecs",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.1:8301": "10.0.0.1:8301",
		`provider=aws tag_key="a b" tag_value="\n" access_key_id=HuSh secret_access_key=HuSh secret=HuSh session_token=HuSh`: `provider=aws tag_key="a b" tag_value="\n" access_key_id=hidden secret_access_key=hidden session_token=hidden`,
		"provider=azure tag_name=k tag_value=v secret_access_key='HuSh='":                                                    "provider=azure tag_name=k tag_value=v secret_access_key=hidden",
	} {
		if got := Redact(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzRedactedSpecsStayValid(f *testing.F) {
	f.Add(`provider=k8s label_selector="a=b,c in (d)" namespace='n' x = y`)
	f.Add(`provider=aws tag_key=k tag_value=v access_key_id=a secret_access_key="\x00"`)
	f.Add(`provider=aws tag_key=k tag_value=v secret_access_key=""`)
	f.Add(`provider=aws tag_key="a\u00a0b" tag_value="\t"`)
	f.Fuzz(func(t *testing.T, spec string) {
		if _, err := Check(spec); err != nil || len(spec) > maxSpec/8 {
			return
		}
		if _, err := Check(Redact(spec)); err != nil {
			t.Errorf("%q became %q: %v", spec, Redact(spec), err)
		}
	})
}
