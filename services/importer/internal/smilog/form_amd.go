package smilog

import (
	"github.com/gpuyard/gpuyard/internal/sheet"
	"github.com/gpuyard/gpuyard/libs/events"
)

// amdTool is amd-smi metric, monitor or process with --csv.
var amdTool = &tool{
	separators: sheet.Separators,
	layoutOf:   amdLayout,
	advice:     amdAdvice,
}

// The commands name their columns differently: mem is a temperature in one, and a percentage in another.
// What they call MB is MiB, as is a size with no unit.
var (
	amdMetricAliases = aliases{
		"gfxactivity":        "utilization.gpu",
		"gfxusage":           "utilization.gpu",
		"umcactivity":        "utilization.memory",
		"socketpower":        "power.draw",
		"currentsocketpower": "power.draw.instant",
		"averagesocketpower": "power.draw.average",
		"edge":               "temperature.gpu",
		"hotspot":            "temperature.hotspot",
		"mem":                "temperature.memory",
		"gfx0clk":            "clocks.sm",
		"mem0clk":            "clocks.mem",
		"usedvram":           "memory.used",
		"totalvram":          "memory.total",
	}
	amdMonitorAliases = aliases{
		"gfx":                "utilization.gpu",
		"mem":                "utilization.memory",
		"encoder":            "utilization.encoder",
		"decoder":            "utilization.decoder",
		"powerusage":         "power.draw",
		"hotspottemperature": "temperature.hotspot",
		"memorytemperature":  "temperature.memory",
		"gfxclk":             "clocks.sm",
		"gfxclock":           "clocks.sm",
		"memclock":           "clocks.mem",
		"vramused":           "memory.used",
		"vramtotal":          "memory.total",
	}
	amdProcessAliases = aliases{"vrammem": "used_memory [B]"}
)

func openAMD(head []sheet.Line, options Options, c *clock) (form, error) {
	return openRows(amdTool, head, options, c)
}

// amdLayout goes by names that only amd-smi uses, since scripts for NVIDIA's cards also write vram_used or power_usage.
func amdLayout(names []string) *layout {
	var l *layout
	switch {
	case !namesAny(names, "gpu"):
		return nil
	case namesAny(names, "pid") && namesAny(names, "gttmem"):
		l = newLayout(names, amdProcessAliases)
		l.listsIdleGPUs = true
	case newLayout(names, nil).hasReading():
		return nil
	case namesAny(names, "gfxactivity", "gfxusage", "socketpower", "averagesocketpower", "hotspot", "gfx0clk", "freevram"):
		l = newLayout(names, amdMetricAliases)
	case namesAny(names, "gfx", "xcp", "hotspottemperature", "maxpower", "vrampercent"):
		l = newLayout(names, amdMonitorAliases)
	default:
		return nil
	}

	l.vendor = events.VendorAMD
	return l
}
