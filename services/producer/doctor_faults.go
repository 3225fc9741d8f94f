package producer

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// maxLoggedChecks bounds the doctor's lines about the kernel log.
const maxLoggedChecks = 32

// checkFaults checks that the kernel log can be read, and looks for faults in it, on the PCI bus and in what the driver
// asks for.
func checkFaults(c Config, read reading) []Check {
	log, logCheck := readKernelLog(c)
	return slices.Concat(
		[]Check{logCheck},
		checkRecoveryActions(read.Cards),
		checkBus(c, read),
		checkLogged(log, read.Cards, proc.FS(c.ProcRoot).BootTime()),
	)
}

// readKernelLog returns what the log holds, and a check that counts its XIDs.
func readKernelLog(c Config) ([]kernlog.Entry, Check) {
	const (
		name   = "kernel log"
		missed = "NVML alone can miss XIDs 79, 119 and 120, and tells of no NVSwitch or AMD reset"
	)
	if c.KernelLog == "" {
		return nil, skipped(name, "not read; "+missed)
	}

	reader := kernlog.New(c.KernelLog, proc.FS(c.ProcRoot))
	defer reader.Close()
	log, err := reader.Poll(time.Now())
	if err != nil {
		return nil, warned(name, err.Error()+"; "+missed,
			"run with CAP_SYSLOG and access to /dev/kmsg, or name a syslog file with --kernel-log")
	}

	// A last line without a newline comes only with the second poll.
	last, _ := reader.Poll(time.Now())
	log = c.ofMeasuredVendors(append(log, last...))

	var xids int64
	for _, entry := range log {
		if entry.Kind == kernlog.XID {
			xids++
		}
	}
	return log, passed(name, c.KernelLog+" holds "+render.CountOf(xids, "XID"))
}

// checkRecoveryActions fails each card for which the driver asks for a reset or the like.
func checkRecoveryActions(cards []card.Card) (checks []Check) {
	for _, c := range cards {
		action := optional.OrZero(c.Readings.Get(readings.RecoveryAction))
		if meaning := health.MeaningOfAction(int64(action)); meaning.Class == events.ClassHardware {
			checks = append(checks, failed(fmt.Sprintf("gpu %d recovery", c.Index), meaning.What, meaning.Advice))
		}
	}
	return checks
}

// checkBus warns of each card that a producer would call lost because only the PCI bus shows it.
func checkBus(c Config, read reading) (checks []Check) {
	surveyor := surveyor{Config: c}
	var tracker health.Tracker

	for _, gpu := range tracker.Complete(read.Cards, surveyor.survey(time.Now(), read, nil)) {
		if gpu.Index == card.NoIndex && gpu.Silence == card.Lost {
			checks = append(checks, warned("pci bus", gpu.PCI+" is lost: "+gpu.Why,
				"power-cycle the node; if the card is not meant for this driver, bind it to vfio-pci or pci-stub"))
		}
	}
	return checks
}

// checkLogged warns of the hardware faults in the log, each once, unless they are known to be past.
func checkLogged(log []kernlog.Entry, cards []card.Card, booted time.Time) (checks []Check) {
	type subject struct {
		pci  string
		code int64
		name string
	}
	seen := map[subject]bool{}

	// Only the latest message on each subject counts.
	for _, entry := range slices.Backward(log) {
		about := subject{pci: entry.PCI, code: entry.Code, name: nameOf(entry)}
		meaning := health.MeaningOf(entry)
		if seen[about] || (meaning.Class != events.ClassHardware && !health.Withdraws(entry)) {
			continue
		}
		seen[about] = true

		earlierBoot := !entry.Undated && entry.Time.Before(booted)
		returned := entry.Kind == kernlog.FellOffBus &&
			slices.ContainsFunc(cards, func(c card.Card) bool { return c.PCI == entry.PCI && c.Silence == "" })
		if health.Withdraws(entry) || earlierBoot || returned || len(checks) == maxLoggedChecks {
			continue
		}

		when := "at " + entry.Time.Format(time.DateTime)
		if entry.Undated {
			when = "at an unknown time"
		}
		checks = append(checks, warned(about.name, entry.PCI+", "+when+": "+meaning.What,
			"unless that was done since: "+meaning.Advice))
	}

	slices.Reverse(checks)
	return checks
}

// nameOf names a message's sort.
func nameOf(entry kernlog.Entry) string {
	switch entry.Kind {
	case kernlog.XID:
		return fmt.Sprint("xid ", entry.Code)
	case kernlog.SXID:
		return fmt.Sprint("sxid ", entry.Code)
	case kernlog.FellOffBus:
		return "failed start"
	}
	return "failed reset"
}
