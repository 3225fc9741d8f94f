package inspect

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// These bounds keep a finding within one NATS message.
const (
	// maxNameBytes bounds the name of a node, a GPU or a workload. What has a longer one is not inspected.
	maxNameBytes = 512
	// maxTextBytes bounds any other text that a finding repeats.
	maxTextBytes = 256
	// maxListed and maxListedBytes bound a finding's GPUs, and maxAffected its workloads.
	maxListed      = 256
	maxListedBytes = 24 << 10
	maxAffected    = 64
	// maxNamed bounds the GPUs or workloads that a sentence names.
	maxNamed = 8
)

// isName reports whether a text can identify something in a stored finding and in a metric's label.
func isName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// text makes a user's or a driver's words fit for a finding. It returns nil if there are none.
func text(words *string) *string {
	if optional.OrZero(words) == "" {
		return nil
	}

	valid := strings.ToValidUTF8((*words)[:min(len(*words), maxTextBytes)], "\uFFFD")
	return new(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, valid))
}

// listed cuts a finding's GPUs to their bounds.
func listed(gpuIDs []string) []string {
	size := 0
	for i, id := range gpuIDs {
		size += len(id)
		if i == maxListed || size > maxListedBytes {
			return firstOf(gpuIDs, i)
		}
	}
	return firstOf(gpuIDs, maxListed)
}

// nameOf writes a workload in full, with its user's name for it unless that says no more.
func nameOf(w events.AffectedWorkload) string {
	if w.Name == nil || strings.HasSuffix(w.Workload, "/"+*w.Name) {
		return w.Workload
	}
	return w.Workload + " (" + *w.Name + ")"
}

func namesOf(workloads []events.AffectedWorkload) string {
	names := make([]string, len(workloads))
	for i, w := range workloads {
		names[i] = nameOf(w)
	}
	return enumerate(names)
}

// gpuName writes "GPU 5 of node-1", or the id of a slice or of a GPU whose index is unknown.
func (in *Inspector) gpuName(gpuID string) string {
	g := in.gpus[gpuID]
	if g == nil || g.DeviceIndex == nil || !g.isCard() {
		return "GPU " + gpuID
	}
	return fmt.Sprintf("GPU %d of %s", *g.DeviceIndex, g.Node.Name)
}

// gpuNames writes "GPU 5 of node-1", or "12 GPUs of node-1 and node-2". The GPUs must be in the order of their nodes.
func (in *Inspector) gpuNames(gpus []*gpu) string {
	if len(gpus) == 1 {
		return in.gpuName(gpus[0].GPUID)
	}

	nodes := make([]string, len(gpus))
	for i, g := range gpus {
		nodes[i] = g.Node.Name
	}
	return fmt.Sprintf("%d GPUs of %s", len(gpus), enumerate(slices.Compact(nodes)))
}

// enumerate writes "a, b and c".
func enumerate(items []string) string {
	if len(items) > maxNamed {
		items = append(items[:maxNamed:maxNamed], strconv.Itoa(len(items)-maxNamed)+" more")
	}
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}

// spanText drops the seconds from ten minutes on.
func spanText(span time.Duration) string {
	if span >= 10*time.Minute {
		span = span.Truncate(time.Minute)
	}
	return units.FormatSeconds(span.Seconds())
}

// sentence begins words with a capital, and ends them with a full stop.
func sentence(words string) string {
	first, size := utf8.DecodeRuneInString(words)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(words[size:], ".") + "."
}

// What the reference of a piece of evidence is.
const (
	ofThreshold = "threshold"
	ofPeers     = "peers"
	ofWorking   = "working"
	ofCapacity  = "capacity"
	ofGrant     = "grant"
)

// addFigure adds evidence, unless its value is unknown.
func addFigure(f *events.Finding, key string, value float64) {
	addComparison(f, key, value, "", math.NaN())
}

// addComparison is addFigure with a reference, which is left out if it is unknown.
func addComparison(f *events.Finding, key string, value float64, referenceIs string, reference float64) {
	if !isKnown(value) {
		return
	}

	e := events.Evidence{Key: key, Value: new(math.Round(value*100) / 100)}
	if len(f.GPUIDs) == 1 {
		e.GPUID = &f.GPUIDs[0]
	}
	if isKnown(reference) {
		e.Reference = new(math.Round(reference*100) / 100)
		e.ReferenceIs = referenceIs
	}
	f.Evidence = append(f.Evidence, e)
}

// evidenceOf returns a finding's first evidence under a key. It has no value if there is none.
func evidenceOf(f *events.Finding, key string) events.Evidence {
	for _, e := range f.Evidence {
		if e.Key == key {
			return e
		}
	}
	return events.Evidence{}
}
