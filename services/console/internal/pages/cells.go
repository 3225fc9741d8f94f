package pages

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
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

// workloadCell leaves this page's range behind, since a job's page fits its own to the job's life.
func (req *pageRequest) workloadCell(workload string) ui.Cell {
	if workload == "" {
		return textCell(show.Dash)
	}
	return ui.Cell{Text: workload, URL: req.link("/workload", "id", workload, "range", "", "from", "", "to", "")}
}

// userCell links to a user's jobs.
func (req *pageRequest) userCell(user *string) ui.Cell {
	return req.linkCell(optional.OrZero(user), "/jobs", "user", optional.OrZero(user))
}

// teamCell links to a team's jobs.
func (req *pageRequest) teamCell(team *string) ui.Cell {
	return req.linkCell(optional.OrZero(team), "/jobs", "team", optional.OrZero(team))
}

// jobCell links to a job by the name that its user gave it, with the workload beside that.
func (req *pageRequest) jobCell(workload string, name *string) ui.Cell {
	cell := req.workloadCell(workload)
	if optional.OrZero(name) != "" && workload != "" {
		cell.Text = *name
		cell.Note = workload
	}
	return cell
}

func (req *pageRequest) optionalTimeCell(t *time.Time) ui.Cell {
	if t == nil {
		return textCell(show.Dash)
	}
	return req.timeCell(*t)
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
	return andOthers(req.gpuCell(ids[0]), len(ids)-1)
}

func andOthers(cell ui.Cell, others int) ui.Cell {
	if others > 0 {
		cell.Text += " and " + formatInt(others) + " more"
	}
	return cell
}

// gpuName is the name that people know a GPU by, or its id if the GPU is unknown.
func (req *pageRequest) gpuName(id string) string {
	if gpu := req.knownGPU(id); gpu != nil {
		return fullName(gpu)
	}
	return id
}

// gpuByID returns a GPU, or for an unknown one what its id tells.
func (req *pageRequest) gpuByID(id string) *live.GPU {
	if gpu := req.knownGPU(id); gpu != nil {
		return gpu
	}
	node, _, _ := strings.Cut(id, "/")
	return &live.GPU{ID: id, Node: node}
}

func (req *pageRequest) knownGPU(id string) *live.GPU {
	if req.gpus == nil {
		req.gpus = req.readGPUs()
	}
	return req.gpus[id]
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

// utilizationCell shows an owner's use of its share.
func utilizationCell(table *ui.Table, percent *float64) ui.Cell {
	cell := numberCell(percent, show.Percent)
	explainOveruse(table, &cell, live.Rank(percent))
	return cell
}

// explainOveruse marks a utilisation that is over 100%, and has its table say why.
func explainOveruse(table *ui.Table, cell *ui.Cell, percent float64) {
	const over = 100.05 // Less is shown as 100%.
	if percent < over {
		return
	}

	cell.Text += "*"
	table.Footnote = "* Owners that share a GPU are each allocated a part of it, by default an even one. " +
		"Over 100%, an owner used more than its part: it took what the others left."
}

// stateTone colours the state of a request, a grant, a move or a job.
func stateTone(state string) ui.Tone {
	switch state {
	case "done", "measured", "granted", "adopted", "renewed", "completed":
		return ui.Good
	case "queued", "proposed", "started", "running":
		return ui.Info
	case "exceeded", "lapsed", "expired", "refused", "timed_out", "preempted":
		return ui.Warn
	case "failed", "out_of_memory":
		return ui.Bad
	}
	return ui.Quiet
}

func stateName(state string) string { return capitalize(strings.ReplaceAll(state, "_", " ")) }

func stateCell(state string) ui.Cell { return ui.Cell{Text: stateName(state), Tone: stateTone(state)} }

func stateBadge(state string) ui.Badge {
	return ui.Badge{Text: stateName(state), Tone: stateTone(state)}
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
