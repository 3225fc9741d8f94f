package smilog

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// midnight makes a timestamp of a date.
const midnight = " 00:00:00"

var errNoTimes = sheet.Ambiguous("the log has no timestamps: give the time of its first row and the time between ticks, " +
	"as in --start '2025-03-04 10:00:00' --cadence 1s; or, if a column holds the time, name it timestamp with --columns")

// numericCell matches a separator beside a number.
var numericCell = regexp.MustCompile(`[,;\t|] *\d|^\d+ *[,;\t|]`)

// clock gives times to rows that have none. They count from the latest date line, which is a line that holds a date
// and no row, or from Options.Start. Each further tick lies one cadence later.
type clock struct {
	sheet.TimeReader
	options Options
	// dateLines counts those in the head of the log.
	dateLines int

	// now is the time of the current tick, and err is why that is unknown.
	now time.Time
	err error
	// dateLine is the number of the line that the ticks count from, or 0 for Options.Start.
	dateLine int

	// unnamedRows counts the rows since then that name no GPU.
	unnamedRows int
	// damagedLine is the number of a line among those that may have been a row, or 0.
	damagedLine int
	// seen holds the rows of the current tick that do name their GPU, of which latest is the last.
	seen   map[sighting]bool
	latest sighting
}

// sighting is a row's place in a tick. With no PID it stands for all the rows of its series.
type sighting struct {
	seriesKey
	pid int64
}

func newClock(options Options) (*clock, error) {
	c := &clock{
		TimeReader: sheet.TimeReader{Zone: cmp.Or(options.Zone, time.Local), Order: options.DateOrder},
		options:    options,
		err:        errNoTimes,
		seen:       map[sighting]bool{},
	}
	if options.Start == "" {
		return c, nil
	}

	c.set(options.Start, 0)
	switch {
	case sheet.IsAmbiguous(c.err):
		return nil, fmt.Errorf("--start: %w", c.err)
	case c.err != nil:
		return nil, fmt.Errorf("--start is %s: give a time such as '2025-03-04 10:00:00'", sheet.Quote(options.Start))
	}
	return c, nil
}

// findDate returns the date, the time of day or the timestamp of a date line, or "" for any other line.
func findDate(l sheet.Line) string {
	text := strings.Trim(l.Text, sheet.Separators+` "#=-*[]`)
	switch {
	case l.Unended:
		return ""
	case sheet.IsClock(text), sheet.IsDate(text):
		return text
	}

	// A line with numbers in further cells is a row, whose column of times has a name that is not known.
	date := sheet.FindTimestamp(text)
	if date != "" && numericCell.MatchString(strings.Replace(text, date, "", 1)) {
		return ""
	}
	return date
}

// survey counts the date lines in the head of a log, and learns the order of dates from them.
func (c *clock) survey(head []sheet.Line) {
	for _, l := range head {
		date := findDate(l)
		if date != "" && !c.overrules(date) {
			c.dateLines++
			c.Order = cmp.Or(c.Order, sheet.OrderShown(date))
		}
	}

	if c.dateLines > 0 && c.options.Start == "" {
		c.err = errors.New("no date comes before the row")
	}
}

// overrules reports whether Options.Start takes the place of a date line. It gives a time of day only its date.
func (c *clock) overrules(date string) bool { return c.options.Start != "" && !sheet.IsClock(date) }

// noteDate makes the rows that follow count from a date line. It fails only if the date can be read in two ways.
func (c *clock) noteDate(l sheet.Line) error {
	date := findDate(l)
	if c.overrules(date) {
		return nil
	}

	c.set(date, l.Number)
	if sheet.IsAmbiguous(c.err) {
		return c.err
	}
	if c.err == nil && sheet.IsDate(date) {
		c.err = fmt.Errorf("the date on line %d has no time of day: give --start and --cadence", l.Number)
	}
	return nil
}

// set begins to count ticks from a date, a time of day or a timestamp.
func (c *clock) set(date string, line int) {
	if sheet.IsDate(date) {
		date += midnight
	}
	c.now, c.err = c.Read(date)
	if c.err == nil {
		c.ContinueFrom(c.now)
	}

	c.dateLine = line
	c.unnamedRows = 0
	c.damagedLine = 0
	c.latest = sighting{}
	clear(c.seen)
}

// stamp sets the time of the next row. It takes the row's own error, since a damaged row still has its place in a
// tick, and returns the error to report.
func (c *clock) stamp(row *Row, rowErr error) error {
	var err error
	switch {
	case !row.unnamed && row.Identifier() == "":
		if c.unnamedRows > 0 {
			c.damagedLine = row.Line
		}
		return rowErr
	case c.err != nil:
		err = c.err
	case row.unnamed && row.ProcessID == nil:
		err = c.count(row)
	case c.repeats(row):
		err = c.advance()
	}

	if err == nil {
		row.Time = c.now
		row.lacksSeconds = c.LackedSeconds && c.dateLine > 0
	}
	if sheet.IsAmbiguous(err) && !errors.Is(rowErr, errCutShort) {
		return err
	}
	return cmp.Or(rowErr, err)
}

// count finds the tick of a row that names no GPU, from the number of GPUs. Where each tick has a date line, it leaves
// the GPUs to the numberer.
func (c *clock) count(row *Row) error {
	gpus := c.options.GPUs
	place := c.unnamedRows
	c.unnamedRows++

	switch {
	case c.dateLines > 1 && (gpus == 0 || c.options.Interval == 0), gpus == 0 && place == 0:
		return nil
	case gpus == 0:
		return sheet.Ambiguous("the log names no GPU, and has no times that show its ticks: " +
			"say how many GPUs it covers, as in --gpus 1")
	case c.dateLines <= 1 && gpus > 1 && c.damagedLine > 0:
		return sheet.Ambiguous("line %d is damaged, so nothing shows which GPU this row belongs to: "+
			"remove that line, and the rest of its tick if it was a row", c.damagedLine)
	case c.dateLines <= 1:
		row.Index = new(int64(place % gpus))
		row.unnamed = false
	}

	if place > 0 && place%gpus == 0 {
		return c.advance()
	}
	return nil
}

// repeats reports whether a row cannot belong to the current tick, and so begins the next. A tick has one row for each
// GPU, or else lists one GPU's processes after another's.
func (c *clock) repeats(row *Row) bool {
	whole := sighting{seriesKey: seriesOf(row)}
	this := whole
	if row.ProcessID != nil {
		this.pid = *row.ProcessID
	}

	sameSeries := len(c.seen) > 0 && c.latest.seriesKey == this.seriesKey
	if !sameSeries && len(c.seen) > 0 {
		c.seen[sighting{seriesKey: c.latest.seriesKey}] = true
	}
	repeated := c.seen[this] || c.seen[whole] || this == whole && sameSeries || len(c.seen) > maxRowsHeld
	if repeated {
		clear(c.seen)
	}

	c.seen[this] = true
	c.latest = this
	return repeated
}

// advance begins the next tick. With no cadence its rows have no time, until the next date line.
func (c *clock) advance() error {
	const advice = "give the time between ticks, as in --cadence 1s"

	switch {
	case c.options.Interval > 0:
		c.now = c.now.Add(c.options.Interval)
		c.err = sheet.CheckYear(c.now)
	case c.dateLine == 0:
		c.err = sheet.Ambiguous("the log has several ticks, and no times: " + advice)
	case c.dateLines > 1:
		c.err = fmt.Errorf("its tick has no date of its own after line %d: "+advice, c.dateLine)
	default:
		c.err = sheet.Ambiguous("several ticks follow the one date, on line %d: "+advice+
			", and --start if the log did not begin then", c.dateLine)
	}
	return c.err
}
