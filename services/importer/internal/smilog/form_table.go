package smilog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// maxProcessesInRow bounds the processes of one GPU in one table, so that its event fits a message.
const maxProcessesInRow = 1024

var (
	errTableCutShort = fmt.Errorf("the last table has no end and %w", errCutShort)
	errNoReadings    = errors.New("the GPU's line of readings is missing or damaged")

	tableTitle = regexp.MustCompile(`\| *NVIDIA-SMI +\d`)
	// otherTitle matches the titles of other programs, some of which copy the table's layout.
	otherTitle = regexp.MustCompile(`(?i)-SMI\b|Driver Version|NVITOP`)
	border     = regexp.MustCompile(`\+-{3,}`)
)

// table is the form of what plain nvidia-smi prints, again and again. It holds one table until that ends, since a
// GPU's processes come after all the GPUs. Any other text may stand between two tables, or in front of their lines.
type table struct {
	clock *clock
	// fragments is set for a log of only the lines with readings, as grep leaves it. Those name no GPU.
	fragments bool
	// nextDate is the latest date line that no table has taken, and date is the current table's.
	nextDate sheet.Line
	date     sheet.Line

	// entries holds the current table's GPUs and slices.
	entries []entry
	// named is a GPU's first line, until its readings follow.
	named *gpuLine
	// inProcesses is set from the heading of the processes on, and listsProcesses from the rule below it.
	inProcesses    bool
	listsProcesses bool
	// previousEnded says that the table before this one was there to its last border.
	previousEnded bool
}

func openTable(head []sheet.Line, options Options, c *clock) (form, error) {
	var boxed, titles, otherTitles, names, readings int
	for _, l := range head {
		cells, _ := splitBox(l.Text)
		switch {
		case tableTitle.MatchString(l.Text):
			titles++
		case len(cells) > 0 && otherTitle.MatchString(l.Text):
			otherTitles++
		case isReadings(cells):
			readings++
		case parseGPULine(cells, l.Number) != nil:
			names++
		}
		if len(cells) > 0 || border.MatchString(l.Text) {
			boxed++
		}
	}
	if readings == 0 || titles == 0 && otherTitles > 0 {
		return nil, errOtherForm
	}

	// A job often prints one table before it begins to log rows.
	rows := merit(findHeader(head, queryTool).layout)
	hasRows := rows == readingsAlone || len(options.Columns) > 0
	if rows == readingsAndTimes || hasRows && boxed*2 < len(head) {
		return nil, errOtherForm
	}

	c.survey(head)
	return &table{clock: c, fragments: names == 0}, nil
}

// splitBox returns the cells between a line's bars, and the text after them. A line with no bars is all text.
func splitBox(text string) (cells []string, rest string) {
	parts := strings.Split(text, "|")
	last := len(parts) - 1
	for i := 1; i < last; i++ {
		cells = append(cells, strings.TrimSpace(parts[i]))
	}
	return cells, parts[last]
}

func (t *table) ignored() []string { return nil }

func (t *table) read(l sheet.Line, emit func(entry) error) error {
	cells, rest := splitBox(l.Text)
	if err := t.readBox(cells, l, emit); err != nil {
		return err
	}

	if border.MatchString(l.Text) && t.listsProcesses {
		t.previousEnded = true
		return t.end(emit)
	}

	// After a crash, the next date continues the line that was cut.
	l.Text = rest
	if findDate(l) != "" {
		t.nextDate = l
	}
	return nil
}

func (t *table) readBox(cells []string, l sheet.Line, emit func(entry) error) error {
	named := parseGPULine(cells, l.Number)
	switch {
	case len(cells) == 0:
		return nil
	case tableTitle.MatchString(l.Text):
		return t.begin(emit)
	case named != nil:
		return t.addName(named, emit)
	case isReadings(cells):
		return t.addReadings(cells, l.Number, emit)
	case processesHeading.MatchString(cells[0]):
		t.inProcesses = true
	case t.inProcesses && strings.HasPrefix(cells[0], "==="):
		t.listsProcesses = true
	case !startsWithDigit(cells[0]), t.fragments:
		// This is a heading, or the further line of a GPU or a slice.
	case sliceIDs.MatchString(cells[0]) && len(cells) > 1:
		return t.skipIf(t.addSlice(cells, l.Number), l, emit)
	case t.inProcesses || len(cells) == 1:
		return t.skipIf(t.addProcess(strings.Join(cells, "|"), l.Number), l, emit)
	}
	return nil
}

func (t *table) skipIf(err error, l sheet.Line, emit func(entry) error) error {
	if err == nil {
		return nil
	}
	return emit(entry{Row: Row{Line: l.Number}, err: err})
}

// begin ends the current table, if there is one, and gives the next its date.
func (t *table) begin(emit func(entry) error) error {
	if len(t.entries) > 0 {
		t.previousEnded = false
	}
	if err := t.end(emit); err != nil {
		return err
	}

	if t.nextDate.Number > 0 {
		t.date = t.nextDate
		t.nextDate = sheet.Line{}
	}
	return nil
}

// addName takes a GPU's first line. Where the titles were left out, a GPU that comes again begins the next table.
func (t *table) addName(named *gpuLine, emit func(entry) error) error {
	t.dropName()
	isFirst := len(t.entries) == 0 && t.date.Number == 0
	if isFirst || t.inProcesses || t.find(named.index, nil) != nil || len(t.entries) > maxRowsHeld {
		if err := t.begin(emit); err != nil {
			return err
		}
	}

	t.named = named
	return nil
}

// dropName gives up on a GPU whose readings have not followed its name.
func (t *table) dropName() {
	if t.named != nil {
		t.entries = append(t.entries, entry{Row: Row{Line: t.named.line}, err: errNoReadings})
		t.named = nil
	}
}

func (t *table) addReadings(cells []string, line int, emit func(entry) error) error {
	if t.named == nil && !t.fragments {
		return emit(entry{Row: Row{Line: line}, err: errors.New("the line that names this GPU is missing or damaged")})
	}

	row, err := parseReadings(t.named, cells)
	row.Line = line
	t.named = nil
	if !t.fragments {
		t.entries = append(t.entries, entry{Row: row, err: err})
		return nil
	}

	if err := t.begin(emit); err != nil {
		return err
	}
	t.entries = append(t.entries, entry{Row: row, err: err})
	return t.end(emit)
}

// addSlice adds a GPU instance. Its compute instances each have a line, and only the first shows its memory.
func (t *table) addSlice(cells []string, line int) error {
	slice, err := parseSlice(cells)
	if t.find(*slice.Index, slice.Instance) != nil {
		return nil
	}
	if err != nil {
		return err
	}
	gpu := t.find(*slice.Index, nil)
	if gpu == nil {
		return fmt.Errorf("the slice's table lacks its GPU, %d", *slice.Index)
	}
	if len(t.entries) > maxRowsHeld {
		return fmt.Errorf("the table has over %d GPUs and slices", maxRowsHeld)
	}

	slice.Line = line
	slice.BusID = gpu.BusID
	t.entries = append(t.entries, entry{Row: slice})
	return nil
}

// addProcess lists a process on its slice, or else on its GPU.
func (t *table) addProcess(text string, line int) error {
	process, err := parseProcess(text)
	if err != nil || process.ProcessID == nil {
		return err
	}
	device := t.find(*process.Index, process.Instance)
	if device == nil {
		device = t.find(*process.Index, nil)
	}

	switch {
	case device == nil:
		return fmt.Errorf("the process's table lacks its GPU, %d", *process.Index)
	case len(device.Processes) == maxProcessesInRow:
		return fmt.Errorf("the GPU has over %d processes", maxProcessesInRow)
	case slices.ContainsFunc(device.Processes, func(p Row) bool { return *p.ProcessID == *process.ProcessID }):
		return nil // Some drivers list a process once for compute and once for graphics.
	}

	process.Line = line
	process.BusID = device.BusID
	process.Instance = device.Instance
	device.Processes = append(device.Processes, process)
	return nil
}

// find returns the current table's GPU of that index or, given a GPU instance, its slice.
func (t *table) find(index int64, instance *int64) *Row {
	for i := range t.entries {
		row := &t.entries[i].Row
		sameInstance := row.Instance == instance || row.Instance != nil && instance != nil && *row.Instance == *instance
		if row.Index != nil && *row.Index == index && sameInstance {
			return row
		}
	}
	return nil
}

// end emits the current table's entries.
func (t *table) end(emit func(entry) error) error {
	t.dropName()
	entries := t.entries
	t.entries = nil
	t.inProcesses = false
	t.listsProcesses = false

	if t.date.Number > 0 && len(entries) > 0 {
		date := t.date
		t.date = sheet.Line{}
		if err := t.skipIf(t.clock.noteDate(date), date, emit); err != nil {
			return err
		}
	}
	for _, e := range entries {
		e.err = t.clock.stamp(&e.Row, e.err)
		if err := emit(e); err != nil {
			return err
		}
	}
	return nil
}

// flush skips a last table that lacks the end that its log's tables have. A row is stored once, so one stored now
// would never get its processes.
func (t *table) flush(emit func(entry) error) error {
	t.dropName()
	if t.previousEnded || t.inProcesses {
		for i := range t.entries {
			t.entries[i].err = errTableCutShort
		}
	}
	return t.end(emit)
}
