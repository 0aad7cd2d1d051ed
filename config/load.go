package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxFileBytes matches the size limit of a ConfigMap, where the file is usually stored.
const maxFileBytes = 1 << 20

// These match the decoder errors that reword rewrites.
var (
	unknownField = regexp.MustCompile(`field (.*) not found in type config\.(\w+)`)
	wrongType    = regexp.MustCompile("(?s)cannot unmarshal !!(\\w+)(?: `.*`)? into (.*)")
)

// Load reads a YAML or JSON file, with defaults for the keys that it omits. An unknown or repeated key is an error that
// names the key and its line. Call [Configuration.Validate] after applying flags to the result.
func Load(path string) (*Configuration, error) {
	c := Default()
	if err := c.ReadFile(path); err != nil {
		return nil, err
	}
	return c, nil
}

// ReadFile is like [Load], but a key that the file omits keeps the value that it has in c.
func (c *Configuration) ReadFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("reading the configuration file: %w", err)
	}
	defer file.Close()
	if err := c.Read(file); err != nil {
		return fmt.Errorf("configuration file %s: %w", path, err)
	}
	return nil
}

// Read is like [Configuration.ReadFile], for the content of a file.
func (c *Configuration) Read(file io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return errors.New("it is larger than the limit of 1 MiB")
	}
	c.APIVersion, c.Kind = "", ""
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	// Templates often leave empty documents around the real one. Decoding an empty document sets target to nil.
	documents := 0
	for {
		target := c
		err := decoder.Decode(&target)
		if errors.Is(err, io.EOF) {
			break
		}
		if target != nil {
			documents++
		}
		if documents > 1 {
			return errors.New("it contains more than one YAML document")
		}
		if err != nil {
			return errors.Join(c.checkVersionIfSet(), reword(err))
		}
	}
	if documents == 0 {
		return fmt.Errorf("it is empty, but must have apiVersion: %s and kind: %s", APIVersion, Kind)
	}
	return c.checkVersion()
}

// checkVersionIfSet reports a wrong apiVersion or kind, which is the likely cause when such a file fails to decode.
func (c *Configuration) checkVersionIfSet() error {
	if c.APIVersion == "" || c.Kind == "" {
		return nil
	}
	return c.checkVersion()
}

func (c *Configuration) checkVersion() error {
	if c.APIVersion != APIVersion {
		return fmt.Errorf("apiVersion is %q, but must be %s", c.APIVersion, APIVersion)
	}
	if c.Kind != Kind {
		return fmt.Errorf("kind is %q, but must be %s", c.Kind, Kind)
	}
	return nil
}

// reword rewrites a decoder error in terms of the file's keys. The original names Go types, and quotes values that may
// be secrets.
func reword(err error) error {
	typeErr, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return err
	}
	sections := strings.NewReplacer(
		"in Configuration", "at the top level",
		"in Provider", "in an entry of providers",
		"in PVLabel", "in pvLabel",
		"in PVTag", "in pvTag",
		"in Snapshot", "in snapshot",
		"in Webhook", "in webhook",
		"in Schedule", "in schedule",
		"in Job", "in job",
		"in GC", "in gc",
	)
	var problems []string
	for _, problem := range typeErr.Errors {
		problem = sections.Replace(unknownField.ReplaceAllString(problem, `unknown key "$1" in $2`))
		if match := wrongType.FindStringSubmatch(problem); match != nil {
			problem = strings.Replace(problem, match[0], "the value must be "+describeType(match[2]), 1)
		}
		problems = append(problems, problem)
	}
	return errors.New(strings.Join(problems, "; "))
}

func describeType(goType string) string {
	switch {
	case strings.HasPrefix(goType, "[]"):
		return "a list, such as [a, b]"
	case goType == "bool":
		return "true or false"
	case goType == "int":
		return "a whole number"
	case goType == "time.Duration":
		return "a duration, such as 90s or 2h"
	case goType == "string" || goType == "config.NodeAffinity" || goType == "config.RepairOnCreate":
		return "text"
	}
	return "a mapping of keys to values"
}
