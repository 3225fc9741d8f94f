package producer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
	"github.com/gpuyard/gpuyard/services/producer/internal/pci"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// checkNVML checks NVIDIA's driver. A missing one is a failure only if the machine or the settings call for it.
func checkNVML(c Config, read reading) Check {
	const name = "nvidia driver"
	if c.Source == SourceDRM {
		return skipped(name, "--source drm leaves it out")
	}

	if failure, fromNVML := errors.AsType[*nvml.Error](read.nvmlErr); fromNVML {
		askedFor := c.Source != SourceAuto || c.NVMLLibrary != nvml.DefaultLibrary
		switch {
		case nvml.Absent(failure) && pci.HasNVIDIA(c.SysfsRoot):
			return failed(name, "an NVIDIA card is on the PCI bus, but "+failure.Cause(), failure.Advice())
		case nvml.Absent(failure) && !askedFor:
			return skipped(name, "no NVIDIA card is on the PCI bus, and "+failure.Cause())
		}
		return failed(name, failure.Cause(), failure.Advice())
	}
	if read.nvmlErr != nil {
		return failed(name, read.nvmlErr.Error(), "look for XIDs in the kernel log; a wedged driver needs a reboot")
	}

	version := "version " + read.Driver.Version
	if len(read.Driver.Lacks) > 0 {
		return warned(name, version+" cannot measure: "+strings.Join(read.Driver.Lacks, "; "), "upgrade the driver")
	}
	return passed(name, version+", through "+c.NVMLLibrary)
}

// checkDRM checks for AMD and Intel cards. Finding none is a failure only under SourceDRM.
func checkDRM(c Config, read reading) Check {
	const name = "amd and intel"
	if c.Source == SourceNVML {
		return skipped(name, "--source nvml leaves them out")
	}
	if read.drmErr == nil {
		return passed(name, "read from "+c.SysfsRoot)
	}

	detail := read.drmErr.Error() + " of " + c.SysfsRoot
	if c.Source == SourceDRM {
		return failed(name, detail, "load amdgpu, i915 or xe; in a container, mount the host's /sys and give --sysfs-root")
	}
	return skipped(name, detail)
}

// checkCard says whether a card answers and is sound, and what it does not report.
func checkCard(c card.Card) Check {
	name := fmt.Sprint(c.Vendor, " gpu ", c.Index)
	if c.Silence != "" {
		return failed(name, string(c.Silence)+": "+c.Why, "look at the kernel log, then reset the card or reboot")
	}

	detail := proc.Text(cmp.Or(c.Name, c.Identifier()))
	if len(c.Slices) > 0 {
		detail += fmt.Sprintf(", in %d MIG slices", len(c.Slices))
	}
	if missing := unreported(c); len(missing) > 0 {
		detail += "; it does not report " + strings.Join(missing, ", ")
	}

	switch {
	case hasMemoryErrors(c):
		return failed(name, detail+"; it has uncorrectable memory errors", "drain the card and reset it")
	case c.SlicesHidden:
		return warned(name, detail+"; it is in MIG mode, and shows this container only the slices that it was given",
			"set NVIDIA_MIG_MONITOR_DEVICES=all on the container, which then needs CAP_SYS_ADMIN")
	case optional.OrZero(c.Readings.Get(readings.FabricState)) == readings.FabricFailed:
		return failed(name, detail+"; it could not join the NVLink fabric, so CUDA does not start on it",
			"read the log of nvidia-fabricmanager, and restart it")
	case optional.OrZero(c.Readings.Get(readings.ComputeMode)) == readings.ComputeProhibited:
		return warned(name, detail+"; its compute mode prohibits all work, so it takes no grant",
			"unless that is meant, run nvidia-smi --compute-mode=DEFAULT")
	case c.Unlisted:
		return warned(name, detail, "run the producer as root, in the host's PID namespace")
	}
	return passed(name, detail)
}

// unreported names the main readings that a card lacks.
func unreported(c card.Card) (missing []string) {
	for _, expected := range []struct {
		name  string
		known bool
	}{
		{name: "utilisation", known: c.Readings.Get(readings.Utilization) != nil},
		{name: "memory", known: c.Readings.Get(readings.MemoryUsed) != nil},
		{name: "power", known: c.Readings.Get(readings.Power) != nil},
		{name: "temperature", known: c.Readings.Get(readings.Temperature) != nil},
		{name: "SM and tensor activity", known: c.Readings.Get(readings.SMActive) != nil},
		{name: "processes", known: !c.Unlisted},
	} {
		if !expected.known {
			missing = append(missing, expected.name)
		}
	}
	return missing
}

// hasMemoryErrors reports uncorrectable ECC errors, or a remap of memory rows that is pending or has failed.
func hasMemoryErrors(c card.Card) bool {
	if c.UncorrectedECC != nil && *c.UncorrectedECC > 0 {
		return true
	}
	if c.RemapPending == nil {
		return false
	}
	return *c.RemapPending || (c.RemapFailed != nil && *c.RemapFailed)
}
