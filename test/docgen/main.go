// Command docgen generates docs/metrics.md and docs/configuration.md from the code.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/inventory"
)

const notice = "<!-- Generated from the code by `make generate`. -->\n\n"

const metricsIntro = `# Metrics

The manager exposes Prometheus metrics at /metrics on --secure-port (10270). The caller needs RBAC permission to get
that URL. To list the providers that are down, for example:

` + "```promql" + `
volume_manager_provider_up == 0
` + "```" + `

Besides the metrics below, the manager has the standard ones of a Kubernetes component: the API client, work queues,
leader election and the Go runtime. Only the metric for overdue volumes has a series per volume. "CronJob" and "Job"
mean ReclaimSpaceCronJob, ReclaimSpaceJob and their [key rotation counterparts](jobs.md).

[install.md](install.md#monitoring) has the alerts and the dashboard.

| name | type | labels | meaning |
| --- | --- | --- | --- |
`

const configurationIntro = `# Configuration and flags

Configure the manager with flags, or with a file like this one, passed with --config:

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

Flags override environment variables, which override the file. The file is YAML or JSON, at most 1 MiB, and is read once
at startup. An unknown or repeated key is an error that names the key and its line. The settings that can change at run
time are in [a ConfigMap](schedules.md#settings).

Other pages show only their own keys, so add the first two lines above. With the chart, put the keys under config, and a
provider's under providers.NAME.

"CronJob" and "Job" mean ReclaimSpaceCronJob, ReclaimSpaceJob and their [key rotation counterparts](jobs.md).

## Keys

| key | default | meaning |
| --- | --- | --- |
`

const flagsIntro = `
## Flags

The flags for logging, leader election, serving (--secure-port, 10270), authentication, authorization and profiling are
those of any Kubernetes component: see --help. The others are:

`

// standardFlags matches each group of flags in --help that flagsIntro names.
var standardFlags = regexp.MustCompile(
	`(Logging|Leader election|Secure serving|Authentication|Authorization|Debugging) flags:\n\n(.+\n)+\n?`)

func main() {
	os.Exit(h.Main(func(t h.T) {
		page := notice + metricsIntro
		for _, m := range inventory.Metrics(t) {
			page += fmt.Sprintf("| `%s` | %s | %s | %s |\n", m.Name, m.Type, strings.Join(m.Labels, ", "), m.Help)
		}
		h.Check(t, os.WriteFile(h.Path(t, "docs/metrics.md"), []byte(page), 0o644))

		help := h.Run(t, nil, h.Binary(t, "volume-controller-manager"), "--help").OK(t)
		_, flags, _ := strings.Cut(help, "[flags]\n")
		page = notice + configurationIntro + keys(comments(t), "", reflect.ValueOf(*config.Default()))
		page += flagsIntro + "```text\n" + strings.TrimSpace(standardFlags.ReplaceAllString(flags, "")) + "\n```\n"
		h.Check(t, os.WriteFile(h.Path(t, "docs/configuration.md"), []byte(page), 0o644))
	}))
}

// comments returns the comment of each configuration field, by TYPE.FIELD.
func comments(t h.T) map[string]string {
	found := map[string]string{}
	file := h.Must(parser.ParseFile(token.NewFileSet(), h.Path(t, "config/config.go"), nil, parser.ParseComments))(t)
	ast.Inspect(file, func(node ast.Node) bool {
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

// keys returns a table row for each key of a configuration struct, including nested ones.
func keys(comments map[string]string, prefix string, value reflect.Value) (rows string) {
	for _, field := range slices.Collect(value.Type().Fields()) {
		key := prefix + field.Tag.Get("yaml")
		inner := value.FieldByIndex(field.Index)
		if inner.Kind() == reflect.Struct {
			rows += keys(comments, key+".", inner)
			continue
		}
		defaultValue := " "
		if isRequired := key == "apiVersion" || key == "kind"; !inner.IsZero() && !isRequired {
			defaultValue = fmt.Sprintf("`%v`", inner)
		}
		meaning := strings.TrimPrefix(comments[value.Type().Name()+"."+field.Name], field.Name+" ")
		rows += fmt.Sprintf("| `%s` | %s | %s |\n", key, defaultValue, meaning)
		if inner.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct {
			rows += keys(comments, key+"[].", reflect.Zero(field.Type.Elem()))
		}
	}
	return rows
}
