package smilog

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Row is one line of a log: a GPU's readings, or one process on a GPU. Nil and "" are unknown.
type Row struct {
	Line int
	Time time.Time
	// Interval is the span that the row stands for, ending at Time. It is 0 where the log shows no cadence.
	Interval time.Duration

	Index       *int64
	UUID, BusID string
	Model       string

	UtilizationPercent, MemoryCopyPercent *float64
	MemoryUsedBytes, MemoryTotalBytes     *int64
	PowerWatts, TemperatureCelsius        *float64
	SMClockMHz, MemoryClockMHz            *int64
	// ClockReasons holds NVML's bits for why clocks are held down.
	ClockReasons *int64

	// ProcessID is set in a log of processes, where MemoryUsedBytes is the process's.
	ProcessID *int64
	// Program is the executable's name, without path or arguments.
	Program string

	// wholeMinute marks a timestamp written without seconds, and unnamed a row whose log has no GPU column.
	wholeMinute, unnamed bool
}

// Identifier names the row's GPU on its node: the UUID, else the PCI address, else index-N.
func (r *Row) Identifier() string {
	switch {
	case r.UUID != "":
		return r.UUID
	case r.BusID != "":
		return r.BusID
	case r.Index != nil:
		return "index-" + strconv.FormatInt(*r.Index, 10)
	}
	return ""
}

var (
	uuidPattern  = regexp.MustCompile(`^(?i:(GPU|MIG)-)([0-9A-Za-z/-]{1,80})$`)
	busIDPattern = regexp.MustCompile(`^(?:[0-9A-Fa-f]{4})?([0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])$`)
	reasonBits   = []struct {
		field
		bit int64
	}{
		{reasonIdle, 0x1}, {reasonPowerCap, 0x4}, {reasonSlowdown, 0x8},
		{reasonSoftThermal, 0x20}, {reasonHardThermal, 0x40}, {reasonPowerBrake, 0x80},
	}
)

// cellReader reads the cells of one line, and keeps the first error.
type cellReader struct {
	*layout
	cells   []string
	decimal byte
	err     error
}

// row reads everything but the time.
func (c *cellReader) row() (Row, error) {
	r := Row{Index: c.integer(index), UUID: c.uuid(), BusID: c.busID(), Model: shorten(c.text(model)), unnamed: !c.namesGPU()}
	if c.has(processID) {
		c.readProcess(&r)
	} else {
		c.readDevice(&r)
	}
	if !r.unnamed && r.Identifier() == "" {
		// A masked UUID names no GPU, so the row is placed like one with no such column.
		if r.unnamed = c.text(uuid) != ""; !r.unnamed && c.err == nil {
			c.err = errors.New("the row names no GPU")
		}
	}
	return r, c.err
}

func (c *cellReader) readProcess(r *Row) {
	r.ProcessID, r.MemoryUsedBytes, r.Program = c.integer(processID), c.integer(processMemory), programName(c.text(processName))
	if r.ProcessID == nil && c.err == nil {
		c.err = errors.New("the row has no pid")
	}
}

func (c *cellReader) readDevice(r *Row) {
	r.UtilizationPercent, r.MemoryCopyPercent = c.number(utilization), c.number(copyUtilization)
	r.PowerWatts, r.TemperatureCelsius = c.number(power, powerAverage, powerInstant), c.number(temperature)
	r.SMClockMHz, r.MemoryClockMHz, r.ClockReasons = c.integer(smClock), c.integer(memoryClock), c.reasons()
	r.MemoryUsedBytes, r.MemoryTotalBytes = c.integer(memoryUsed), c.integer(memoryTotal)
	// Free memory gives the rest only beside the driver's reserve, which used memory leaves out.
	free, reserved := c.integer(memoryFree), c.integer(memoryReserved)
	if !c.has(memoryUsed) && r.MemoryTotalBytes != nil && free != nil && reserved != nil {
		r.MemoryUsedBytes = new(max(0, *r.MemoryTotalBytes-*free-*reserved))
	}
}

func (c *cellReader) text(f field) string {
	if !c.has(f) || isNull(c.cells[c.columns[f].position]) {
		return ""
	}
	return c.cells[c.columns[f].position]
}

func (c *cellReader) fail(f field, err error) {
	if c.err == nil {
		c.err = fmt.Errorf("%s: %w", c.columns[f].name, err)
	}
}

// number reads the first of the fields that has a value.
func (c *cellReader) number(fields ...field) *float64 {
	for _, f := range fields {
		if cell := c.text(f); cell != "" {
			value, err := quantities[f].parse(cell, c.columns[f].unit, c.decimal)
			if err != nil {
				c.fail(f, err)
			}
			return &value
		}
	}
	return nil
}

func (c *cellReader) integer(f field) *int64 {
	value := c.number(f)
	if value == nil {
		return nil
	}
	if (f == index || f == processID) && *value != math.Trunc(*value) {
		c.fail(f, fmt.Errorf("%s is not a whole number", quote(c.text(f))))
	}
	return new(int64(math.Round(*value)))
}

// uuid returns "" for one that is masked, and so the same on every machine.
func (c *cellReader) uuid() string {
	cell := c.text(uuid)
	m := uuidPattern.FindStringSubmatch(cell)
	if m == nil {
		if cell != "" && !strings.ContainsAny(cell, "*<") {
			c.fail(uuid, fmt.Errorf("%s is not a GPU's UUID", quote(cell)))
		}
		return ""
	}
	if strings.Trim(m[2], "0xX-") == "" {
		return ""
	}
	return strings.ToUpper(m[1]) + "-" + strings.ToLower(m[2])
}

// busID returns the address as sysfs spells it: 0000:0c:00.0.
func (c *cellReader) busID() string {
	cell := c.text(busID)
	m := busIDPattern.FindStringSubmatch(cell)
	if m == nil {
		if cell != "" {
			c.fail(busID, fmt.Errorf("%s is not a PCI address", quote(cell)))
		}
		return ""
	}
	return strings.ToLower(m[1])
}

// reasons reads the mask of clock reasons, or builds it from their single columns.
func (c *cellReader) reasons() *int64 {
	if cell := c.text(reasons); cell != "" {
		mask, err := strconv.ParseInt(cell, 0, 64)
		if err != nil || mask < 0 {
			c.fail(reasons, fmt.Errorf("%s is not a mask of bits", quote(cell)))
		}
		return &mask
	}
	var mask *int64
	for _, reason := range reasonBits {
		state := strings.ToLower(c.text(reason.field))
		if state == "" {
			continue
		}
		if !slices.Contains([]string{"active", "not active"}, state) {
			c.fail(reason.field, fmt.Errorf("%s is neither Active nor Not Active", quote(state)))
		}
		if mask == nil {
			mask = new(int64)
		}
		if state == "active" {
			*mask |= reason.bit
		}
	}
	return mask
}

// programName drops the folders and, because they may hold secrets, the
// arguments that nvidia-smi shows for programs that rewrite their title.
func programName(command string) string {
	command, _, _ = strings.Cut(command, " --")
	if !strings.Contains(command, `\`) {
		command, _, _ = strings.Cut(command, " ")
	} else if end := strings.Index(strings.ToLower(command), ".exe "); end >= 0 && end+4 <= len(command) {
		command = command[:end+4]
	}
	return shorten(command[strings.LastIndexAny(command, `/\`)+1:])
}

func shorten(text string) string { return strings.ToValidUTF8(text[:min(len(text), 256)], "") }
