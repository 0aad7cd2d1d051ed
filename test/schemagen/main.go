// Command schemagen generates the `config` property of the chart's values.schema.json from the types in config/. It
// keeps the other properties, which are edited by hand. Run it in the project's root.
package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
)

const (
	schemaPath = "deploy/chart/values.schema.json"
	typesPath  = "config/config.go"
	// durationPattern matches the durations that time.ParseDuration accepts, except negative ones.
	durationPattern = `^\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$`
)

type schema = map[string]any

// ownedByChart reports whether the chart sets a key from its other values. The schema refuses those keys, because the
// RBAC rules, ports and mounts would not follow them.
func ownedByChart(key string) bool {
	return slices.Contains([]string{
		"apiVersion", "kind", "controllers", "managerNamespace", "pluginDir", "providers",
		"webhook.port", "webhook.certDir", "webhook.name", "schedule.configMap", "gc.namespaces", "gc.allowKinds",
	}, key)
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "schemagen:", err)
		os.Exit(1)
	}
}

func run() error {
	enums, err := readEnums()
	if err != nil {
		return fmt.Errorf("reading the constants in %s: %w", typesPath, err)
	}
	g := generator{enums: enums, defaults: config.Default()}
	generated, err := g.object("", reflect.ValueOf(g.defaults).Elem())
	if err != nil {
		return err
	}
	generated["description"] = "Generated from " + typesPath + " by `make generate`."

	content, err := os.ReadFile(schemaPath)
	if err != nil {
		return err
	}
	var whole schema
	if err := json.Unmarshal(content, &whole); err != nil {
		return fmt.Errorf("reading %s: %w", schemaPath, err)
	}
	whole["properties"].(schema)["config"] = generated
	if content, err = json.MarshalIndent(whole, "", "  "); err != nil {
		return err
	}
	return os.WriteFile(schemaPath, append(content, '\n'), 0o644)
}

// readEnums returns the values of the typed string constants, by the name of their type.
func readEnums() (map[string][]any, error) {
	file, err := parser.ParseFile(token.NewFileSet(), typesPath, nil, 0)
	if err != nil {
		return nil, err
	}
	enums := map[string][]any{}
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || len(spec.Values) != 1 {
			continue
		}
		typeName, typed := spec.Type.(*ast.Ident)
		literal, isLiteral := spec.Values[0].(*ast.BasicLit)
		if typed && isLiteral && literal.Kind == token.STRING {
			value, err := strconv.Unquote(literal.Value)
			if err != nil {
				return nil, err
			}
			enums[typeName.Name] = append(enums[typeName.Name], value)
		}
	}
	return enums, nil
}

type generator struct {
	enums map[string][]any
	// defaults holds every reflect.Value that the methods are given.
	defaults *config.Configuration
}

func (g generator) object(prefix string, value reflect.Value) (schema, error) {
	properties := schema{}
	for field := range value.Type().Fields() {
		name := field.Tag.Get("yaml")
		if ownedByChart(prefix + name) {
			continue
		}
		property, err := g.property(prefix+name, value.FieldByIndex(field.Index))
		if err != nil {
			return nil, err
		}
		properties[name] = property
	}
	return schema{"type": "object", "additionalProperties": false, "properties": properties}, nil
}

// property allows what the manager's YAML decoder does: null for the default, and an unquoted number as a string.
func (g generator) property(key string, value reflect.Value) (schema, error) {
	if values := g.enums[value.Type().Name()]; values != nil {
		values = append(slices.Clone(values), nil)
		if g.zeroIsValid(value) {
			values = append(values, "")
		}
		return schema{"enum": values}, nil
	}
	switch value.Interface().(type) {
	case time.Duration:
		return schema{"type": []string{"string", "null"}, "pattern": durationPattern}, nil
	case bool:
		return schema{"type": []string{"boolean", "null"}}, nil
	case string:
		return schema{"type": []string{"string", "number", "null"}}, nil
	case []string:
		return schema{"type": []string{"array", "null"}, "items": schema{"type": []string{"string", "number"}}}, nil
	case map[string]string:
		values := schema{"type": []string{"string", "number", "boolean"}}
		return schema{"type": []string{"object", "null"}, "additionalProperties": values}, nil
	case int:
		property := schema{"type": []string{"integer", "null"}}
		if !g.zeroIsValid(value) {
			property["minimum"] = 1
		}
		return property, nil
	}
	if value.Kind() == reflect.Struct {
		return g.object(key+".", value)
	}
	return nil, fmt.Errorf("the key %s has the type %s, for which there is no schema yet", key, value.Type())
}

// zeroIsValid reports whether the manager accepts a field's zero value.
func (g generator) zeroIsValid(field reflect.Value) bool {
	original := reflect.ValueOf(field.Interface())
	defer field.Set(original)
	field.SetZero()
	return g.defaults.Validate() == nil
}
