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

// How many GPUs, and how many holders of each, a decision lists in its fields and names in its reason.
const (
	maxListedGPUs    = 8
	maxListedHolders = 8
	maxReasonGPUs    = 4
	maxReasonHolders = 3
)

func size(bytes int64) string { return units.FormatSize(bytes) }

func describeNode(name string) string {
	if name == AnyNode {
		return "the fleet"
	}
	return "node " + name
}

// describe says what c asks for, such as "2 whole GPUs" or "6 GiB".
func (c *Claim) describe() string {
	if c.Model != "" {
		return fmt.Sprintf("%s of the model %q", c.describeSize(), c.Model)
	}
	return c.describeSize()
}

func (c *Claim) describeSize() string {
	atLeast := ""
	if c.Whole && c.Bytes != 0 {
		atLeast = " of " + size(c.Bytes) + " or more"
	}

	switch {
	case c.Whole && c.GPUCount == 1:
		return "a whole GPU" + atLeast
	case c.Whole:
		return fmt.Sprintf("%d whole GPUs%s", c.GPUCount, atLeast)
	case c.GPUCount == 1:
		return size(c.Bytes)
	}
	return fmt.Sprintf("%s on each of %d GPUs", size(c.Bytes), c.GPUCount)
}

// explainShortage says why c cannot be granted now: how much is free where, and who holds the rest.
// The reason gives the cause first, and figures that change with each measurement only after a semicolon.
// The caller fills in the decision's State.
func (s *State) explainShortage(c *Claim, outcome queueOutcome, now time.Time) grants.Decision {
	d := grants.Decision{GPUs: s.emptiestGPUs(c, now)}
	n := s.nodes[c.Node]
	closed, inService := n.closedGPUs(c, now)

	switch {
	case outcome.overCap:
		d.Reason = fmt.Sprintf("%s holds %s, and %s more, after that user's earlier requests, would pass the cap of %s",
			c.UserName, size(s.heldByUser[c.UserName]), c.describe(), size(s.settings.UserCapBytes))
		return d
	case len(d.GPUs) == 0:
		d.Reason = "no measurement of a usable GPU has come from " + describeNode(c.Node) +
			": check that gpuyard producer runs there"
		return d
	case outcome.blockedByQueue:
		d.Reason = fmt.Sprintf("the room for %s is kept for the %d request(s) ahead in the queue",
			c.describe(), outcome.position-1)
	case n != nil && n.latest != nil && !n.fresh(now):
		d.Reason = describeNode(c.Node) + " has fallen silent: check that gpuyard producer runs there"
	case len(closed) > 0 && inService < c.GPUCount:
		d.Reason = fmt.Sprintf("%s has too few GPUs in service for %s", describeNode(c.Node), c.describe())
	default:
		d.Reason = fmt.Sprintf("%s has no room for %s", describeNode(c.Node), c.describe())
	}

	for _, room := range closed {
		d.Reason += ", and " + s.describeRoom(room)
	}
	for _, room := range firstN(d.GPUs, maxReasonGPUs) {
		if !slices.ContainsFunc(closed, func(named grants.Room) bool { return named.GPUID == room.GPUID }) {
			d.Reason += "; " + s.describeRoom(room)
		}
	}
	return d
}

// closedGPUs looks at those of n's GPUs that are large enough for c, or may be. It describes the first few that are
// closed, broken ones first, and counts the open ones. It finds none on a node that is unknown or silent.
func (n *node) closedGPUs(c *Claim, now time.Time) (closed []grants.Room, open int) {
	if n == nil || !n.fresh(now) {
		return nil, 0
	}

	var broken, others []grants.Room
	for _, g := range n.gpus {
		tooSmall := g.MemoryTotalBytes != nil && g.capacity < c.minBytes()
		switch {
		case tooSmall || !n.eligible(c, g.GPU):
		case g.open():
			open++
		case g.Broken():
			broken = append(broken, n.room(g.GPUID, now))
		default:
			others = append(others, n.room(g.GPUID, now))
		}
	}
	return firstN(slices.Concat(broken, others), maxReasonGPUs), open
}

// emptiestGPUs describes the GPUs with the most free memory among those that c could use. Closed ones come last.
func (s *State) emptiestGPUs(c *Claim, now time.Time) []grants.Room {
	type candidate struct {
		node *node
		gpu  *gpu
		free int64 // -1 if the GPU is closed or stale
	}

	var top []candidate
	from, to := s.nodeRange(c.Node)
	for i := from; i < to; i++ {
		if len(top) == maxListedGPUs && s.bounds[i].mostFree <= top[maxListedGPUs-1].free {
			continue // None of this node's GPUs would make the list.
		}

		n := s.sorted[i]
		for j := range n.gpus {
			g := &n.gpus[j]
			if !n.eligible(c, g.GPU) {
				continue
			}
			free := g.free
			if !g.open() || !n.fresh(now) {
				free = -1
			}
			top = append(top, candidate{node: n, gpu: g, free: free})
		}
		slices.SortStableFunc(top, func(a, b candidate) int { return cmp.Compare(b.free, a.free) })
		top = firstN(top, maxListedGPUs)
	}

	var rooms []grants.Room
	for _, chosen := range top {
		rooms = append(rooms, chosen.node.room(chosen.gpu.GPUID, now))
	}
	return rooms
}

// room describes a GPU for a client: what it has free or why it is closed, and who holds its memory.
func (n *node) room(gpuID string, now time.Time) grants.Room {
	room := grants.Room{GPUID: gpuID, Simulated: n.simulated(), Holders: []grants.Holder{}}
	g := n.findGPU(gpuID)
	if g == nil {
		room.Closed = "not measured"
		return room
	}

	room.TotalBytes = g.MemoryTotalBytes
	room.Holders = n.holders(g.GPU)
	switch {
	case !g.open():
		room.Closed = g.whyClosed
	case !n.fresh(now):
		room.Closed = g.Judge(now).Closed
	case g.whyTaken != "":
		room.Closed = g.whyTaken
	default:
		room.FreeBytes = new(g.free)
	}
	return room
}

// holders lists the largest users of a device's memory: its grants, its other processes by workload,
// and use that no process accounts for.
func (n *node) holders(device *fleet.GPU) []grants.Holder {
	holders := []grants.Holder{}
	granted := map[string]bool{}
	for _, c := range n.Grants {
		if !c.holds(device.GPUID) {
			continue
		}
		used, _ := usedByGrant(device, c.GrantID)
		holders = append(holders, grants.Holder{
			GrantID:  c.GrantID,
			UserName: c.UserName,
			Workload: c.Workload,
			Bytes:    max(c.Bytes, used),
		})
		granted[c.GrantID] = true
	}

	var usedByProcesses int64
	for _, p := range device.Processes {
		usedByProcesses += memoryOf(p)
		if !granted[sanitizeOptional(p.GrantID)] {
			holders = addUngrantedUse(holders, grants.Holder{
				UserName: sanitizeOptional(p.UserName),
				Workload: sanitizeOptional(p.Workload),
				Bytes:    memoryOf(p),
			})
		}
	}
	switch {
	case device.MemoryUsed == nil:
	case !device.ProcessesKnown():
		holders = addUngrantedUse(holders, grants.Holder{Bytes: n.useWithoutProcesses(device).outside})
	case int64(*device.MemoryUsed) > usedByProcesses:
		holders = addUngrantedUse(holders, grants.Holder{Bytes: int64(*device.MemoryUsed) - usedByProcesses})
	}

	slices.SortStableFunc(holders, func(a, b grants.Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return firstN(holders, maxListedHolders)
}

// addUngrantedUse adds use outside grants to the holder with the same workload and user, or to a new one.
func addUngrantedUse(holders []grants.Holder, use grants.Holder) []grants.Holder {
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

func sanitizeOptional(text *string) string {
	if text == nil {
		return ""
	}
	return sanitize(*text)
}

func (s *State) describeRoom(room grants.Room) string {
	if room.Closed != "" {
		return room.GPUID + " is closed: " + sanitize(room.Closed)
	}

	var holders []string
	for _, h := range firstN(room.Holders, maxReasonHolders) {
		holders = append(holders, s.describeHolder(h))
	}

	text := fmt.Sprintf("%s has %s free of %s", room.GPUID, size(*room.FreeBytes), size(*room.TotalBytes))
	if len(holders) > 0 {
		text += " (" + strings.Join(holders, ", ") + ")"
	}
	return text
}

func (s *State) describeHolder(h grants.Holder) string {
	owner := cmp.Or(h.Workload, h.UserName, "an unknown owner")
	if h.GrantID == "" {
		return fmt.Sprintf("%s uses %s outside any grant", owner, size(h.Bytes))
	}

	text := fmt.Sprintf("%s holds %s", owner, size(h.Bytes))
	if c := s.nodeOfGrant[h.GrantID].findClaim(h.GrantID); c != nil && c.KeptBy != nil {
		text += fmt.Sprintf(" for its process %d, %s", c.KeptBy.PID, c.KeptBy.Name)
	}
	return text
}

// firstN returns the first n items, or all if there are fewer.
func firstN[T any](items []T, n int) []T { return items[:min(len(items), n)] }
