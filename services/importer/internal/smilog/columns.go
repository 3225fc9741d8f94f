package smilog

import (
	"errors"
	"strings"
	"unicode"
)

// field is what a column means to us.
type field int

const (
	ignored field = iota
	timestamp
	index
	uuid
	busID
	model
	utilization
	copyUtilization
	memoryUsed
	memoryFree
	memoryReserved
	memoryTotal
	power
	powerAverage
	powerInstant
	temperature
	smClock
	memoryClock
	reasons
	reasonIdle
	reasonPowerCap
	reasonSlowdown
	reasonSoftThermal
	reasonHardThermal
	reasonPowerBrake
	processID
	processName
	processMemory
	fieldCount
)

// fieldNames maps a column's name, reduced to letters and digits, to its field.
// It holds the short and the long names that nvidia-smi accepts.
var fieldNames = map[string]field{
	"timestamp": timestamp, "time": timestamp, "datetime": timestamp, "date": timestamp,
	"epoch": timestamp, "ts": timestamp, "unixtime": timestamp,
	"index": index, "gpuindex": index, "gpu": index,
	"uuid": uuid, "gpuuuid": uuid, "pcibusid": busID, "gpubusid": busID,
	"name": model, "gpuname": model,
	"utilizationgpu": utilization, "gpuutilization": utilization, "gpuutil": utilization,
	"utilizationmemory": copyUtilization, "memoryutilization": copyUtilization,
	"memoryused": memoryUsed, "memoryfree": memoryFree, "memoryreserved": memoryReserved, "memorytotal": memoryTotal,
	"powerdraw": power, "powerdrawaverage": powerAverage, "powerdrawinstant": powerInstant,
	"temperaturegpu": temperature, "gputemperature": temperature,
	"clockssm": smClock, "clockscurrentsm": smClock, "clocksmem": memoryClock, "clockscurrentmemory": memoryClock,
	"clockseventreasonsactive": reasons, "clockseventreasonsgpuidle": reasonIdle,
	"clockseventreasonsswpowercap": reasonPowerCap, "clockseventreasonshwslowdown": reasonSlowdown,
	"clockseventreasonsswthermalslowdown": reasonSoftThermal, "clockseventreasonshwthermalslowdown": reasonHardThermal,
	"clockseventreasonshwpowerbrakeslowdown": reasonPowerBrake,
	"pid":                                    processID, "processname": processName, "usedgpumemory": processMemory, "usedmemory": processMemory,
}

// column is a field's place in a row.
type column struct {
	name     string
	unit     string // from the header, lower case
	position int
}

// layout says where each field stands in a row.
type layout struct {
	columns [fieldCount]*column
	width   int
	known   int
	unknown []string
}

// newLayout reads a header, or the names given in its place. Of two columns
// with one meaning the first counts.
func newLayout(names []string) *layout {
	names = withoutEmptyTail(names)
	l := &layout{width: len(names)}
	for position, text := range names {
		name, unit := splitUnit(text)
		f := fieldNames[reduceName(name)]
		if f == ignored || l.has(f) {
			l.unknown = append(l.unknown, name)
			continue
		}
		l.columns[f] = &column{name: name, unit: unit, position: position}
		l.known++
	}
	if l.has(processID) {
		l.alias(model, "name", processName)
		l.alias(memoryUsed, "memoryused", processMemory)
	}
	return l
}

// alias gives a column the meaning that its name has in a log of processes.
func (l *layout) alias(from field, name string, to field) {
	if l.has(from) && !l.has(to) && reduceName(l.columns[from].name) == name {
		l.columns[to], l.columns[from] = l.columns[from], nil
	}
}

func (l *layout) has(f field) bool { return l.columns[f] != nil }

func (l *layout) namesGPU() bool { return l.has(index) || l.has(uuid) || l.has(busID) }

// isHeader tells a header from a title or a row that happens to hold one of our words.
func (l *layout) isHeader() bool {
	return l.known >= 2 || l.known == 1 && (l.has(timestamp) && l.width > 1 && !startsWithDigit(l.unknown[0]) || l.hasReading())
}

func (l *layout) hasReading() bool {
	for f := utilization; f <= processID; f++ {
		if l.has(f) {
			return true
		}
	}
	return false
}

// lastField is the field of the final column, which a cut line damages.
func (l *layout) lastField() field {
	for f, c := range l.columns {
		if c != nil && c.position == l.width-1 {
			return field(f)
		}
	}
	return ignored
}

// check refuses a layout from which no sample can be made.
func (l *layout) check() error {
	if !l.has(timestamp) {
		return errors.New("no column is a timestamp: log with --query-gpu=timestamp,…, or name the columns with --columns")
	}
	if !l.hasReading() {
		return errors.New("no column is a reading such as utilization.gpu, memory.used or pid: name the columns with --columns")
	}
	return nil
}

// agrees reports whether every field that both layouts know stands in the same place.
func (l *layout) agrees(other *layout) bool {
	for f, c := range l.columns {
		if o := other.columns[f]; c != nil && o != nil && c.position != o.position {
			return false
		}
	}
	return true
}

// splitUnit parts "memory.used [MiB]" into its name and unit.
func splitUnit(text string) (name, unit string) {
	text = strings.TrimSpace(text)
	if open := strings.IndexAny(text, "[("); open > 0 {
		return strings.TrimSpace(text[:open]), strings.ToLower(strings.Trim(text[open:], "[]() "))
	}
	return text, ""
}

var respellings = strings.NewReplacer("throttlereasons", "eventreasons", "utilisation", "utilization")

func reduceName(name string) string {
	reduced := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
	return respellings.Replace(reduced)
}

func startsWithDigit(text string) bool { return text != "" && text[0] >= '0' && text[0] <= '9' }
