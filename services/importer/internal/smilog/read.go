package smilog

import (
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
	// Interval is the time between ticks, for a log that has no times or is too short to show it.
	Interval time.Duration
	// Start is the time of the first tick of a log with no times, or the first date of one with times of day.
	Start string
}

// Check refuses options with which no log can be read.
func (o Options) Check() error {
	if o.GPUs < 0 || o.GPUs > MaxGPUs {
		return fmt.Errorf("--gpus is 1 to %d", MaxGPUs)
	}
	_, err := newClock(o)
	return err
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
	// GPUs counts the distinct GPUs, without their slices.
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
	if err := options.Check(); err != nil {
		return Summary{}, err
	}

	r := &logReader{lines: sheet.NewLineReader(replayScreen(log)), onRow: onRow, onSkip: onSkip}
	err := r.run(options)

	// A log in which every line is damaged is an error. One whose first row is still being written is not.
	if err == nil && r.Rows == 0 && r.firstSkip != nil && !errors.Is(r.firstSkip, errCutShort) {
		err = fmt.Errorf("no row could be read; %w", r.firstSkip)
		if len(options.Columns) > 0 {
			err = fmt.Errorf("%w; check that --columns is in the log's order", err)
		}
	}
	return r.Summary, err
}

// logReader is one pass over a log. Each line goes through three stages: the form makes entries of lines, the
// numberer gives each a GPU if the log names none, and the cadence gives it an interval.
type logReader struct {
	Summary
	lines    *sheet.LineReader
	form     form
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

	clock, _ := newClock(options) // Check has passed them.
	defer func() { r.UsedZone = clock.UsedZone }()
	r.form, err = openForm(head, options, clock)
	if err != nil {
		return err
	}
	r.Ignored = r.form.ignored()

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
		if err := r.form.read(l, stopIfAmbiguous(appendTo(&parsed))); err != nil {
			return err
		}
	}
	if r.lines.Exhausted {
		if err := r.form.flush(stopIfAmbiguous(appendTo(&parsed))); err != nil {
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
	emit := stopIfAmbiguous(r.numberer.add)
	for {
		l, err := r.lines.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}

		if err := r.form.read(l, emit); err != nil {
			return err
		}
	}

	if err := r.form.flush(emit); err != nil {
		return err
	}
	return r.numberer.flush()
}

// stopIfAmbiguous returns a stage that gives its entries to next, and fails at one that needs the user's word.
func stopIfAmbiguous(next func(entry) error) func(entry) error {
	return func(e entry) error {
		if sheet.IsAmbiguous(e.err) {
			return fmt.Errorf("line %d: %w", e.Line, e.err)
		}
		return next(e)
	}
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

	r.GPUs = len(r.cadence.gpus)
	if e.vacant {
		return nil
	}

	if err := r.onRow(&e.Row); err != nil {
		return err
	}

	r.Rows++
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
