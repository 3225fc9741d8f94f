package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

const (
	shownGPUs    = 8 // in a decision
	shownHolders = 8 // of one GPU
	toldGPUs     = 4 // in a reason's text
	toldHolders  = 3
)

func size(bytes int64) string { return units.FormatSize(bytes) }

func where(name string) string {
	if name == AnyNode {
		return "the fleet"
	}
	return "node " + name
}

func (c *Claim) wish() string {
	switch {
	case c.Whole && c.GPUCount == 1:
		return "a whole GPU" + c.atLeast()
	case c.Whole:
		return fmt.Sprintf("%d whole GPUs%s", c.GPUCount, c.atLeast())
	case c.GPUCount == 1:
		return size(c.Bytes)
	}
	return fmt.Sprintf("%s on each of %d GPUs", size(c.Bytes), c.GPUCount)
}

func (c *Claim) atLeast() string {
	if c.Bytes == 0 {
		return ""
	}
	return " of " + size(c.Bytes) + " or more"
}

// neverFits says why no amount of waiting would help c, or nothing if it might.
func (b *Book) neverFits(c *Claim, now time.Time) string {
	limit := b.settings.UserCapBytes
	if c.MigrationID != "" {
		limit = 0
	}
	if limit > 0 && c.totalBytes() > limit {
		return fmt.Sprintf("%s is more than the cap of %s for one user: ask for less, or have the operator raise --user-cap", c.wish(), size(limit))
	}
	from, to := b.span(c.Node)
	var s survey
	for _, n := range b.sorted[from:to] {
		if n.seen == nil && n.Measured || s.add(n, c, limit) >= c.GPUCount {
			return ""
		}
	}
	if (c.Node == AnyNode || !s.measured) && now.Sub(b.opened) < meetFleet {
		return ""
	}
	return s.verdict(c, b.settings)
}

// survey sums up GPUs as they would be with no job on them.
type survey struct {
	measured, simulated, overCap bool
	gpus                         int
	largest                      int64
}

// add returns how many of n's GPUs might one day suit c.
func (s *survey) add(n *node, c *Claim, limit int64) (suit int) {
	s.measured = s.measured || n.seen != nil
	s.simulated = s.simulated || n.simulated() && !c.AllowSimulated
	for _, g := range n.gpus {
		if !n.eligible(c, g.GPU) || g.HasSlices {
			continue
		}
		s.gpus, s.largest = s.gpus+1, max(s.largest, g.capacity)
		silent := g.MemoryTotalBytes == nil && !g.Healthy()
		if c.Whole && limit > 0 && g.capacity*int64(c.GPUCount) > limit {
			s.overCap = true
		} else if silent || g.capacity >= max(c.Bytes, 1) {
			suit++
		}
	}
	return suit
}

func (s *survey) verdict(c *Claim, settings Settings) string {
	place := where(c.Node)
	switch {
	case !s.measured:
		return "no measurement has come from " + place + ": start gpuyard producer there, or give the name that it uses with --node"
	case s.gpus == 0 && s.simulated:
		return place + " has only simulated GPUs: pass --allow-simulated to use them"
	case s.gpus < c.GPUCount && len(c.Named) > 0:
		return fmt.Sprintf("%s has no usable GPU for some of %s: gpuyard queue --free lists its GPUs", place, strings.Join(c.Named, ", "))
	case s.gpus == 0:
		return place + " has no GPU that the job could use: gpuyard doctor on the node shows what its producer sees"
	case s.overCap:
		return fmt.Sprintf("%s is more than the cap of %s for one user: ask for less with --memory", c.wish(), size(settings.UserCapBytes))
	case s.largest == 0:
		return fmt.Sprintf("no GPU of %s reports more memory than the headroom of %s, and unknown memory is never granted", place, size(settings.HeadroomBytes))
	}
	return fmt.Sprintf("%s can never fit: %s has %d usable GPU(s), and the largest gives %s (%d bytes) after %s of headroom: ask for less",
		c.wish(), place, s.gpus, size(s.largest), s.largest, size(settings.HeadroomBytes))
}

// shortage says why c cannot be granted now: how much is free where, and who holds the rest.
func (b *Book) shortage(c *Claim, t turn, now time.Time) grants.Decision {
	d := grants.Decision{GPUs: b.roomiest(c, now)}
	switch {
	case t.capped:
		d.Reason = fmt.Sprintf("%s holds %s, and %s more, after that user's earlier requests, would pass the cap of %s",
			c.UserName, size(b.held[c.UserName]), c.wish(), size(b.settings.UserCapBytes))
		return d
	case len(d.GPUs) == 0:
		d.Reason = "no measurement of a usable GPU has come from " + where(c.Node) + ": check that gpuyard producer runs there"
		return d
	case t.yields:
		d.Reason = fmt.Sprintf("the room for %s is kept for the %d request(s) ahead in the queue", c.wish(), t.position-1)
	default:
		d.Reason = fmt.Sprintf("%s has no room for %s", where(c.Node), c.wish())
	}
	for _, room := range d.GPUs[:min(len(d.GPUs), toldGPUs)] {
		d.Reason += "; " + describeRoom(room)
	}
	return d
}

// roomiest describes the GPUs with the most free memory among those that c could use.
func (b *Book) roomiest(c *Claim, now time.Time) (rooms []grants.Room) {
	type spot struct {
		node *node
		gpu  *gpu
		free int64
	}
	var top []spot
	from, to := b.span(c.Node)
	for i := from; i < to; i++ {
		if len(top) == shownGPUs && b.bounds[i].mostFree <= top[shownGPUs-1].free {
			continue
		}
		for n, j := b.sorted[i], 0; j < len(n.gpus); j++ {
			s := spot{n, &n.gpus[j], n.gpus[j].free}
			if s.gpu.closed != "" || !n.fresh(now) {
				s.free = -1
			}
			if n.eligible(c, s.gpu.GPU) {
				top = append(top, s)
			}
		}
		slices.SortStableFunc(top, func(a, b spot) int { return cmp.Compare(b.free, a.free) })
		top = top[:min(len(top), shownGPUs)]
	}
	for _, s := range top {
		rooms = append(rooms, s.node.room(s.gpu.GPUID, now))
	}
	return rooms
}

func (n *node) room(gpuID string, now time.Time) grants.Room {
	room := grants.Room{GPUID: gpuID, Simulated: n.simulated(), Holders: []grants.Holder{}}
	g := n.gpu(gpuID)
	if g == nil {
		room.Closed = "not measured"
		return room
	}
	room.TotalBytes, room.Closed, room.Holders = g.MemoryTotalBytes, g.closed, n.holders(g.GPU)
	if room.Closed == "" && !n.fresh(now) {
		room.Closed = fmt.Sprintf("last measured %v ago", now.Sub(n.seen.Measurement.Time()).Round(time.Second))
	}
	if room.Closed == "" {
		room.FreeBytes = new(g.free)
	}
	return room
}

// holders lists a device's grants, then its other processes by workload, then use that no process accounts for.
func (n *node) holders(d *fleet.GPU) []grants.Holder {
	holders, granted := []grants.Holder{}, map[string]bool{}
	for _, c := range n.Grants {
		if c.holds(d.GPUID) {
			used, _ := use(d, c.GrantID)
			holders, granted[c.GrantID] = append(holders, grants.Holder{GrantID: c.GrantID, UserName: c.UserName, Workload: c.Workload, Bytes: max(c.Bytes, used)}), true
		}
	}
	var listed int64
	for _, p := range d.Processes {
		if listed += memoryOf(p); !granted[text(p.GrantID)] {
			holders = addUse(holders, grants.Holder{UserName: text(p.UserName), Workload: text(p.Workload), Bytes: memoryOf(p)})
		}
	}
	if d.MemoryUsed != nil && int64(*d.MemoryUsed) > listed {
		holders = addUse(holders, grants.Holder{Bytes: int64(*d.MemoryUsed) - listed})
	}
	slices.SortStableFunc(holders, func(a, b grants.Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return holders[:min(len(holders), shownHolders)]
}

func addUse(holders []grants.Holder, use grants.Holder) []grants.Holder {
	for i, h := range holders {
		if h.GrantID == "" && h.Workload == use.Workload && h.UserName == use.UserName {
			holders[i].Bytes += use.Bytes
			return holders
		}
	}
	if use.Bytes == 0 {
		return holders
	}
	return append(holders, use)
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return tidy(*s)
}

func describeRoom(room grants.Room) string {
	if room.Closed != "" {
		return room.GPUID + " is closed: " + tidy(room.Closed)
	}
	told := fmt.Sprintf("%s has %s free of %s", room.GPUID, size(*room.FreeBytes), size(*room.TotalBytes))
	var holders []string
	for _, h := range room.Holders[:min(len(room.Holders), toldHolders)] {
		how := "uses %s outside any grant"
		if h.GrantID != "" {
			how = "holds %s"
		}
		holders = append(holders, cmp.Or(h.Workload, h.UserName, "an unknown owner")+" "+fmt.Sprintf(how, size(h.Bytes)))
	}
	if len(holders) > 0 {
		told += " (" + strings.Join(holders, ", ") + ")"
	}
	return told
}
