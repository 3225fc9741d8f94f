//go:build linux && cgo

package producer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/events"
)

// appendKernelLog adds lines to the kernel log. Its first call makes the log, and must come before the producer starts.
func (r *rig) appendKernelLog(lines ...string) {
	if r.KernelLog == "" {
		r.KernelLog = filepath.Join(r.TempDir(), "kmsg")
	}
	f, err := os.OpenFile(r.KernelLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	require.NoError(r, err)
	defer f.Close()

	for _, line := range lines {
		_, err := fmt.Fprintln(f, line)
		require.NoError(r, err)
	}
}

func TestEveryXIDIsReportedWithItsClass(t *testing.T) {
	r := newRig(t, fakenvml.GPU{}, fakenvml.GPU{Keys: "energy=500"}).start()
	r.next()

	r.change(1, func(g *fakenvml.GPU) { g.XIDs = []int{31, 31, 63} })
	r.expectFaults("xid application 31 "+gpuID(1), "xid application 31 "+gpuID(1), "xid info 63 "+gpuID(1))
	assert.Equal(t, []events.Health{ok, ok}, healths(r.settle()))

	r.change(1, func(g *fakenvml.GPU) { g.XIDs = append(g.XIDs, 48) })
	r.expectFaults("xid hardware 48 " + gpuID(1))

	r.stop()
	assert.Equal(t, []events.Health{ok, faulty}, healths(r.start().settle()), "a restart of the producer heals nothing")

	r.change(1, func(g *fakenvml.GPU) { g.Keys = "energy=1" }) // the energy counter restarts, as after a reset
	r.untilHealth(ok, ok)
	r.expectFaults("recovered info null " + gpuID(1))
}

func TestAnXIDThatBothSourcesReportIsOneFault(t *testing.T) {
	r := newRig(t, using(10))
	r.spawn(process{pid: 10, uid: 1000, cgroup: "/system.slice/train.service"})
	r.appendKernelLog()
	r.start().next()

	// XID 31 reaches the kernel log first.
	r.appendKernelLog("3,901,5000000,-;NVRM: Xid (PCI:0000:10:00): 31, pid=10, name=python, Ch 00000008, MMU Fault")
	fault := r.expectFaults("xid application 31 " + gpuID(0))[0]
	assert.Equal(t, "10 systemd:alice/train.service@n1", show(fault.ProcessID)+" "+show(fault.Workload))
	assert.WithinDuration(t, time.Now(), fault.Time(), testkit.Patience, "though the kernel's clock is an hour behind")

	// NVML repeats it, and is the first to report XID 43.
	r.change(0, func(g *fakenvml.GPU) { g.XIDs = []int{31, 43} })
	r.expectFaults("xid application 43 " + gpuID(0))
	r.appendKernelLog("3,902,6000000,-;NVRM: Xid (PCI:0000:10:00): 43, pid=10, name=python, Ch 00000008")
	r.expectNoFault()

	r.stop()
	r.start().expectNoFault()
}

func TestTheLogsBacklogIsReportedOnce(t *testing.T) {
	r := newRig(t, fakenvml.GPU{})
	const line = "[Mon Mar  3 09:15:02 2025] NVRM: Xid (PCI:0000:%s:00): 119, pid=77, name=probe, Timeout"
	r.appendKernelLog(
		fmt.Sprintf(line, "10"),
		fmt.Sprintf(line, "10"),
		fmt.Sprintf(line, "aa"),
		"[Mon Mar  3 09:15:03 2025] NVRM: GPU at PCI:0000:bb:00: GPU-11111111-2222-3333-4444-555555555555",
		fmt.Sprintf(line, "bb"),
	)

	// The driver lists only the first of these three cards, so the log alone names the others.
	want := []string{
		"xid hardware 119 " + gpuID(0),
		"xid hardware 119 " + gpuID(0),
		"xid hardware 119 n1/0000:aa:00.0",
		"xid hardware 119 n1/GPU-11111111-2222-3333-4444-555555555555",
	}
	faults := r.start().expectFaults(want...)
	assert.True(t, faults[0].Time().Equal(time.Date(2025, 3, 3, 9, 15, 2, 0, time.Local)))
	assert.Equal(t, []events.Health{ok}, healths(r.settle()), "an old XID is history")

	r.stop()
	r.start().expectNoFault()

	// With its state damaged, the producer makes the same events again, which the stream and the recorder take for
	// duplicates. A new server shows them.
	r.stop()
	r.write(r.SpoolDir, map[string]string{"cards.json": `{"Cards": [`})
	r.Bus = testkit.Bus(t)
	r.faults = testkit.Events[*events.Fault](t, r.Bus, events.TypeFault)
	for i, again := range r.start().expectFaults(want...) {
		assert.Equal(t, fmt.Sprint(faults[i].ID, faults[i].TimeUnixUS), fmt.Sprint(again.ID, again.TimeUnixUS))
	}
}

func TestMemoryFaults(t *testing.T) {
	r := newRig(t, fakenvml.GPU{}).start()
	r.next()

	for _, step := range []struct{ keys, fault string }{
		{"ecc=2", "ecc hardware 2"},
		{"ecc=3", "ecc hardware 1"},
		{"ecc=none remap_pending=1", "row_remap hardware 1"},
		{"ecc=3 remap_failed=1", "row_remap hardware 2"},
	} {
		r.change(0, func(g *fakenvml.GPU) { g.Keys = step.keys })
		r.expectFaults(step.fault + " " + gpuID(0))
	}

	r.stop()
	assert.Equal(t, []events.Health{faulty}, healths(r.start().settle()))
	r.expectNoFault()

	r.change(0, func(g *fakenvml.GPU) { g.Keys = "" })
	r.expectFaults("recovered info null " + gpuID(0))
	r.untilHealth(ok)
}

func TestOnlyHarmfulThrottlingIsAFaultAndFlappingIsOne(t *testing.T) {
	// The card is idle and at its power cap, which are both normal.
	r := newRig(t, fakenvml.GPU{Keys: "throttle=0x5"}).start()
	assert.Equal(t, []events.Health{ok}, healths(r.next()))

	for range 2 {
		r.change(0, func(g *fakenvml.GPU) { g.Keys = "throttle=0x4c" })
		r.untilHealth(events.HealthThrottled)
		r.change(0, func(g *fakenvml.GPU) { g.Keys = "" })
		r.untilHealth(ok)
	}

	fault := r.expectFaults("throttled info 72 " + gpuID(0))[0]
	assert.Equal(t, "hardware slowdown, hardware thermal slowdown", fault.Detail)
	r.expectNoFault()
}

func TestAFullSpoolReportsItsGap(t *testing.T) {
	r := newRig(t, using(10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25))
	r.SpoolBytes = 64 << 10
	r.Interval = 10 * time.Millisecond

	r.nats.Stop()
	r.start()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Regexp(t, `\ngpuyard_producer_dropped_events_total [1-9]`, r.scrape())
	}, testkit.Patience, 20*time.Millisecond)

	r.nats.Start()
	r.stop() // what is left waits for the next run
	r.SpoolBytes = 0
	r.Bus = r.nats.Bus()
	r.start()

	gap := testkit.Receive(t, testkit.Events[*events.Fault](t, r.Bus, events.TypeFault))
	first := testkit.Receive(t, testkit.Events[*events.Measurement](t, r.Bus, events.TypeMeasurement))
	assert.Equal(t, events.FaultGap, gap.Kind)
	assert.Equal(t, *gap.Code+1, *first.Sequence, "the oldest went, and all were counted")
}
