package drm

import (
	"maps"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// sample is a card's files at one time.
type sample struct {
	card   card.Card
	at     time.Time
	idleMS *int64 // Intel: the time that the render engines have slept
}

func readSample(dir string, id card.Identity, now time.Time) sample {
	device := dir + "/device"
	c := card.Card{Identity: id}
	c.Readings.Set(readings.Utilization, scaled(number(device, "gpu_busy_percent"), 1))
	c.Readings.Set(readings.MemoryCopy, scaled(number(device, "mem_busy_percent"), 1))
	c.Readings.Set(readings.MemoryUsed, scaled(number(device, "mem_info_vram_used"), 1))
	c.Readings.Set(readings.MemoryTotal, scaled(number(device, "mem_info_vram_total"), 1))
	c.Readings.Set(readings.SMClock, scaled(number(dir, "gt_act_freq_mhz", "device/tile0/gt0/freq0/act_freq"), 1))
	if used, total := c.Readings.Get(readings.MemoryUsed), c.Readings.Get(readings.MemoryTotal); used != nil && total != nil {
		c.Readings.Set(readings.MemoryFree, new(*total-*used))
	}
	if count, err := strconv.ParseInt(pairs(text(device, "ras/umc_err_count"), ":")["ue"], 10, 64); err == nil {
		c.UncorrectedECC = &count
	}
	if names := proc.Names(device + "/hwmon"); len(names) > 0 {
		readSensors(device+"/hwmon/"+names[0], &c)
	}
	return sample{card: c, at: now, idleMS: number(dir, "gt/gt0/rc6_residency_ms", "device/tile0/gt0/gtidle/idle_residency_ms")}
}

func readSensors(hwmon string, c *card.Card) {
	// The first sensor is AMD's edge and i915's package; xe has no first, and its package is the second.
	c.Readings.Set(readings.Temperature, scaled(number(hwmon, "temp1_input", "temp2_input"), 1e3))
	c.Readings.Set(readings.Power, scaled(number(hwmon, "power1_average", "power1_input"), 1e6))
	c.Readings.Set(readings.PowerLimit, scaled(positive(hwmon, "power1_cap", "power1_max"), 1e6))
	// Some xe boards leave the card's counter at 0, and count for the package only.
	c.Readings.Set(readings.Energy, scaled(positive(hwmon, "energy1_input", "energy2_input"), 1e6))
	if hertz := number(hwmon, "freq1_input"); hertz != nil {
		c.Readings.Set(readings.SMClock, new(float64(*hertz/1e6)))
	}
	if hertz := number(hwmon, "freq2_input"); hertz != nil {
		c.Readings.Set(readings.MemoryClock, new(float64(*hertz/1e6)))
	}
}

func positive(dir string, names ...string) *int64 {
	for _, name := range names {
		if n := number(dir, name); n != nil && *n > 0 {
			return n
		}
	}
	return nil
}

func scaled(n *int64, divisor float64) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n) / divisor)
}

// since returns the card with the rates that follow from its counters. A counter that stands still gives none.
func (s sample) since(before sample) card.Card {
	c, seconds := s.card, s.at.Sub(before.at).Seconds()
	c.Readings = maps.Clone(c.Readings)
	if before.at.IsZero() || seconds <= 0 || c.PCI != before.card.PCI {
		return c
	}
	joules, joulesBefore := c.Readings.Get(readings.Energy), before.card.Readings.Get(readings.Energy)
	if c.Readings.Get(readings.Power) == nil && joules != nil && joulesBefore != nil && *joules > *joulesBefore {
		c.Readings.Set(readings.Power, new((*joules-*joulesBefore)/seconds))
	}
	if c.Readings.Get(readings.Utilization) == nil && s.idleMS != nil && before.idleMS != nil && *s.idleMS > *before.idleMS {
		c.Readings.Set(readings.Utilization, new(max(0, 100-float64(*s.idleMS-*before.idleMS)/seconds/10)))
	}
	return c
}

// addROCm adds the compute processes, which the kernel driver lists apart. They show no engine time.
func (s *Source) addROCm(c *card.Card) {
	root := filepath.Join(s.Sysfs, "class", "kfd", "kfd")
	if c.Vendor != card.AMD {
		return
	}
	for _, id := range kfdIDs(root, c.PCI) {
		for _, pid := range proc.Numbers(root + "/proc") {
			if memory := positive(root+"/proc/"+strconv.Itoa(pid), "vram_"+id); memory != nil {
				addCompute(c, pid, *memory)
			}
		}
	}
}

func addCompute(c *card.Card, pid int, memory int64) {
	for i := range c.Processes {
		if p := &c.Processes[i]; p.PID == pid {
			if p.Memory == nil || *p.Memory < memory { // newer kernels count the same buffers in fdinfo
				p.Memory = &memory
			}
			if p.Utilization != nil && *p.Utilization == 0 {
				p.Utilization = nil
			}
			return
		}
	}
	c.Processes = append(c.Processes, card.Process{PID: pid, Memory: &memory})
}

// kfdIDs finds a card's ids in the compute topology, which places it by PCI domain, bus and device.
func kfdIDs(root, pci string) (ids []string) {
	parts := strings.FieldsFunc(pci, func(r rune) bool { return r == ':' || r == '.' })
	if len(parts) != 4 {
		return nil
	}
	hex := func(text string) int64 { n, _ := strconv.ParseInt(text, 16, 64); return n }
	for _, node := range proc.Names(root + "/topology/nodes") {
		dir := root + "/topology/nodes/" + node
		properties := pairs(text(dir, "properties"), " ")
		location, err := strconv.ParseInt(properties["location_id"], 10, 64)
		domain, _ := strconv.ParseInt(properties["domain"], 10, 64)
		if id := text(dir, "gpu_id"); err == nil && id != "0" && domain == hex(parts[0]) && location>>3 == hex(parts[1])<<5|hex(parts[2]) {
			ids = append(ids, id)
		}
	}
	return ids
}
