// Package output prints text, tables, CSV, JSON and progress for the commands that a person runs. Text from a cluster
// or a cloud can neither break a layout nor reach the terminal as an escape sequence. It knows nothing of what is
// printed.
package output

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
	"golang.org/x/term"
)

const (
	// pipedWidth is where text is wrapped if the output is not a terminal.
	pipedWidth    = 120
	minWidth      = 40
	hangingIndent = 4
)

// Style is the ANSI code of a colour or a weight.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Printer writes text that fits a terminal. Call Flush at the end.
type Printer struct {
	out        *bufio.Writer
	width      int
	isTerminal bool
	coloured   bool
}

// NewPrinter returns a Printer that uses colour on a terminal, unless NO_COLOR is set.
func NewPrinter(out io.Writer) *Printer {
	p := &Printer{out: bufio.NewWriter(out), width: pipedWidth}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.isTerminal = true
		p.coloured = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			p.width = max(width, minWidth)
		}
	}
	return p
}

// IsTerminal reports whether a person reads the output directly.
func (p *Printer) IsTerminal() bool { return p.isTerminal }

// Width returns the number of columns that text is wrapped to.
func (p *Printer) Width() int { return p.width }

// Flush returns the first error of any write.
func (p *Printer) Flush() error { return p.out.Flush() }

// Blank prints an empty line.
func (p *Printer) Blank() { fmt.Fprintln(p.out) }

// Line prints a label in a style and then a text, however long they are.
func (p *Printer) Line(style Style, label, text string) {
	fmt.Fprintln(p.out, p.paint(style, clean(label))+clean(text))
}

// Paragraph prints a label in a style and then a text, which is wrapped and lined up after the label.
func (p *Printer) Paragraph(style Style, label, text string) {
	label = clean(label)
	indent := uniseg.StringWidth(label)
	if indent > p.width/2 {
		p.Line(style, strings.TrimRight(label, " "), "")
		indent = len(label) - len(strings.TrimLeft(label, " ")) + hangingIndent
		label = strings.Repeat(" ", indent)
	}
	for _, line := range wrap(clean(text), p.width-indent) {
		p.Line(style, label, line)
		label, style = strings.Repeat(" ", indent), Plain
	}
}

// Item is a Paragraph whose further lines are indented only a little, for a label that is long.
func (p *Printer) Item(style Style, label, text string) {
	label = clean(label)
	indent := len(label) - len(strings.TrimLeft(label, " ")) + hangingIndent
	lines := wrap(clean(text), p.width-uniseg.StringWidth(label))
	p.Line(style, label, lines[0])
	if len(lines) > 1 {
		p.Paragraph(Plain, strings.Repeat(" ", indent), strings.Join(lines[1:], " "))
	}
}

func (p *Printer) paint(style Style, text string) string {
	if !p.coloured || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// clean replaces each control character, and each that changes the direction of text, with a space.
func clean(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, text)
}

// wrap breaks a text between words, and within a word that is longer than a line. It returns at least one line.
func wrap(text string, width int) (lines []string) {
	var line string
	for word := range strings.FieldsSeq(text) {
		if line != "" && uniseg.StringWidth(line)+1+uniseg.StringWidth(word) <= width {
			line += " " + word
			continue
		}
		if line != "" {
			lines = append(lines, line)
		}
		for line, word = cut(word, width); word != ""; line, word = cut(word, width) {
			lines = append(lines, line)
		}
	}
	return append(lines, line)
}

// cut splits a text after as many characters as fit a width, and at least one.
func cut(text string, width int) (head, rest string) {
	for rest = text; rest != ""; {
		_, after, characterWidth, _ := uniseg.FirstGraphemeClusterInString(rest, -1)
		if width -= characterWidth; width < 0 && rest != text {
			break
		}
		rest = after
	}
	return text[:len(text)-len(rest)], rest
}

// JSON prints a value, indented.
func JSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
