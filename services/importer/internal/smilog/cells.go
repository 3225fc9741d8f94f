package smilog

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// maxTextBytes bounds the name of a model or a program.
const maxTextBytes = 256

// These are NVML's bits for the reasons why clocks are held down.
const (
	bitIdle        = 0x1
	bitPowerCap    = 0x4
	bitSlowdown    = 0x8
	bitSoftThermal = 0x20
	bitHardThermal = 0x40
	bitPowerBrake  = 0x80
)

// reasonBits gives the bit of each clock reason that has a column of its own.
var reasonBits = []struct {
	field field
	bit   int64
}{
	{field: reasonIdle, bit: bitIdle},
	{field: reasonPowerCap, bit: bitPowerCap},
	{field: reasonSlowdown, bit: bitSlowdown},
	{field: reasonSoftThermal, bit: bitSoftThermal},
	{field: reasonHardThermal, bit: bitHardThermal},
	{field: reasonPowerBrake, bit: bitPowerBrake},
}

var (
	uuidPattern  = regexp.MustCompile(`^(?i:(GPU|MIG)-)([0-9A-Za-z/-]{1,80})$`)
	busIDPattern = regexp.MustCompile(`^(?:[0-9A-Fa-f]{4})?([0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])$`)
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
	row := Row{
		Index:   c.integer(index),
		UUID:    c.uuid(),
		BusID:   c.busID(),
		Model:   shorten(c.text(model)),
		Vendor:  c.vendor,
		unnamed: !c.namesGPU(),
	}
	if c.has(processID) {
		c.readProcess(&row)
	} else {
		c.readDevice(&row)
	}

	if !row.unnamed && row.Identifier() == "" {
		// A masked UUID names no GPU, so its row is placed like one with no such column.
		row.unnamed = c.text(uuid) != ""
		if !row.unnamed && c.err == nil {
			c.err = errors.New("the row names no GPU")
		}
	}
	return row, c.err
}

func (c *cellReader) readProcess(row *Row) {
	row.ProcessID = c.integer(processID)
	row.MemoryUsedBytes = c.integer(processMemory)
	row.UtilizationPercent = c.number(processUtilization)
	row.Program = programName(c.text(processName))

	switch {
	case row.ProcessID != nil, c.err != nil:
	case c.listsIdleGPUs:
		row.ProcessID = new(int64)
		row.vacant = true
	default:
		c.err = errors.New("the row has no pid")
	}
}

func (c *cellReader) readDevice(row *Row) {
	row.UtilizationPercent = c.number(utilization)
	row.MemoryCopyPercent = c.number(copyUtilization)
	row.PowerWatts = c.number(power, powerAverage, powerInstant)
	row.TemperatureCelsius = c.number(temperature, hotspot)
	row.SMClockMHz = c.integer(smClock)
	row.MemoryClockMHz = c.integer(memoryClock)
	row.ClockReasons = c.reasons()
	row.MemoryUsedBytes = c.integer(memoryUsed)
	row.MemoryTotalBytes = c.integer(memoryTotal)
	row.Readings = c.furtherReadings()

	// Used memory leaves out the driver's reserve, so it follows from free memory only where the reserve is known too.
	free := c.integer(memoryFree)
	reserved := c.integer(memoryReserved)
	if !c.has(memoryUsed) && row.MemoryTotalBytes != nil && free != nil && reserved != nil {
		row.MemoryUsedBytes = new(max(0, *row.MemoryTotalBytes-*free-*reserved))
	}
}

// text returns a field's cell, or "" if the log lacks the field or the cell has no value.
func (c *cellReader) text(f field) string {
	if !c.has(f) {
		return ""
	}
	cell := c.cells[c.columns[f].position]
	if isNull(cell) {
		return ""
	}
	return cell
}

// fail records an error in a field, unless the line has one already.
func (c *cellReader) fail(f field, err error) {
	if c.err == nil {
		c.err = fmt.Errorf("%s: %w", c.columns[f].name, err)
	}
}

// number reads the first of the fields that has a value.
func (c *cellReader) number(fields ...field) *float64 {
	for _, f := range fields {
		cell := c.text(f)
		if cell == "" {
			continue
		}

		value, err := quantities[f].parse(cell, c.columns[f].unit, c.decimal)
		if err != nil {
			c.fail(f, err)
			return nil
		}
		return &value
	}
	return nil
}

// integer rounds a reading. An index or a PID must be whole as it stands.
func (c *cellReader) integer(f field) *int64 {
	value := c.number(f)
	if value == nil {
		return nil
	}
	if (f == index || f == processID) && *value != math.Trunc(*value) {
		c.fail(f, fmt.Errorf("%s is not a whole number", sheet.Quote(c.text(f))))
	}
	return new(int64(math.Round(*value)))
}

// uuid returns the GPU's UUID, or "" if it is masked, since a masked one is the same on every machine.
func (c *cellReader) uuid() string {
	cell := c.text(uuid)
	match := uuidPattern.FindStringSubmatch(cell)
	if match == nil {
		if cell != "" && !strings.ContainsAny(cell, "*<") {
			c.fail(uuid, fmt.Errorf("%s is not a GPU's UUID", sheet.Quote(cell)))
		}
		return ""
	}

	prefix := match[1]
	digits := match[2]
	if strings.Trim(digits, "0xX-") == "" {
		return ""
	}
	return strings.ToUpper(prefix) + "-" + strings.ToLower(digits)
}

// busID returns the address as sysfs spells it: 0000:0c:00.0.
func (c *cellReader) busID() string {
	cell := c.text(busID)
	match := busIDPattern.FindStringSubmatch(cell)
	if match == nil {
		if cell != "" {
			c.fail(busID, fmt.Errorf("%s is not a PCI address", sheet.Quote(cell)))
		}
		return ""
	}
	return strings.ToLower(match[1])
}

// reasons reads the mask of clock reasons, or builds it from their single columns.
func (c *cellReader) reasons() *int64 {
	if cell := c.text(reasons); cell != "" {
		mask, err := strconv.ParseInt(cell, 0, 64)
		if err != nil || mask < 0 {
			c.fail(reasons, fmt.Errorf("%s is not a mask of bits", sheet.Quote(cell)))
		}
		return &mask
	}

	var mask *int64
	for _, reason := range reasonBits {
		state := strings.ToLower(c.text(reason.field))
		if state == "" {
			continue
		}
		if state != "active" && state != "not active" {
			c.fail(reason.field, fmt.Errorf("%s is neither Active nor Not Active", sheet.Quote(state)))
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

	// A Windows path may hold spaces, so its arguments begin only after the extension.
	if strings.Contains(command, `\`) {
		extension := strings.Index(strings.ToLower(command), ".exe ")
		end := extension + len(".exe")
		if extension >= 0 && end <= len(command) {
			command = command[:end]
		}
	} else {
		command, _, _ = strings.Cut(command, " ")
	}

	nameStart := strings.LastIndexAny(command, `/\`) + 1
	return shorten(command[nameStart:])
}

// shorten cuts text to maxTextBytes, and drops a character that the cut has split.
func shorten(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "")
}
