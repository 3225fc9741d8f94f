package smilog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// These bound the head of a log: the first lines, which are held while the dialect and the cadence are learnt.
const (
	headLines = 4096
	headBytes = 8 << 20
)

// Options settle what a log does not say. The zero value reads a log with a header, in local time.
type Options struct {
	// Columns names the columns of a log with no header, as --query-gpu does.
	Columns []string
	// GPUs is the number of rows in each tick of a log that has no index, UUID or PCI address.
	GPUs int
	// Zone is the time zone of timestamps that carry none.
	Zone *time.Location
	// DateOrder settles dates such as 01/02/2025.
	DateOrder sheet.DateOrder
	// Decimal is '.' or ',', and settles numbers such as 1.234.
	Decimal byte
	// Interval is the time between ticks, for a log too short to show it.
	Interval time.Duration
}

// Skip is a line that holds no usable row.
type Skip struct {
	Line   int
	Reason string
}

// Summary describes what Read has read.
type Summary struct {
	// Rows counts the rows that were passed on.
	Rows int
	// Skipped counts the lines that were left out.
	Skipped int
	// GPUs counts the distinct GPUs.
	GPUs int
	// First and Last are the earliest and the latest row's times.
	First time.Time
	Last  time.Time
	// Cadence is the usual time between ticks, and 0 if the log shows none.
	Cadence time.Duration
	// UsedZone says that timestamps had no zone of their own, and were read in Options.Zone.
	UsedZone bool
	// Ignored lists the columns that have no place in a sample.
	Ignored []string
}

// Read calls onRow for each row of a UTF-8 log, and onSkip for each line that it leaves out.
// It stops at the first error of onRow. The summary is valid even with an error.
func Read(log io.Reader, options Options, onRow func(*Row) error, onSkip func(Skip)) (Summary, error) {
	if options.GPUs < 0 || options.GPUs > MaxGPUs {
		return Summary{}, fmt.Errorf("--gpus is %d: give 1 to %d", options.GPUs, MaxGPUs)
	}

	r := &logReader{lines: sheet.NewLineReader(log), onRow: onRow, onSkip: onSkip}
	err := r.run(options)
	r.UsedZone = r.parser.times.UsedZone

	// A log in which every line is damaged is an error. One whose first row is still being written is not.
	if err == nil && r.Rows == 0 && r.firstSkip != nil && !errors.Is(r.firstSkip, errCutShort) {
		err = fmt.Errorf("no row could be read; %w", r.firstSkip)
		if len(options.Columns) > 0 {
			err = fmt.Errorf("%w; check that --columns is in the log's order", err)
		}
	}
	return r.Summary, err
}

// logReader is one pass over a log. Each line goes through three stages: the parser makes an entry of it, the
// numberer gives it a GPU if the log names none, and the cadence gives it an interval.
type logReader struct {
	Summary
	lines    *sheet.LineReader
	parser   parser
	numberer *numberer
	cadence  *cadence

	onRow  func(*Row) error
	onSkip func(Skip)
	// firstSkip is the cause to report if no row can be read.
	firstSkip error
}

func (r *logReader) run(options Options) error {
	head, err := r.readHead()
	if err != nil || len(head) == 0 {
		return err
	}
	dialect, err := learnDialect(head, options)
	if err != nil {
		return err
	}

	r.parser = parser{
		dialect:     dialect,
		fixedLayout: len(options.Columns) > 0,
		times:       sheet.TimeReader{Zone: cmp.Or(options.Zone, time.Local), Order: dialect.order},
	}
	r.Ignored = dialect.layout.ignoredNames()

	if err := r.processHead(head, options); err != nil {
		return err
	}
	return r.processRest()
}

func (r *logReader) readHead() ([]sheet.Line, error) {
	var head []sheet.Line
	size := 0

	for len(head) < headLines && size < headBytes {
		l, err := r.lines.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}

		head = append(head, l)
		size += len(l.Text)
	}
	return head, nil
}

// processHead takes the whole head through one stage at a time, since each stage is set up from the results of the
// one before.
func (r *logReader) processHead(head []sheet.Line, options Options) (err error) {
	var parsed []entry
	for _, l := range head {
		if err := r.parse(l, appendTo(&parsed)); err != nil {
			return err
		}
	}

	var numbered []entry
	r.numberer, err = newNumberer(parsed, options.GPUs, appendTo(&numbered))
	if err != nil {
		return err
	}
	if err := forEach(parsed, r.numberer.add); err != nil {
		return err
	}
	if r.lines.Exhausted {
		if err := r.numberer.flush(); err != nil {
			return err
		}
	}

	r.cadence = newCadence(numbered, options.Interval)
	r.Cadence = r.cadence.usual
	r.numberer.emit = r.deliver
	return forEach(numbered, r.deliver)
}

// processRest takes each line after the head through all the stages.
func (r *logReader) processRest() error {
	for {
		l, err := r.lines.Next()
		if errors.Is(err, io.EOF) {
			return r.numberer.flush()
		}
		if err != nil {
			return err
		}

		if err := r.parse(l, r.numberer.add); err != nil {
			return err
		}
	}
}

// parse gives a line's entry to next. A header or a title has none.
func (r *logReader) parse(l sheet.Line, next func(entry) error) error {
	row, err := r.parser.parse(l)
	switch {
	case errors.Is(err, errNoRow):
		return nil
	case sheet.IsAmbiguous(err):
		return fmt.Errorf("line %d: %w", l.Number, err)
	}
	return next(entry{Row: row, err: err})
}

// deliver is the last stage. It hands an entry to the caller, as a row or as a skipped line.
func (r *logReader) deliver(e entry) error {
	if e.err == nil {
		e.err = r.cadence.assign(&e.Row)
	}
	if sheet.IsAmbiguous(e.err) {
		return fmt.Errorf("line %d: %w", e.Line, e.err)
	}
	if e.err != nil {
		r.skip(e)
		return nil
	}

	if err := r.onRow(&e.Row); err != nil {
		return err
	}

	r.Rows++
	r.GPUs = len(r.cadence.series)
	if r.First.IsZero() || e.Time.Before(r.First) {
		r.First = e.Time
	}
	if e.Time.After(r.Last) {
		r.Last = e.Time
	}
	return nil
}

func (r *logReader) skip(e entry) {
	r.Skipped++
	if r.firstSkip == nil {
		r.firstSkip = fmt.Errorf("line %d: %w", e.Line, e.err)
	}
	r.onSkip(Skip{Line: e.Line, Reason: e.err.Error()})
}

// appendTo returns a stage that only collects its entries.
func appendTo(entries *[]entry) func(entry) error {
	return func(e entry) error {
		*entries = append(*entries, e)
		return nil
	}
}

// forEach gives entries to a stage, and stops at its first error.
func forEach(entries []entry, stage func(entry) error) error {
	for _, e := range entries {
		if err := stage(e); err != nil {
			return err
		}
	}
	return nil
}
