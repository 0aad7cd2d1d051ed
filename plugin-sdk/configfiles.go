package pluginsdk

import (
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxConfigFileBytes = 1 << 20

// quotedInput matches where the YAML, JSON and INI parsers quote the file in an error.
var quotedInput = regexp.MustCompile("(?s)`.*`|(anchor|character|U\\+\\w+) '.*'|number [^ ]+ |map key.*")

// ReadConfigFile returns, as UTF-8, a file that a provider's configuration names, such as one with credentials. It may
// have at most 1 MiB.
func ReadConfigFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	content, err := io.ReadAll(io.LimitReader(text, maxConfigFileBytes+1))
	if len(content) > maxConfigFileBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return content, err
}

// ParseError returns a parser's error about a file, with the file's path and without the values that it quotes. Any of
// them may be a secret.
func ParseError(path string, err error) error {
	return fmt.Errorf("%s: %s", path, quotedInput.ReplaceAllString(err.Error(), "[redacted]"))
}
