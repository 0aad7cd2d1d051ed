package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"go.yaml.in/yaml/v3"
	v1 "k8s.io/api/core/v1"
	strictjson "sigs.k8s.io/json"
)

const maxFileBytes = 4 << 20

// readDocuments returns the non-empty documents of a YAML or JSON file.
func readDocuments(path string) (documents []any, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than the limit of 4 MiB", path)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document any
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if document != nil {
			documents = append(documents, document)
		}
	}
}

// LoadConfig reads a provider's configuration from a YAML or JSON file of at most 4 MiB, and returns it as JSON. It
// returns nil for an empty file.
func LoadConfig(path string) ([]byte, error) {
	documents, err := readDocuments(path)
	if len(documents) == 0 {
		return nil, err
	}
	if _, isMapping := documents[0].(map[string]any); !isMapping || len(documents) > 1 {
		return nil, fmt.Errorf("%s must contain exactly one mapping of keys to values", path)
	}
	return json.Marshal(documents[0])
}

// LoadVolumes reads sample volumes from a YAML or JSON file of at most 4 MiB. It accepts one manifest per document, a
// plain list of manifests, or the List that `kubectl get -o yaml` prints.
func LoadVolumes(path string) (volumes []*v1.PersistentVolume, err error) {
	documents, err := readDocuments(path)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		if mapping, ok := document.(map[string]any); ok && mapping["items"] != nil {
			document = mapping["items"]
		}
		items, isList := document.([]any)
		if !isList {
			items = []any{document}
		}
		for _, item := range items {
			pv := &v1.PersistentVolume{}
			data, encodeErr := json.Marshal(item)
			unknown, decodeErr := strictjson.UnmarshalStrict(data, pv)
			if err := errors.Join(append(unknown, encodeErr, decodeErr)...); err != nil {
				return nil, fmt.Errorf("%s: volume %d is not a valid PersistentVolume: %w", path, len(volumes)+1, err)
			}
			if pv.Name == "" {
				pv.Name = fmt.Sprint("volume-", len(volumes)+1)
			}
			if err := validateSample(pv); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			volumes = append(volumes, pv)
		}
	}
	if len(volumes) == 0 {
		return nil, fmt.Errorf("%s contains no PersistentVolumes", path)
	}
	return volumes, nil
}
