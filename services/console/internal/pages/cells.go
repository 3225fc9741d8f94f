package pages

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const shortID = 8

var simulatedBadge = ui.Badge{Text: "Simulated", Tone: ui.Info}

// columns reads headings. A suffix gives the class: ">" a number, "~" text that wraps, "=" a bar.
func columns(names ...string) []ui.Column {
	all := make([]ui.Column, len(names))
	for i, name := range names {
		class := map[byte]string{'>': "number", '~': "wrap", '=': "gauge"}[name[len(name)-1]]
		all[i] = ui.Column{Name: strings.TrimRight(name, ">~="), Class: class}
	}
	return all
}

func plain(text string) ui.Cell { return ui.Cell{Text: text} }

func words[T ~string](text *T) ui.Cell { return plain(show.Text(text)) }

func figure[T show.Numeric](value *T, format func(float64) string) ui.Cell {
	return plain(show.Or(value, format))
}

func fact(name string, cell ui.Cell) ui.Fact { return ui.Fact{Name: name, Cell: cell} }

func joined(items []string) ui.Cell { return plain(cmp.Or(strings.Join(items, ", "), show.Dash)) }

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// percentOf is part in percent of whole, if both are known.
func percentOf[T show.Numeric](part, whole *T) *float64 {
	if part == nil || whole == nil || *whole <= 0 {
		return nil
	}
	return new(100 * float64(*part) / float64(*whole))
}

func (v *visit) timeCell(t time.Time) ui.Cell { return plain(v.clock(t)) }

func (v *visit) linkCell(text, path, name, value string) ui.Cell {
	if value == "" {
		return plain(show.Dash)
	}
	return ui.Cell{Text: text, URL: v.link(path, name, value)}
}

func (v *visit) workloadCell(workload string) ui.Cell {
	return v.linkCell(workload, "/workload", "id", workload)
}

func (v *visit) nodeCell(node string) ui.Cell { return v.linkCell(node, "/node", "name", node) }

// idCell links to a grant or a move by the start of its id.
func (v *visit) idCell(path, id string) ui.Cell {
	cell := v.linkCell(live.Clip(id, shortID), path, "id", id)
	cell.Mono = id != ""
	return cell
}

func (v *visit) gpuCell(id string) ui.Cell { return v.linkCell(v.gpuName(id), "/gpu", "id", id) }

// gpusCell links to the first GPU, and counts the others.
func (v *visit) gpusCell(ids []string) ui.Cell {
	if len(ids) < 2 {
		return v.gpuCell(strings.Join(ids, ""))
	}
	cell := v.gpuCell(ids[0])
	cell.Text += " and " + whole(len(ids)-1) + " more"
	return cell
}

// gpuName is a GPU's node and index, which people know it by, or else its id.
func (v *visit) gpuName(id string) string {
	if v.names == nil {
		v.names = v.readNames()
	}
	if g := v.names[id]; g != nil {
		return place(g)
	}
	return id
}

var gpuIDLike = regexp.MustCompile(`(GPU )?[^\s(/]+/[\w:.-]*\w`)

// named puts the names that people know GPUs by in place of their ids.
func (v *visit) named(sentences ...string) []string {
	for i, sentence := range sentences {
		sentences[i] = gpuIDLike.ReplaceAllStringFunc(sentence, func(match string) string {
			if id := strings.TrimPrefix(match, "GPU "); v.gpuName(id) != id {
				return v.gpuName(id)
			}
			return match
		})
	}
	return sentences
}

func place(g *live.GPU) string { return g.Node + " · " + g.Name() }

// usageBar draws what was used over what was allocated, on a scale that ends at most.
func usageBar(colour string, used, allocated *float64, most float64) ui.Cell {
	bar := &ui.Bar{}
	if allocated != nil {
		bar.Segments = append(bar.Segments, ui.Span(colour+" pale", 0, *allocated, most))
	}
	if used != nil {
		bar.Segments = append(bar.Segments, ui.Span(colour, 0, *used, most))
	}
	return ui.Cell{Bar: bar}
}

var usageLegend = []ui.Key{{Name: "Used", Style: "c1"}, {Name: "Allocated", Style: "c1 pale"}}

// tones colours the states of requests, grants and moves. Any other is quiet.
var tones = map[string]ui.Tone{
	"done": ui.Good, "measured": ui.Good, "granted": ui.Good, "adopted": ui.Good, "renewed": ui.Good,
	"queued": ui.Info, "proposed": ui.Info, "started": ui.Info,
	"exceeded": ui.Warn, "lapsed": ui.Warn, "expired": ui.Warn, "refused": ui.Warn, "failed": ui.Bad,
}

func stateCell(state string) ui.Cell {
	return ui.Cell{Text: capital(state), Tone: cmp.Or(tones[state], ui.Quiet)}
}

func stateBadge(state string) ui.Badge {
	return ui.Badge{Text: capital(state), Tone: stateCell(state).Tone}
}

// capital begins one of our own words with a capital letter.
func capital(word string) string {
	first := live.Clip(word, 1)
	return strings.ToUpper(first) + word[len(first):]
}

// toneIf colours a count that is not zero.
func toneIf[T ~int | ~int64](count T, tone ui.Tone) ui.Tone {
	if count == 0 {
		return ""
	}
	return tone
}

// stateTabs filters a list by the parameter state. labels alternate values and texts; the first is the default.
func (v *visit) stateTabs(labels ...string) (state string, tabs []ui.Link, err error) {
	var values []string
	for i := 0; i < len(labels); i += 2 {
		values, tabs = append(values, labels[i]), append(tabs, v.tab("state", v.param("state"), labels[i], labels[i+1]))
	}
	state, err = v.choice("state", values...)
	return state, tabs, err
}

func (v *visit) filters(prompt string, tabs []ui.Link) ui.Filters {
	return ui.Filters{Tabs: tabs, Prompt: prompt, Text: v.text(), Keep: v.keep("q")}
}

func (v *visit) noMatch() ui.Empty {
	return ui.Empty{Title: "Nothing matches", Text: "No row passes these filters.", Link: ui.Link{Text: "Clear the filters", URL: v.with("q", "", "state", "", "model", "")}}
}
