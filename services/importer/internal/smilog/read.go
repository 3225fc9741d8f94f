package smilog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"
)

// The head of a log, which is held while its dialect and cadence are learnt.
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
	// Zone is that of timestamps that carry none.
	Zone *time.Location
	// DateOrder settles dates such as 01/02/2025.
	DateOrder DateOrder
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
	Rows, Skipped int
	// GPUs counts the distinct GPUs.
	GPUs int
	// First and Last are the earliest and the latest row's times.
	First, Last time.Time
	// Cadence is the usual time between ticks, and 0 if the log shows none.
	Cadence time.Duration
	// UsedZone says that timestamps had no zone of their own, and were read in Options.Zone.
	UsedZone bool
	// Ignored lists the columns that have no place in a sample.
	Ignored []string
}

// Read calls onRow for each row of a UTF-8 log, and onSkip for each line that it leaves out.
// It stops at the first error of onRow. The summary holds even with an error.
func Read(r io.Reader, o Options, onRow func(*Row) error, onSkip func(Skip)) (Summary, error) {
	if o.GPUs < 0 || o.GPUs > MaxGPUs {
		return Summary{}, fmt.Errorf("--gpus is %d: give 1 to %d", o.GPUs, MaxGPUs)
	}
	log := &reading{lines: newLineReader(r), onRow: onRow, onSkip: onSkip}
	err := log.run(o)
	log.UsedZone = log.parser.times.local
	if err == nil && log.Rows == 0 && log.firstSkip != nil && !errors.Is(log.firstSkip, errCutShort) {
		err = fmt.Errorf("no row could be read; %w", log.firstSkip)
		if len(o.Columns) > 0 {
			err = fmt.Errorf("%w; check that --columns is in the log's order", err)
		}
	}
	return log.Summary, err
}

// reading is one pass over a log: lines, then entries, then numbered entries, then rows.
type reading struct {
	Summary
	lines     *lineReader
	parser    parser
	numberer  *numberer
	cadence   *cadence
	firstSkip error
	onRow     func(*Row) error
	onSkip    func(Skip)
}

func (r *reading) run(o Options) error {
	head, err := r.readHead()
	if err != nil || len(head) == 0 {
		return err
	}
	d, err := learnDialect(head, o)
	if err != nil {
		return err
	}
	r.parser = parser{dialect: d, fixed: len(o.Columns) > 0, times: timeReader{zone: cmp.Or(o.Zone, time.Local), order: d.order}}
	r.Ignored = d.layout.unknown
	if err := r.startWith(head, o); err != nil {
		return err
	}
	for {
		l, err := r.lines.next()
		if errors.Is(err, io.EOF) {
			return r.numberer.flush()
		}
		if err == nil {
			err = r.parse(l, r.numberer.add)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reading) readHead() ([]line, error) {
	var head []line
	for size := 0; len(head) < headLines && size < headBytes; {
		l, err := r.lines.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		head, size = append(head, l), size+len(l.text)
	}
	return head, nil
}

// startWith takes the head through each stage in turn, since each learns from the one before.
func (r *reading) startWith(head []line, o Options) (err error) {
	var parsed, numbered []entry
	for _, l := range head {
		if err := r.parse(l, collect(&parsed)); err != nil {
			return err
		}
	}
	if r.numberer, err = newNumberer(parsed, o.GPUs, collect(&numbered)); err != nil {
		return err
	}
	if err := each(parsed, r.numberer.add); err != nil {
		return err
	}
	if r.lines.ended {
		if err := r.numberer.flush(); err != nil {
			return err
		}
	}
	r.cadence, r.numberer.emit = newCadence(numbered, o.Interval), r.deliver
	r.Cadence = r.cadence.usual
	return each(numbered, r.deliver)
}

func (r *reading) parse(l line, next func(entry) error) error {
	row, err := r.parser.parse(l)
	switch {
	case errors.Is(err, errNoRow):
		return nil
	case isAmbiguous(err):
		return fmt.Errorf("line %d: %w", l.number, err)
	}
	return next(entry{Row: row, err: err})
}

func (r *reading) deliver(e entry) error {
	if e.err == nil {
		e.err = r.cadence.assign(&e.Row)
	}
	if isAmbiguous(e.err) {
		return fmt.Errorf("line %d: %w", e.Line, e.err)
	}
	if e.err != nil {
		r.skip(e)
		return nil
	}
	if err := r.onRow(&e.Row); err != nil {
		return err
	}
	r.Rows, r.GPUs = r.Rows+1, len(r.cadence.gpus)
	if r.First.IsZero() || e.Time.Before(r.First) {
		r.First = e.Time
	}
	if e.Time.After(r.Last) {
		r.Last = e.Time
	}
	return nil
}

func (r *reading) skip(e entry) {
	if r.Skipped++; r.firstSkip == nil {
		r.firstSkip = fmt.Errorf("line %d: %w", e.Line, e.err)
	}
	r.onSkip(Skip{Line: e.Line, Reason: e.err.Error()})
}

func collect(into *[]entry) func(entry) error {
	return func(e entry) error {
		*into = append(*into, e)
		return nil
	}
}

func each(entries []entry, do func(entry) error) error {
	for _, e := range entries {
		if err := do(e); err != nil {
			return err
		}
	}
	return nil
}
