package drm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// machine has one card, and reads it at steps of two seconds.
type machine struct {
	*testing.T
	Source
	now time.Time
}

func newMachine(t *testing.T, vendor string) *machine {
	m := &machine{
		T:      t,
		Source: Source{Sysfs: t.TempDir(), Proc: proc.FS(t.TempDir()), Timeout: time.Minute},
		now:    time.Now(),
	}
	m.writeAttribute("device/vendor", vendor)
	m.writeAttribute("device/uevent", "PCI_SLOT_NAME=0000:03:00.0")
	return m
}

func (m *machine) write(path, text string) {
	require.NoError(m, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(m, os.WriteFile(path, []byte(text+"\n"), 0o644))
}

func (m *machine) writeAttribute(name, text string) {
	m.write(m.Sysfs+"/class/drm/card0/"+name, text)
}

// writeFDInfo makes a process's descriptor stand for a client of the card.
func (m *machine) writeFDInfo(pid, fd, client int, fields string) {
	text := fmt.Sprintf("pos:\t0\ndrm-pdev:\t0000:03:00.0\ndrm-client-id:\t%d\n%s", client, fields)
	m.write(m.Proc.Path(pid, fmt.Sprint("fdinfo/", fd)), text)
}

func (m *machine) read() card.Card {
	m.now = m.now.Add(2 * time.Second)
	cards, err := m.Read(m.now)
	require.NoError(m, err)
	require.Len(m, cards, 1)
	return cards[0]
}

// expectProcesses reads the card, and compares its processes with a list in JSON.
func (m *machine) expectProcesses(want string) card.Card {
	m.Helper()
	c := m.read()
	got, err := json.Marshal(c.Processes)
	require.NoError(m, err)
	assert.JSONEq(m, want, string(got))
	return c
}

func TestAClientCountsOnce(t *testing.T) {
	m := newMachine(t, "0x1002")
	state := func(gfx, compute int) {
		shared := fmt.Sprintf("drm-memory-vram:\t4 KiB\ndrm-resident-vram:\t4 KiB\ndrm-memory-gtt:\t9 KiB\n"+
			"drm-engine-gfx:\t%d ns\ndrm-engine-compute:\t%d ns", gfx, compute)
		m.writeFDInfo(10, 3, 1, shared)
		m.writeFDInfo(10, 4, 1, shared)
		m.writeFDInfo(11, 3, 1, shared)
		m.writeFDInfo(10, 5, 2, "drm-memory-vram:\t1 MiB")
	}

	state(7e9, 0)
	m.expectProcesses(`[{"p":10,"m":1052672}]`)

	state(8e9, 2e8)
	m.expectProcesses(`[{"p":10,"m":1052672,"u":50}]`)

	// A counter that went back counts as no work.
	state(1, 1)
	m.expectProcesses(`[{"p":10,"m":1052672,"u":0}]`)
}

func TestIntelEngines(t *testing.T) {
	m := newMachine(t, "0x8086")
	state := func(n int) {
		const i915 = "drm-total-local0:\t8 KiB\ndrm-engine-video:\t%d ns\ndrm-engine-capacity-video:\t2"
		const xe = "drm-total-system:\t8 KiB\ndrm-cycles-rcs:\t%d\ndrm-total-cycles-rcs:\t%d"
		m.writeFDInfo(10, 3, 1, fmt.Sprintf(i915, n*1e9))
		m.writeFDInfo(11, 3, 2, fmt.Sprintf(xe, n*800, 5000+n*1000))
	}

	state(0)
	m.read()
	state(1)
	c := m.expectProcesses(`[{"p":10,"m":8192,"u":25},{"p":11,"u":80}]`)
	assert.Equal(t, new(80.0), c.Readings.Get(readings.Utilization), "the busiest engine")
}

func TestIntelRatesNeedCountersThatMove(t *testing.T) {
	m := newMachine(t, "0x8086")
	state := func(idleMS, microjoules string) card.Card {
		m.writeAttribute("gt/gt0/rc6_residency_ms", idleMS)
		m.writeAttribute("device/hwmon/hwmon1/energy1_input", "0")
		m.writeAttribute("device/hwmon/hwmon1/energy2_input", microjoules)
		return m.read()
	}

	state("1000", "5000000")
	c := state("2500", "65000000")
	assert.Equal(t, readings.Values{"compute_utilization": 25, "power_watts": 30, "energy_joules": 65}, c.Readings)

	for _, still := range []card.Card{state("2500", "65000000"), state("5", "1")} {
		assert.Nil(t, still.Readings.Get(readings.Utilization))
		assert.Nil(t, still.Readings.Get(readings.Power))
	}
}

func TestROCmJobsHaveMemoryAndNoUtilization(t *testing.T) {
	m := newMachine(t, "0x1002")
	kfd := m.Sysfs + "/class/kfd/kfd/"
	files := map[string]string{
		"topology/nodes/0/gpu_id":     "0",
		"topology/nodes/0/properties": "location_id 0",
		"topology/nodes/1/gpu_id":     "4242",
		"topology/nodes/1/properties": "location_id 768\ndomain 0",
		"topology/nodes/2/gpu_id":     "77",
		"topology/nodes/2/properties": "location_id 1024\ndomain 0",
		"proc/10/vram_4242":           "9000",
		"proc/11/vram_4242":           "5000",
		"proc/12/vram_4242":           "0",
		"proc/12/vram_77":             "1",
	}
	for name, text := range files {
		m.write(kfd+name, text)
	}

	m.writeFDInfo(10, 3, 1, "drm-memory-vram:\t1 KiB\ndrm-engine-gfx:\t0 ns")
	m.read()
	m.expectProcesses(`[{"p":10,"m":9000},{"p":11,"m":5000}]`)
}

func TestAReadThatHangsStallsItsCardAlone(t *testing.T) {
	m := newMachine(t, "0x1002")
	m.writeAttribute("device/gpu_busy_percent", "garbage")
	assert.Nil(t, m.read().Readings.Get(readings.Utilization))

	m.write(m.Sysfs+"/class/drm/card1/device/vendor", "0x1002")
	hung := make(chan sample, 1)
	m.pending[m.Sysfs+"/class/drm/card0"] = hung
	cards, err := m.Read(m.now)
	require.NoError(t, err)
	assert.Equal(t, []card.Silence{card.Stalled, ""}, []card.Silence{cards[0].Silence, cards[1].Silence})

	hung <- sample{}
	_, _ = m.Read(m.now) // it drops the late answer
	cards, err = m.Read(m.now)
	require.NoError(t, err)
	assert.Empty(t, cards[0].Silence)
}

func TestImpossibleReadingsAreUnknown(t *testing.T) {
	m := newMachine(t, "0x1002")
	m.writeAttribute("device/mem_info_vram_used", "9223372036854775807")
	m.writeAttribute("device/mem_info_vram_total", "9223372036854775807")
	m.writeAttribute("gt_act_freq_mhz", "4294967295")
	m.writeAttribute("device/hwmon/hwmon1/freq2_input", "4294967295000000")
	m.writeAttribute("device/hwmon/hwmon1/energy1_input", "1")
	m.read()

	m.writeAttribute("device/hwmon/hwmon1/energy1_input", "900000000000")
	assert.Equal(t, readings.Values{"energy_joules": 900_000}, m.read().Readings)
}
