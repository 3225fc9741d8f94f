package smilog

import (
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// monitorTool is nvidia-smi dmon or pmon. Their columns are aligned with spaces, unless --format csv is given.
var monitorTool = &tool{
	separators: sheet.Separators + " ",
	layoutOf:   monitorLayout,
	advice:     "log with nvidia-smi dmon -s pucm -o DT",
}

// What both call MB is MiB, as is a size with no unit.
var (
	dmonAliases = aliases{
		"pwr":   "power.draw",
		"temp":  "temperature.gpu",
		"gtemp": "temperature.gpu",
		"mtemp": "temperature.memory",
		"sm":    "utilization.gpu",
		"mem":   "utilization.memory",
		"enc":   "utilization.encoder",
		"dec":   "utilization.decoder",
		"mclk":  "clocks.mem",
		"pclk":  "clocks.sm",
		"fb":    "memory.used",
	}
	pmonAliases = aliases{
		"sm":      "process_utilization",
		"fb":      "used_memory",
		"command": "process_name",
	}
)

func openMonitor(head []sheet.Line, options Options, c *clock) (form, error) {
	return openRows(monitorTool, head, options, c)
}

// monitorLayout reads the first of the header's two lines. It begins with "#", which a script may have removed.
func monitorLayout(names []string) *layout {
	if !namesAny(names, "gpu") || !namesAny(names, "sm", "gtemp", "pclk", "fb", "pviol", "sbecc", "rxpci") {
		return nil
	}
	// A log of --query-gpu may have such a name too, and a comment may quote the header.
	if namesAny(names, "utilizationgpu", "memoryused", "powerdraw", "nvidiasmi") {
		return nil
	}

	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "#" })
	for i, name := range names {
		names[i] = strings.TrimLeft(name, "# ")
	}
	if !namesAny(names, "pid") {
		return newLayout(names, dmonAliases)
	}

	l := newLayout(names, pmonAliases)
	l.listsIdleGPUs = true
	return l
}
