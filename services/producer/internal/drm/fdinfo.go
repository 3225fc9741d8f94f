package drm

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// client is one opening of a card. Several descriptors, in several processes, can stand for it.
type client struct{ pci, id string }

// engine is a class of engine's counters: busy out of total, where a total of 0 means nanoseconds of the wall clock.
type engine struct{ busy, total, capacity float64 }

type usage struct {
	memory  *int64
	engines map[string]engine
}

// clients follows the processes that have a card open.
type clients struct {
	files map[int]*openFiles // by PID, for every process
	last  map[client]usage
	at    time.Time
}

type openFiles struct {
	fds []string
	due time.Time
	age int
}

// load is the busy share of each class of engine, in percent.
type load map[string]float64

// busiest is nil until a counter has been seen twice.
func (l load) busiest() *float64 {
	if len(l) == 0 {
		return nil
	}
	return new(min(100, slices.Max(slices.Collect(maps.Values(l)))))
}

// cardUse is what the processes do on one card.
type cardUse struct {
	load   load
	loads  map[int]load
	memory map[int]*int64
}

func (u *cardUse) apply(c *card.Card) {
	if u == nil {
		return
	}
	for _, pid := range slices.Sorted(maps.Keys(u.loads)) {
		c.Processes = append(c.Processes, card.Process{PID: pid, Memory: u.memory[pid], Utilization: u.loads[pid].busiest()})
	}
	// Intel's sleep counter stands still under full load, and then the engines' times are all there is.
	if busy := u.load.busiest(); c.Readings.Get(readings.Utilization) == nil && busy != nil && *busy > 0 {
		c.Readings.Set(readings.Utilization, busy)
	}
}

// read returns the use of each card by PCI address. A client counts once, for the lowest PID that holds it.
func (c *clients) read(fs proc.FS, now time.Time, rescan time.Duration) map[string]*cardUse {
	uses, current := map[string]*cardUse{}, map[client]usage{}
	for _, pid := range c.scan(fs, now, rescan) {
		for _, fd := range c.files[pid].fds {
			key, use := parseFDInfo(string(fs.Read(pid, "fdinfo/"+fd)))
			if _, counted := current[key]; counted || key.id == "" {
				continue
			}
			current[key] = use
			if uses[key.pci] == nil {
				uses[key.pci] = &cardUse{load: load{}, loads: map[int]load{}, memory: map[int]*int64{}}
			}
			uses[key.pci].add(pid, use, c.last[key], now.Sub(c.at))
		}
	}
	c.last, c.at = current, now
	return uses
}

func (u *cardUse) add(pid int, now, before usage, elapsed time.Duration) {
	if u.loads[pid] == nil {
		u.loads[pid] = load{}
	}
	if sum := u.memory[pid]; sum == nil {
		u.memory[pid] = now.memory
	} else if now.memory != nil {
		u.memory[pid] = new(*sum + *now.memory)
	}
	for name, e := range now.engines {
		earlier, seen := before.engines[name]
		span := float64(elapsed)
		if e.total > 0 {
			span = e.total - earlier.total
		}
		if seen && span > 0 {
			share := 100 * max(0, e.busy-earlier.busy) / span / max(1, e.capacity)
			u.load[name] += share
			u.loads[pid][name] += share
		}
	}
}

// scan returns the PIDs that have a card open. Listing descriptors is costly, so only young processes are listed each time.
func (c *clients) scan(fs proc.FS, now time.Time, rescan time.Duration) (pids []int) {
	const young = 3
	files := make(map[int]*openFiles, len(c.files))
	for _, pid := range fs.PIDs() {
		f := c.files[pid]
		if f == nil {
			f = &openFiles{}
		}
		if f.age++; f.age <= young || !now.Before(f.due) {
			f.fds, f.due = cardFiles(fs, pid), now.Add(rescan)
		}
		if files[pid] = f; len(f.fds) > 0 {
			pids = append(pids, pid)
		}
	}
	c.files = files
	return pids
}

func cardFiles(fs proc.FS, pid int) (fds []string) {
	linked := false
	fs.Links(pid, func(fd, target string) {
		if linked = true; strings.HasPrefix(target, "/dev/dri/") {
			fds = append(fds, fd)
		}
	})
	if linked {
		return fds
	}
	// The links need the right to list fd/, which is stricter than that of fdinfo/.
	return slices.DeleteFunc(proc.Names(fs.Path(pid, "fdinfo")), func(fd string) bool {
		return !strings.Contains(string(fs.Read(pid, "fdinfo/"+fd)), "drm-client-id")
	})
}

func parseFDInfo(text string) (client, usage) {
	fields := pairs(text, ":")
	use := usage{engines: map[string]engine{}, memory: deviceMemory(fields)}
	for key, value := range fields {
		name, timed := strings.CutPrefix(key, "drm-engine-")
		if !timed {
			if name, timed = strings.CutPrefix(key, "drm-cycles-"); !timed || amount(fields["drm-total-cycles-"+name]) == 0 {
				continue
			}
		}
		if !strings.HasPrefix(name, "capacity-") {
			use.engines[name] = engine{amount(value), amount(fields["drm-total-cycles-"+name]), amount(fields["drm-engine-capacity-"+name])}
		}
	}
	return client{fields["drm-pdev"], fields["drm-client-id"]}, use
}

// deviceMemory sums the regions on the card, under the first of the names that drivers have had for it.
func deviceMemory(fields map[string]string) *int64 {
	for _, prefix := range []string{"drm-resident-", "drm-memory-", "drm-total-"} {
		sum, found := 0.0, false
		for key, value := range fields {
			if strings.HasPrefix(key, prefix+"vram") || strings.HasPrefix(key, prefix+"local") {
				sum, found = sum+amount(value), true
			}
		}
		if found && sum <= 1<<50 {
			return new(int64(sum))
		}
	}
	return nil
}

var units = map[string]float64{"": 1, "ns": 1, "KiB": 1 << 10, "kB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}

func amount(value string) float64 {
	digits, unit, _ := strings.Cut(value, " ")
	n, _ := strconv.ParseUint(digits, 10, 64)
	return float64(n) * units[unit]
}
