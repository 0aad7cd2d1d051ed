package config

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

const header = "apiVersion: " + APIVersion + "\nkind: " + Kind + "\n"

func TestParseAcceptsCommonEncodingsAndLayouts(t *testing.T) {
	const plain = header + `providers:
- name: aws
  env: {RETRIES: 3}
  config:
    regions: [us-east-1]
pvLabel:
  nodeAffinity: never
`
	const jsonWithTabs = `{
	"apiVersion": "` + APIVersion + `",
	"kind": "` + Kind + `",
	"pvLabel": {"nodeAffinity": "never"},
	"providers": [{"name": "aws", "env": {"RETRIES": "3"}, "config": {"regions": ["us-east-1"]}}]
}
`
	wide, _ := binary.Append([]byte{0xff, 0xfe}, binary.LittleEndian, utf16.Encode([]rune(plain)))
	want := Default()
	want.Providers = []Provider{{
		Name:   "aws",
		Env:    map[string]string{"RETRIES": "3"},
		Config: map[string]any{"regions": []any{"us-east-1"}},
	}}
	want.PVLabel.NodeAffinity = NodeAffinityNever
	for name, content := range map[string]string{
		"plain":            plain,
		"byte-order mark":  "\ufeff" + plain,
		"UTF-16":           string(wide),
		"CRLF":             strings.ReplaceAll(plain, "\n", "\r\n"),
		"no final newline": strings.TrimSpace(plain),
		"comments":         "# ours\n" + strings.ReplaceAll(plain, "\n", " # why\n"),
		"empty documents":  "\ufeff---\n# Source: chart\n---\n" + plain + "---\n",
		"an empty section": plain + "webhook:\n",
		"JSON with tabs":   jsonWithTabs,
	} {
		if got, err := parse([]byte(content)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestInvalidFilesAreRejectedWithTheCause(t *testing.T) {
	for _, test := range []struct{ content, want string }{
		{"", "it is empty"},
		{"# nothing\n", "it is empty"},
		{"providers: []", `apiVersion is ""`},
		{"apiVersion: v1\nkind: Config\nusers: []", `apiVersion is "v1"`},
		{"apiVersion: " + APIVersion, `kind is ""`},
		{header + "---\n" + header, "more than one"},
		{header + "provider: []", `line 3: unknown key "provider" at the top level`},
		{header + "Providers: []", `unknown key "Providers"`},
		{header + "gc: {kinds: []}", `unknown key "kinds" in gc`},
		{header + "pvTag: {labels: []}", `unknown key "labels" in pvTag`},
		{header + "snapshot: {keep: 1}", `unknown key "keep" in snapshot`},
		{header + "kind: again", `line 3: mapping key "kind" already defined at line 2`},
		{header + "providers: aws", "line 3: the value must be a list"},
		{header + "\tproviders: []", "line 2"},
		{header + "webhook: {port: many}", "a whole number"},
		{header + "providers:\n- name: aws\n  config:\n    a: 1\n    a: 2", `line 7: mapping key "a" already defined`},
		{header + "providers: [{name: aws}, {name: aws}]", "listed twice"},
		{header + "providers: [{name: check}]", "conformance command"},
		{header + "providers: [{name: aws, sha256: abc}]", "providers[0].sha256"},
		{header + "providers: [{name: aws, env: hunter2}]", "a mapping"},
		{header + "schedule: {configMap: settings}", "NAMESPACE/NAME"},
		{header + "#" + strings.Repeat("x", maxFileBytes), "1 MiB"},
	} {
		c, err := parse([]byte(test.content))
		if err == nil {
			err = c.Validate()
		}
		// "hunter2" stands for a secret, which an error must never quote.
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.200q: got %v, want an error with %q", test.content, err, test.want)
		}
	}
}

func parse(data []byte) (*Configuration, error) {
	c := Default()
	return c, c.Read(bytes.NewReader(data))
}
