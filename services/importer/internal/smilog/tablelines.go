package smilog

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// This file reads single lines of nvidia-smi's table. Drivers have moved and widened its columns, but have kept their
// order, so nothing here depends on a position.

// These are the values in a cell. Any may be missing, as N/A, ERR! or a few words.
const (
	missingPattern = `N/A|ERR!|Unknown Error|Not Supported|Insufficient Permissions`
	sizePattern    = `(?:(\d+) ?Mi?B|` + missingPattern + `)`
)

var (
	// |   0  NVIDIA L4     On  |   00000000:10:00.0 Off |     0 |
	nameCell  = regexp.MustCompile(`^(\d{1,4})\\?\.?\s+(.*?)(?:\s+(?:On|Off|WDDM\*?|TCC\*?|MCDM|N/A|ERR!))?$`)
	busIDCell = regexp.MustCompile(`^([0-9A-Fa-f]+:[0-9A-Fa-f:.]+|N/A|ERR!)(?:\s|$)`)

	// | N/A   50C    P0     40W /   72W |    1000MiB /  23034MiB |     20%      Default |
	sensorsCell = regexp.MustCompile(`^(\d+%|` + missingPattern + `)\s+(-?\d+ ?C|` + missingPattern + `)\s+` +
		`(P\d+|` + missingPattern + `)\s+([\d.]+ ?W|` + missingPattern + `)\s*/`)
	memoryCell      = regexp.MustCompile(`^(?:\d+%\s+)?` + sizePattern + `(?:\s*/\s*` + sizePattern + `)?$`)
	utilizationCell = regexp.MustCompile(`^(\d+ ?%|` + missingPattern + `)\s*(.*)$`)

	// |  0    9   0   0  |      12MiB /  9728MiB    | 14      0 |  1   0    0    0    0 |
	sliceIDs = regexp.MustCompile(`^(\d{1,3})\s+(\d{1,4})\s+\d+\s+\d+$`)

	processesHeading = regexp.MustCompile(`^(?i:(compute )?processes:)`)
	// |    0   N/A  N/A      4242      C   python       990MiB |
	// Older drivers have no instances, and the oldest no type.
	processCell = regexp.MustCompile(`^(\d{1,4})\\?\.?\s+(?:(\d+|N/A)\s+(?:\d+|N/A)\s+)?(\d+)\s+` +
		`(?:[CGMO](?:\+[CGMO])*\s+)?(.*?)\s*` + `(?:\b(\d+) ?Mi?B|` + missingPattern + `)$`)
	// noProcessCell is a GPU that cannot list its processes.
	noProcessCell = regexp.MustCompile(`^\d+\\?\.?\s+(?:ERROR: )?(?:(?:` + missingPattern + `|-)\s*)+$`)
)

// These give the values of each kind of line the names of --query-gpu.
var (
	readingsColumns = []string{
		"fan.speed", "temperature.gpu", "pstate", "power.draw", "memory.used", "memory.total", "utilization.gpu", "compute_mode",
	}
	fragmentLayout = newLayout(readingsColumns, nil)
	gpuLayout      = newLayout(append([]string{"index", "name", "pci.bus_id"}, readingsColumns...), nil)
	memoryLayout   = newLayout([]string{"memory.used", "memory.total"}, nil)
	processLayout  = newLayout([]string{"index", "pid", "used_memory"}, nil)

	computeModes = strings.NewReplacer("E. Process", "Exclusive_Process", "E. Thread", "Exclusive_Thread")
)

// gpuLine is the first of a GPU's lines.
type gpuLine struct {
	line  int
	index int64
	// values are its index, name and PCI address.
	values []string
}

// parseGPULine returns nil for any other line.
func parseGPULine(cells []string, line int) *gpuLine {
	if len(cells) != 3 {
		return nil
	}
	name := nameCell.FindStringSubmatch(cells[0])
	address := busIDCell.FindStringSubmatch(cells[1])
	if name == nil || address == nil || isReadings(cells) || sliceIDs.MatchString(cells[0]) {
		return nil
	}
	return &gpuLine{line: line, index: *wholeNumber(name[1]), values: []string{name[1], name[2], address[1]}}
}

func isReadings(cells []string) bool { return len(cells) == 3 && sensorsCell.MatchString(cells[0]) }

// parseReadings reads a line for which isReadings holds, after the line that names its GPU, if there is one.
func parseReadings(named *gpuLine, cells []string) (Row, error) {
	sensors := sensorsCell.FindStringSubmatch(cells[0])
	memory := memoryCell.FindStringSubmatch(cells[1])
	utilization := utilizationCell.FindStringSubmatch(cells[2])
	if memory == nil || utilization == nil {
		return Row{}, errNoReadings
	}

	values := append(sensors[1:], memory[1], memory[2], utilization[1], computeModes.Replace(utilization[2]))
	if named == nil {
		return readValues(fragmentLayout, values)
	}
	return readValues(gpuLayout, append(named.values, values...))
}

// parseSlice reads a line whose first cell matches sliceIDs. Even with an error, the row says which slice it is.
func parseSlice(cells []string) (Row, error) {
	ids := sliceIDs.FindStringSubmatch(cells[0])
	slice := Row{Index: wholeNumber(ids[1]), Instance: wholeNumber(ids[2])}

	memory := memoryCell.FindStringSubmatch(cells[1])
	if memory == nil {
		return slice, fmt.Errorf("%s is not a slice's memory", sheet.Quote(cells[1]))
	}
	sizes, err := readValues(memoryLayout, memory[1:])
	slice.MemoryUsedBytes = sizes.MemoryUsedBytes
	slice.MemoryTotalBytes = sizes.MemoryTotalBytes
	return slice, err
}

// parseProcess returns a row with no PID for a line that stands in place of a GPU's processes.
func parseProcess(text string) (Row, error) {
	if noProcessCell.MatchString(text) {
		return Row{}, nil
	}
	match := processCell.FindStringSubmatch(text)
	if match == nil {
		return Row{}, fmt.Errorf("%s is not a process", sheet.Quote(text))
	}

	row, err := readValues(processLayout, []string{match[1], match[3], match[5]})
	row.Instance = wholeNumber(match[2])
	row.Program = shownProgram(match[4])
	return row, err
}

// shownProgram returns the program of a command that the table may have shortened to its end. That end is often an
// argument, which may hold a secret, so it counts only if it looks like the end of a path.
func shownProgram(command string) string {
	end, shortened := strings.CutPrefix(command, "...")
	switch {
	case isNull(command):
		return ""
	case !shortened:
		return programName(command)
	case strings.HasSuffix(strings.ToLower(end), ".exe"):
		return programName(`\` + end)
	case strings.Contains(end, "/") && !strings.ContainsAny(end, "= :@"):
		return programName(end)
	}
	return ""
}

func readValues(l *layout, values []string) (Row, error) {
	reader := cellReader{layout: l, cells: values, decimal: '.'}
	return reader.row()
}

// wholeNumber returns nil for anything but digits.
func wholeNumber(text string) *int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil
	}
	return &n
}
