// Command docgen writes the manual's two reference pages from the code.
package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/inventory"
)

const notice = "<!-- Generated from the code by `make generate`. -->\n\n"

const metricsIntro = `# Metrics

The manager serves /metrics on --secure-port (10270), to callers whom the API server allows to get that URL. No metric has a
label for each volume, except the one for overdue CronJobs. Beside these it has the usual ones of a Kubernetes component: the
API client, the work queues, leader election and the Go runtime.

[install.md](install.md#monitoring) has the alerts and the dashboard.

| name | type | labels | meaning |
| --- | --- | --- | --- |
`

const configurationIntro = `# Configuration and flags

A flag that is set wins over the environment, and that over the file given with --config. The file is YAML or JSON, up to 1 MiB,
and is read at the start. An unknown or repeated key is an error that names it and its line. The settings that change at run time
are in [a ConfigMap](schedules.md#settings).

` + "```yaml" + `
apiVersion: config.volume-manager.io/v1alpha1
kind: VolumeControllerManagerConfiguration
providers:
- name: aws
  env: {AWS_PROFILE: storage}
  config: {regions: [us-east-1, eu-west-1]}
pvLabel:
  nodeAffinity: unbound
` + "```" + `

## Keys

| key | default | meaning |
| --- | --- | --- |
`

func main() {
	os.Exit(h.Main(func(t h.T) {
		page := notice + metricsIntro
		for _, m := range inventory.Metrics(t) {
			page += fmt.Sprintf("| `%s` | %s | %s | %s |\n", m.Name, m.Type, strings.Join(m.Labels, ", "), m.Help)
		}
		h.Check(t, os.WriteFile(h.Path(t, "docs/metrics.md"), []byte(page), 0o644))

		_, flags, _ := strings.Cut(h.Run(t, nil, h.Binary(t, "volume-controller-manager"), "--help").OK(t), "[flags]\n")
		page = notice + configurationIntro + keys(comments(t), "", reflect.ValueOf(*config.Default())) + "\n## Flags\n\n```text\n" + strings.TrimSpace(flags) + "\n```\n"
		h.Check(t, os.WriteFile(h.Path(t, "docs/configuration.md"), []byte(page), 0o644))
	}))
}

// comments returns each field's comment, by TYPE.FIELD.
func comments(t h.T) map[string]string {
	found := map[string]string{}
	ast.Inspect(h.Must(parser.ParseFile(token.NewFileSet(), h.Path(t, "config/config.go"), nil, parser.ParseComments))(t), func(node ast.Node) bool {
		if spec, ok := node.(*ast.TypeSpec); ok {
			if structure, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range structure.Fields.List {
					found[spec.Name.Name+"."+field.Names[0].Name] = strings.Join(strings.Fields(field.Doc.Text()), " ")
				}
			}
		}
		return true
	})
	return found
}

func keys(comments map[string]string, prefix string, value reflect.Value) (rows string) {
	for _, field := range slices.Collect(value.Type().Fields()) {
		key, inner := prefix+field.Tag.Get("yaml"), value.FieldByIndex(field.Index)
		if inner.Kind() == reflect.Struct {
			rows += keys(comments, key+".", inner)
			continue
		}
		standard := ""
		if !inner.IsZero() {
			standard = fmt.Sprintf("`%v`", inner)
		}
		rows += fmt.Sprintf("| `%s` | %s | %s |\n", key, cmp.Or(standard, " "), strings.TrimPrefix(comments[value.Type().Name()+"."+field.Name], field.Name+" "))
		if inner.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct {
			rows += keys(comments, key+"[].", reflect.Zero(field.Type.Elem()))
		}
	}
	return rows
}
