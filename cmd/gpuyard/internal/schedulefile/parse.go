package schedulefile

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// maxProblems ends the reading of a file that is no schedule at all.
const maxProblems = 100

// presence says when a key must be there.
type presence int

const (
	optional presence = iota
	inProjection
	always
)

type field struct {
	key  string
	need presence
	read func(*yaml.Node) error
}

type parser struct {
	complete bool // the file is a projection, not only its inputs
	problems []error
}

func parse(text []byte, complete bool) (r schedule.Record, err error) {
	root, err := document(text)
	if err != nil {
		return r, err
	}
	p := &parser{complete: complete}
	p.object(root, "", []field{
		{"schema", inProjection, textInto(&r.Schema)},
		{"attempt_id", optional, nullable(&r.AttemptID, textInto)},
		{"device_ordinal", optional, nullable(&r.DeviceOrdinal, indexInto)},
		{"grant_id", optional, nullable(&r.GrantID, textInto)},
		{"grant_bytes", optional, nullable(&r.GrantBytes, sizeInto)},
		{"attempt_wide_fixed_bytes", inProjection, sizeInto(&r.AttemptWideFixedBytes)},
		{"producer_occurrences", always, func(n *yaml.Node) error { return p.occurrences(n, &r) }},
		{"consumer_scope_fingerprint", inProjection, textInto(&r.ConsumerScopeFingerprint)},
		{"consumer_additional_peak_bytes", inProjection, sizeInto(&r.ConsumerAdditionalPeakBytes)},
		{"consumer_stage_peak_bytes", inProjection, sizeInto(&r.ConsumerStagePeakBytes)},
		{"complete_peak_bytes", inProjection, sizeInto(&r.CompletePeakBytes)},
		{"fingerprint", inProjection, textInto(&r.Fingerprint)},
	})
	return r, errors.Join(p.problems...)
}

func (p *parser) occurrences(list *yaml.Node, r *schedule.Record) error {
	if list.Kind != yaml.SequenceNode {
		return errors.New("it must be a list, which may be []")
	}
	r.ProducerOccurrences = make([]schedule.Occurrence, len(list.Content))
	for i := 0; i < len(list.Content) && len(p.problems) < maxProblems; i++ {
		o := &r.ProducerOccurrences[i]
		p.object(list.Content[i], fmt.Sprintf("producer_occurrences[%d].", i), []field{
			{"occurrence_id", always, textInto(&o.OccurrenceID)},
			{"execution_scope_fingerprint", inProjection, textInto(&o.ExecutionScopeFingerprint)},
			{"isolated_peak_bytes", always, sizeInto(&o.IsolatedPeakBytes)},
			{"retained_output_bytes", inProjection, sizeInto(&o.RetainedOutputBytes)},
			{"stage_peak_bytes", inProjection, sizeInto(&o.StagePeakBytes)},
		})
	}
	return nil
}

func (p *parser) fail(at *yaml.Node, format string, args ...any) {
	p.problems = append(p.problems, fmt.Errorf("line %d: "+format, append([]any{at.Line}, args...)...))
}

func (p *parser) object(n *yaml.Node, path string, fields []field) {
	seen := map[string]bool{}
	if !p.keys(n, path, fields, seen, 0) {
		return
	}
	for _, f := range fields {
		if !seen[f.key] && (f.need == always || f.need == inProjection && p.complete) {
			p.fail(n, "%s%s is missing", path, f.key)
		}
	}
}

// keys reads a mapping, and then what it merges in with YAML's <<, which its own keys override.
func (p *parser) keys(n *yaml.Node, path string, fields []field, seen map[string]bool, depth int) bool {
	if n = resolve(n); n.Kind != yaml.MappingNode || depth > maxDepth {
		p.fail(n, "%s must be an object with keys such as %s", cmp.Or(strings.TrimSuffix(path, "."), "the schedule"), fields[len(fields)/2].key)
		return false
	}
	var merged *yaml.Node
	own := map[string]bool{}
	for i := 0; i+1 < len(n.Content) && len(p.problems) < maxProblems; i += 2 {
		key, value := n.Content[i], resolve(n.Content[i+1])
		at := slices.IndexFunc(fields, func(f field) bool { return f.key == key.Value })
		switch {
		case own[key.Value]:
			p.fail(key, "%s%.60s is given twice: keep one", path, key.Value)
		case key.Tag == "!!merge":
			merged = value
		case at < 0:
			p.fail(key, "%s%.60q is no key of a schedule: %s", path, key.Value, suggest(key.Value, fields))
		case !seen[key.Value]:
			if err := fields[at].read(value); err != nil {
				p.fail(key, "%s%s: %w", path, key.Value, err)
			}
		}
		own[key.Value], seen[key.Value] = true, true
	}
	return merged == nil || p.keys(merged, path, fields, seen, depth+1)
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// suggest names the key that shares most of its ends with the misspelt one, or else all of them.
func suggest(typed string, fields []field) string {
	typed = strings.ReplaceAll(strings.ToLower(typed), "-", "_")
	best, most := "", 0
	keys := make([]string, len(fields))
	for i, f := range fields {
		shared := 0
		for ; shared < min(len(typed), len(f.key)) && typed[shared] == f.key[shared]; shared++ {
		}
		for end := 1; shared < min(len(typed), len(f.key)) && typed[len(typed)-end] == f.key[len(f.key)-end]; end++ {
			shared++
		}
		if keys[i] = f.key; shared > most {
			best, most = f.key, shared
		}
	}
	if 2*most > len(best) {
		return "did you mean " + best + "?"
	}
	return "use " + strings.Join(keys, ", ")
}

func scalar(n *yaml.Node) (string, error) {
	if n.Kind != yaml.ScalarNode {
		return "", errors.New("it must be one value, not a list or an object")
	}
	if isNull(n) {
		return "", errors.New("it has no value")
	}
	return n.Value, nil
}

func textInto(into *string) func(*yaml.Node) error {
	return func(n *yaml.Node) (err error) {
		*into, err = scalar(n)
		return err
	}
}

func indexInto(into *int64) func(*yaml.Node) error {
	return func(n *yaml.Node) error {
		text, err := scalar(n)
		if err == nil {
			if *into, err = strconv.ParseInt(text, 10, 64); err != nil {
				return fmt.Errorf("%.40q is no whole number", text)
			}
		}
		return err
	}
}

var (
	exponent   = regexp.MustCompile(`^\d{1,20}(\.\d{1,20})?[eE][+-]?\d{1,2}$`)
	underscore = regexp.MustCompile(`^\d+(_\d+)+$`)
)

// sizeInto also reads the forms of a number that JSON and YAML add: 2e9 and 2_000_000.
func sizeInto(into *int64) func(*yaml.Node) error {
	return func(n *yaml.Node) error {
		text, err := scalar(n)
		if err != nil {
			return err
		}
		if underscore.MatchString(text) {
			text = strings.ReplaceAll(text, "_", "")
		} else if exponent.MatchString(text) {
			number, _ := new(big.Rat).SetString(text) // the pattern admits only numbers
			if !number.IsInt() {
				return fmt.Errorf("the size %q is a fractional number of bytes", text)
			}
			text = number.Num().String()
		}
		*into, err = units.ParseSize(text)
		return err
	}
}

func nullable[T any](into **T, read func(*T) func(*yaml.Node) error) func(*yaml.Node) error {
	return func(n *yaml.Node) error {
		if isNull(n) {
			return nil
		}
		*into = new(T)
		return read(*into)(n)
	}
}
