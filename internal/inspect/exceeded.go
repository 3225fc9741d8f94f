package inspect

import (
	"cmp"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// withinFor is how long a job must keep within its grant to end a finding.
const withinFor = 30 * time.Second

// excess is how a job's use has compared with its grant.
type excess struct {
	// overUS is the last time at which it was above, with these bytes on this GPU.
	overUS int64
	bytes  float64
	gpuID  string
	// withinUS is the last time at which it was measured within its grant on some GPU.
	withinUS int64
}

func (e *excess) isOver() bool { return e.withinUS-e.overUS < withinFor.Microseconds() }

// noteUse compares a GPU's processes with the grant. Admission reports an excess only as it grows, and never its end.
func (gr *grant) noteUse(g *gpu, timeUS int64) {
	var used mean
	unknown := false
	for _, p := range g.Processes {
		if optional.OrZero(p.GrantID) == gr.id {
			used.add(number(p.MemoryUsed))
			unknown = unknown || p.MemoryUsed == nil
		}
	}

	e := &gr.excess
	switch {
	case fleet.ExceedsGrant(int64(used.sum), gr.bytes, gr.whole):
		if timeUS > e.overUS || used.sum > e.bytes {
			e.overUS = max(e.overUS, timeUS)
			e.bytes = used.sum
			e.gpuID = g.GPUID
		}
	case !unknown:
		e.withinUS = timeUS
	}
}

// noteExceeded takes admission's word, which stands where the sample behind it was not seen.
func (gr *grant) noteExceeded(e *events.Grant) {
	if e.TimeUnixUS-gr.excess.overUS > withinFor.Microseconds() {
		gr.excess.overUS = e.TimeUnixUS
		gr.excess.bytes = number(e.PeakUsedBytes)
		gr.excess.gpuID = ""
	}
}

func (c *check) findExceeded() {
	recentUS := c.now.Add(-fleet.MaxSkew).UnixMicro()
	for _, gr := range c.grants.byID {
		if gr.excess.overUS < recentUS || !gr.excess.isOver() {
			continue
		}
		if !c.isOpen(subject{kind: events.FindingExceeded, simulated: gr.simulated, workload: gr.workload}) {
			c.offer(c.exceededFinding(gr))
		}
	}
}

func (c *check) exceededFinding(gr *grant) *events.Finding {
	f := &events.Finding{
		Kind:        events.FindingExceeded,
		Node:        gr.node,
		GPUIDs:      gr.gpuIDs,
		SinceUnixUS: gr.excess.overUS,
		Advice:      "Other jobs there may run out of memory. Have it use less, or start it again with a larger grant.",
	}
	f.Simulated = gr.simulated
	if gr.excess.gpuID != "" {
		f.GPUIDs = []string{gr.excess.gpuID}
	}

	owner := c.describe(jobKey{gr.workload, gr.simulated}, gr.user)
	owner.Name = cmp.Or(owner.Name, gr.name)
	setOwner(f, owner)

	where := "a GPU of " + gr.node
	if len(f.GPUIDs) == 1 {
		where = c.gpuName(f.GPUIDs[0])
	}
	used := "more"
	if isKnown(gr.excess.bytes) {
		used = units.FormatSize(int64(gr.excess.bytes))
	}
	f.Summary = fmt.Sprintf("%s was granted %s, and holds %s on %s.", nameOf(owner), units.FormatSize(gr.bytes), used, where)

	addComparison(f, keyMemoryUsed, gr.excess.bytes, ofGrant, float64(gr.bytes))
	return f
}

func (c *check) exceededResolution(f *events.Finding) string {
	gr := c.grants.find(firstGPU(f), optional.OrZero(f.Workload))
	switch {
	case gr == nil:
		return "The grant has ended."
	case !gr.excess.isOver() && gr.excess.withinUS > f.SinceUnixUS:
		return "The job is within its grant again."
	}
	return ""
}
