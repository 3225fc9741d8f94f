package yamlfile

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// The YAML library reports mistakes of syntax as text only. These match its wording.
var (
	// syntaxMessage splits a message into its line, which is left out for the first, and its cause.
	syntaxMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// countedFromZero matches the causes for which the library numbers lines from 0.
	countedFromZero = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
	unknownAnchor   = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
	// tabIndent matches a line that is indented with a tab.
	tabIndent = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)
)

// explainSyntax rewrites an error of the YAML parser, so that it has a line and a next step, and quotes nothing.
func explainSyntax(err error, text []byte) error {
	parts := syntaxMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // It is 0 where the message has none.
	cause := parts[2]
	if line == 0 || countedFromZero.MatchString(cause) {
		line++
	}

	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil {
		line = lineAt(text, bytes.Index(text, []byte("*"+anchor[1])))
		return fmt.Errorf("line %d: a value begins with *, but names no anchor above it: put the value in quotes", line)
	}
	if strings.Contains(cause, "control characters") {
		line = lineAt(text, bytes.IndexFunc(text, isControl))
		return fmt.Errorf("line %d: the file holds a control character: remove it, or check that this is the right file", line)
	}
	if strings.Contains(cause, "exceeded max depth") {
		return tooDeep(line)
	}

	mayBeTab := strings.Contains(cause, "tab character") || strings.Contains(cause, "cannot start any token")
	if tab := tabIndent.FindIndex(text); mayBeTab && tab != nil {
		return fmt.Errorf("line %d: YAML takes no tab before a key or a value: indent with spaces", lineAt(text, tab[0]))
	}
	return fmt.Errorf("line %d: the file is neither JSON nor YAML (%s): check the indentation, quotes and brackets "+
		"from this line on", line, cause)
}

func isControl(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n", r) }

func tooDeep(line int) error {
	return fmt.Errorf("line %d: the file nests deeper than %d levels: check that it is the right file", line, MaxDepth)
}
