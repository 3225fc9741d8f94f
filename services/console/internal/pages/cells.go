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

const (
	// shortIDLength is how much of a grant's or a move's id is shown.
	shortIDLength = 8
	// shortRequestIDLength is longer, because clients choose those ids.
	shortRequestIDLength = 2 * shortIDLength
)

func textColumn(name string) ui.Column { return ui.Column{Name: name} }

func numberColumn(name string) ui.Column { return ui.Column{Name: name, Class: "number"} }

// proseColumn holds text that may wrap.
func proseColumn(name string) ui.Column { return ui.Column{Name: name, Class: "wrap"} }

func barColumn(name string) ui.Column { return ui.Column{Name: name, Class: "gauge"} }

func textCell(text string) ui.Cell { return ui.Cell{Text: text} }

// optionalCell is a text, or a dash if it is unknown or empty.
func optionalCell[T ~string](text *T) ui.Cell { return textCell(show.Text(text)) }

// numberCell is a formatted number, or a dash if it is unknown.
func numberCell[T show.Numeric](value *T, format func(float64) string) ui.Cell {
	return textCell(show.Or(value, format))
}

func listCell(items []string) ui.Cell { return textCell(cmp.Or(strings.Join(items, ", "), show.Dash)) }

func yesNoCell(yes bool) ui.Cell {
	if yes {
		return textCell("Yes")
	}
	return textCell("No")
}

func fact(name string, cell ui.Cell) ui.Fact { return ui.Fact{Name: name, Cell: cell} }

func (req *pageRequest) timeCell(t time.Time) ui.Cell { return textCell(req.formatTime(t)) }

// linkCell links to the page at path whose parameter has the value. It is a dash if the value is empty.
func (req *pageRequest) linkCell(text, path, param, value string) ui.Cell {
	if value == "" {
		return textCell(show.Dash)
	}
	return ui.Cell{Text: text, URL: req.link(path, param, value)}
}

func (req *pageRequest) workloadCell(workload string) ui.Cell {
	return req.linkCell(workload, "/workload", "id", workload)
}

func (req *pageRequest) nodeCell(node string) ui.Cell {
	return req.linkCell(node, "/node", "name", node)
}

// idCell links to a grant or a move by the start of its id.
func (req *pageRequest) idCell(path, id string) ui.Cell {
	cell := req.linkCell(live.Clip(id, shortIDLength), path, "id", id)
	cell.Mono = id != ""
	return cell
}

func (req *pageRequest) gpuCell(id string) ui.Cell {
	return req.linkCell(req.gpuName(id), "/gpu", "id", id)
}

// gpusCell links to the first GPU, and counts the others.
func (req *pageRequest) gpusCell(ids []string) ui.Cell {
	if len(ids) == 0 {
		return req.gpuCell("")
	}

	cell := req.gpuCell(ids[0])
	if others := len(ids) - 1; others > 0 {
		cell.Text += " and " + formatInt(others) + " more"
	}
	return cell
}

// gpuName is the name that people know a GPU by, or its id if the GPU is unknown.
func (req *pageRequest) gpuName(id string) string {
	if req.gpus == nil {
		req.gpus = req.readGPUs()
	}
	if gpu := req.gpus[id]; gpu != nil {
		return fullName(gpu)
	}
	return id
}

// fullName is a GPU's node and its name within that node.
func fullName(gpu *live.GPU) string { return gpu.Node + " · " + gpu.Name() }

// possibleGPUID matches what has the form node/device, with the word GPU before it if that is there.
var possibleGPUID = regexp.MustCompile(`(GPU )?[^\s(/]+/[\w:.-]*\w`)

// withGPUNames replaces the ids of known GPUs in a text by their names.
func (req *pageRequest) withGPUNames(text string) string {
	return possibleGPUID.ReplaceAllStringFunc(text, func(match string) string {
		id := strings.TrimPrefix(match, "GPU ")
		if name := req.gpuName(id); name != id {
			return name
		}
		return match
	})
}

// prose is a card of paragraphs from package explain, with GPUs by their names.
func (req *pageRequest) prose(title string, paragraphs []string) ui.Prose {
	card := ui.Prose{Title: title}
	for _, paragraph := range paragraphs {
		card.Paragraphs = append(card.Paragraphs, req.withGPUNames(paragraph))
	}
	return card
}

// usageLegend explains a usageBar in the colour c1.
var usageLegend = []ui.Key{
	{Name: "Used", Style: "c1"},
	{Name: "Allocated", Style: "c1 pale"},
}

// usageBar draws what was used over what was allocated, on a bar that ends at scale.
func usageBar(colour string, used, allocated *float64, scale float64) ui.Cell {
	bar := &ui.Bar{}
	if allocated != nil {
		bar.Segments = append(bar.Segments, ui.Span(colour+" pale", 0, *allocated, scale))
	}
	if used != nil {
		bar.Segments = append(bar.Segments, ui.Span(colour, 0, *used, scale))
	}
	return ui.Cell{Bar: bar}
}

// stateTone colours the state of a request, a grant or a move.
func stateTone(state string) ui.Tone {
	switch state {
	case "done", "measured", "granted", "adopted", "renewed":
		return ui.Good
	case "queued", "proposed", "started":
		return ui.Info
	case "exceeded", "lapsed", "expired", "refused":
		return ui.Warn
	case "failed":
		return ui.Bad
	}
	return ui.Quiet
}

func stateCell(state string) ui.Cell { return ui.Cell{Text: capitalize(state), Tone: stateTone(state)} }

func stateBadge(state string) ui.Badge {
	return ui.Badge{Text: capitalize(state), Tone: stateTone(state)}
}

// toneIfAny colours a count unless it is zero.
func toneIfAny[T ~int | ~int64](count T, tone ui.Tone) ui.Tone {
	if count == 0 {
		return ""
	}
	return tone
}

// capitalize begins a text with a capital letter. It is for the console's own words, not for names.
func capitalize(text string) string {
	first := live.Clip(text, 1)
	return strings.ToUpper(first) + text[len(first):]
}

// formatInt writes a whole number with commas between the thousands.
func formatInt[T ~int | ~int64](n T) string { return show.Number(float64(n)) }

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

// formatShare writes part in percent of whole, or a dash unless both are known.
func formatShare[T show.Numeric](part, whole *T) string {
	return show.Or(percentOf(part, whole), show.Percent)
}
