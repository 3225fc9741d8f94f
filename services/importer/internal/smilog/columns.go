package smilog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
	"github.com/gpuyard/gpuyard/libs/events"
)

// field is the meaning of a column. The order matters: the fields from utilization to processID are readings, and
// those from reasonIdle to reasonPowerBrake are the single clock reasons.
type field int

const (
	ignored field = iota
	timestamp
	// timestampRest is the second of a column of dates and a column of times.
	timestampRest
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
	hotspot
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
	processUtilization
	fieldCount
)

// fieldNames maps a column's name, reduced to letters and digits, to its field.
// It holds the short and the long names that nvidia-smi accepts.
var fieldNames = map[string]field{
	"timestamp": timestamp,
	"time":      timestamp,
	"datetime":  timestamp,
	"date":      timestamp,
	"epoch":     timestamp,
	"ts":        timestamp,
	"unixtime":  timestamp,

	"index":    index,
	"gpuindex": index,
	"gpu":      index,
	"uuid":     uuid,
	"gpuuuid":  uuid,
	"pcibusid": busID,
	"gpubusid": busID,
	"name":     model,
	"gpuname":  model,

	"utilizationgpu":    utilization,
	"gpuutilization":    utilization,
	"gpuutil":           utilization,
	"utilizationmemory": copyUtilization,
	"memoryutilization": copyUtilization,

	"memoryused":     memoryUsed,
	"memoryfree":     memoryFree,
	"memoryreserved": memoryReserved,
	"memorytotal":    memoryTotal,

	"powerdraw":          power,
	"powerdrawaverage":   powerAverage,
	"powerdrawinstant":   powerInstant,
	"temperaturegpu":     temperature,
	"gputemperature":     temperature,
	"temperaturehotspot": hotspot,

	"clockssm":            smClock,
	"clockscurrentsm":     smClock,
	"clocksmem":           memoryClock,
	"clockscurrentmemory": memoryClock,

	"clockseventreasonsactive":               reasons,
	"clockseventreasonsgpuidle":              reasonIdle,
	"clockseventreasonsswpowercap":           reasonPowerCap,
	"clockseventreasonshwslowdown":           reasonSlowdown,
	"clockseventreasonsswthermalslowdown":    reasonSoftThermal,
	"clockseventreasonshwthermalslowdown":    reasonHardThermal,
	"clockseventreasonshwpowerbrakeslowdown": reasonPowerBrake,

	"pid":                processID,
	"processname":        processName,
	"usedgpumemory":      processMemory,
	"usedmemory":         processMemory,
	"processutilization": processUtilization,
}

// column is a field's place in a row.
type column struct {
	name string
	// unit is the unit that the header gives, in lower case.
	unit     string
	position int
}

// layout says where each field stands in a row.
type layout struct {
	// columns is nil at each field that the log lacks.
	columns [fieldCount]*column
	// width counts all the columns, and known those that have a field.
	width int
	known int
	// unknown names the other columns.
	unknown []string
	// further holds the columns, among either, that give further readings.
	further []furtherColumn

	// vendor made the GPUs, and is "" for NVIDIA.
	vendor events.Vendor
	// listsIdleGPUs says that a log of processes has a row with no PID for a GPU that runs none.
	listsIdleGPUs bool
}

// aliases maps another tool's names for its columns, reduced, to those of --query-gpu. One may end in a unit.
type aliases map[string]string

// newLayout reads a header, or the names given in its place. Of two columns
// with one meaning, the first counts.
func newLayout(names []string, aliases aliases) *layout {
	names = sheet.WithoutEmptyTail(names)
	l := &layout{width: len(names)}

	for position, text := range names {
		name, unit := splitUnit(text)
		key := reduceName(name)
		if alias, found := aliases[key]; found {
			aliasName, aliasUnit := splitUnit(alias)
			key = reduceName(aliasName)
			unit = cmp.Or(unit, aliasUnit)
		}
		l.addFurther(key, column{name: name, unit: unit, position: position})

		f := fieldNames[key]
		if f == timestamp && l.has(timestamp) && (key == "date") != (reduceName(l.columns[timestamp].name) == "date") {
			f = timestampRest
		}
		if f == ignored || l.has(f) {
			l.unknown = append(l.unknown, name)
			continue
		}
		l.columns[f] = &column{name: name, unit: unit, position: position}
		l.known++
	}

	// In a log of processes, these two names describe the process and not its GPU.
	if l.has(processID) {
		l.reassign(model, "name", processName)
		l.reassign(memoryUsed, "memoryused", processMemory)
	}
	return l
}

// reassign gives a field's column to another field, if the column has the given name and the other field has none.
func (l *layout) reassign(from field, name string, to field) {
	if l.has(from) && !l.has(to) && reduceName(l.columns[from].name) == name {
		l.columns[to] = l.columns[from]
		l.columns[from] = nil
	}
}

func (l *layout) has(f field) bool { return l.columns[f] != nil }

// namesGPU reports whether a column says which GPU a row belongs to.
func (l *layout) namesGPU() bool { return l.has(index) || l.has(uuid) || l.has(busID) }

// isHeader tells a header from a title, or from a row that happens to hold the name of a column.
func (l *layout) isHeader() bool {
	if l.known != 1 {
		return l.known > 1
	}
	if l.has(timestamp) {
		return l.width > 1 && !startsWithDigit(l.unknown[0])
	}
	return l.hasReading()
}

func (l *layout) hasReading() bool {
	for f := utilization; f <= processID; f++ {
		if l.has(f) {
			return true
		}
	}
	return false
}

// lastField returns the field of the final column, which is the one that a line cut short damages.
func (l *layout) lastField() field {
	for f, col := range l.columns {
		if col != nil && col.position == l.width-1 {
			return field(f)
		}
	}
	return ignored
}

// stamp returns a row's timestamp as it is written, or "" if it has none.
func (l *layout) stamp(cells []string) string {
	cell := func(f field) string {
		if !l.has(f) || l.columns[f].position >= len(cells) {
			return ""
		}
		return cells[l.columns[f].position]
	}

	if l.has(timestampRest) {
		return sheet.Join(cell(timestamp), cell(timestampRest))
	}
	return cell(timestamp)
}

// agrees reports whether every field that both layouts know stands in the same place.
func (l *layout) agrees(other *layout) bool {
	for f, ours := range l.columns {
		theirs := other.columns[f]
		if ours != nil && theirs != nil && ours.position != theirs.position {
			return false
		}
	}
	return true
}

// splitUnit splits "memory.used [MiB]" into its name and unit.
func splitUnit(text string) (name, unit string) {
	text = strings.TrimSpace(text)
	if open := strings.IndexAny(text, "[("); open > 0 {
		return strings.TrimSpace(text[:open]), strings.ToLower(strings.Trim(text[open:], "[]() "))
	}
	return text, ""
}

// respellings maps the names of older drivers, and the British spelling, to those in fieldNames.
var respellings = strings.NewReplacer("throttlereasons", "eventreasons", "utilisation", "utilization")

// reduceName turns a column's name into the form of the keys of fieldNames.
func reduceName(name string) string {
	return respellings.Replace(sheet.ReduceName(name))
}

// namesAny reports whether a header has one of the names, which must be reduced.
func namesAny(header []string, names ...string) bool {
	return slices.ContainsFunc(header, func(text string) bool {
		name, _ := splitUnit(text)
		return slices.Contains(names, reduceName(name))
	})
}

func startsWithDigit(text string) bool { return text != "" && text[0] >= '0' && text[0] <= '9' }
