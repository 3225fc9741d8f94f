package traffic

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

const (
	// maxTitleLines is how many lines may come before the header.
	maxTitleLines = 20
	// maxMadeBlocks bounds the ids that are made for a trace that has none.
	maxMadeBlocks = 1 << 26
)

var errNoHeader = errors.New("no header has come yet: " + formatsAdvice)

// csvSource is a publisher of traces in CSV.
type csvSource struct {
	// input and output name the columns of tokens. Both sources have a column named timestamp.
	input  string
	output string
	// listsFailures says that a request with no output has failed.
	listsFailures bool
	// inSeconds says that a timestamp is a number of seconds, and not a date and a time.
	inSeconds bool
}

var csvSources = []csvSource{
	{input: "ContextTokens", output: "GeneratedTokens"},                                        // Azure
	{input: "Request tokens", output: "Response tokens", listsFailures: true, inSeconds: true}, // BurstGPT
}

// csvHeader says where a request's values stand in a row.
type csvHeader struct {
	csvSource
	separator    rune
	width        int
	timeColumn   int
	inputColumn  int
	outputColumn int
}

// csvFormat reads traces that give only times and lengths. They do not show what prompts share, so none shares anything.
type csvFormat struct {
	header *csvHeader
	titles int
	times  sheet.TimeReader
	// first is the first row's time, in a trace stamped with dates.
	first time.Time
	// decimal is the decimal mark, or 0 if nothing has shown it.
	decimal byte
	// blocks counts the ids that have been made.
	blocks uint64
}

// parseCSVHeader returns nil for a line that is no header.
func parseCSVHeader(text string) *csvHeader {
	for _, separator := range sheet.Separators {
		cells := sheet.Split(text, separator)
		column := func(name string) int {
			return slices.IndexFunc(cells, func(cell string) bool { return sheet.ReduceName(cell) == sheet.ReduceName(name) })
		}

		for _, source := range csvSources {
			h := &csvHeader{
				csvSource:    source,
				separator:    separator,
				width:        len(sheet.WithoutEmptyTail(cells)),
				timeColumn:   column("timestamp"),
				inputColumn:  column(source.input),
				outputColumn: column(source.output),
			}
			if min(h.timeColumn, h.inputColumn, h.outputColumn) >= 0 {
				return h
			}
		}
	}
	return nil
}

func (f *csvFormat) add(trace *Trace, line sheet.Line) error {
	err := errNoHeader
	if f.header != nil {
		err = f.addRow(trace, sheet.Split(line.Text, f.header.separator))
	}
	if err == nil {
		return nil
	}

	// Files that were joined repeat the header.
	if header := parseCSVHeader(line.Text); header != nil {
		f.header = header
		f.times.Zone = time.UTC
		if header.separator == ',' {
			f.decimal = '.'
		}
		return nil
	}
	if f.header == nil && f.titles < maxTitleLines {
		f.titles++
		return nil
	}
	return err
}

func (f *csvFormat) addRow(trace *Trace, cells []string) (err error) {
	h := f.header
	if len(cells) <= max(h.timeColumn, h.inputColumn, h.outputColumn) || len(sheet.WithoutEmptyTail(cells)) > h.width {
		return fmt.Errorf("it has %d values, and the header has %d: correct or remove the line", len(cells), h.width)
	}

	var r Request
	r.TimestampMS, err = f.timestampMS(cells[h.timeColumn])
	if err != nil {
		return err
	}
	r.InputTokens, err = f.tokens(cells[h.inputColumn], h.input)
	if err != nil {
		return err
	}
	r.OutputTokens, err = f.tokens(cells[h.outputColumn], h.output)
	if err != nil {
		return err
	}

	if r.InputTokens == 0 || r.OutputTokens == 0 && h.listsFailures {
		trace.Failed++
		return nil
	}
	r.OutputTokens = max(1, r.OutputTokens) // the end of a prefill always yields a token

	r.Blocks = make([]uint64, blocksOf(r.InputTokens, BlockTokens))
	for i := range r.Blocks {
		f.blocks++
		r.Blocks[i] = f.blocks
	}
	if f.blocks > maxMadeBlocks {
		return fmt.Errorf("the prompts so far take over %d blocks: %s", maxMadeBlocks, takeHeadAdvice)
	}

	trace.Requests = append(trace.Requests, r)
	return nil
}

// timestampMS returns a time of which only the difference from another has a meaning.
func (f *csvFormat) timestampMS(cell string) (float64, error) {
	if f.header.inSeconds {
		seconds, err := f.number(cell)
		if err != nil {
			return 0, err
		}
		if math.IsNaN(seconds) || seconds < 0 || seconds*1000 > maxTimestampMS {
			return 0, fmt.Errorf("the timestamp %s is not a number of seconds from 0", sheet.Quote(cell))
		}
		return seconds * 1000, nil
	}

	f.times.Order = cmp.Or(f.times.Order, sheet.OrderShown(cell))
	at, err := f.times.Read(cell)
	if err != nil || f.times.LackedSeconds {
		return 0, fmt.Errorf("%s is not a full timestamp that can be read in only one way: %s",
			sheet.Quote(cell), sheet.TimestampAdvice)
	}
	if f.first.IsZero() {
		f.first = at
	}
	return float64(at.Sub(f.first)) / float64(time.Millisecond), nil
}

func (f *csvFormat) tokens(cell, name string) (int, error) {
	n, err := f.number(cell)
	if err != nil {
		return 0, err
	}
	return tokenCount(n, name, 0)
}

// number returns NaN for a cell that is no number, and fails for one that can be read in two ways.
func (f *csvFormat) number(cell string) (float64, error) {
	digits, rest := sheet.SplitNumber(cell)
	f.decimal = cmp.Or(f.decimal, sheet.DecimalShown(digits))

	value, err := sheet.ParseDecimal(digits, f.decimal)
	switch {
	case sheet.IsAmbiguous(err):
		return 0, fmt.Errorf("%s can be read in two ways: "+
			"save the file with commas between values, and no thousands separator", sheet.Quote(cell))
	case err != nil, rest != "":
		return math.NaN(), nil
	}
	return value, nil
}

func (f *csvFormat) finish(trace *Trace) { startAtZero(trace.Requests) }
