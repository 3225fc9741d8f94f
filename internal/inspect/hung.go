package inspect

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// A kernel that waits for ever, as a collective does for a rank that never comes, keeps utilisation at 100%. It takes
// a few multiprocessors, moves no memory, and draws little more power than an idle card.
const (
	// spinningPercent is the least utilisation of a GPU that spins. Under pinnedPercent its kernels do end, as small ones
	// do, so it takes SM activity of next to nothing.
	spinningPercent = 90
	pinnedPercent   = 96

	// Memory is still under stillPercent of copying, and under stillTensorPercent of tensor activity.
	stillPercent       = 3
	stillTensorPercent = 1

	// SM activity under these says that nothing is computed. A collective can spin on a quarter of the multiprocessors,
	// but so can light work, so the limit depends on what the memory does.
	smWhileStill   = 25
	smWhileUnknown = 10
	smWhileMoving  = 5

	// Power says so under a share of what the job drew at work, or of the card's rating. A server that decodes a few
	// requests draws little too, and only its memory shows that it works.
	shareOfWorking        = 0.45
	shareOfWorkingUnknown = 0.35
	shareOfRating         = 0.30

	// hangSlack is how far past its limit a reading must be to end a hang.
	hangSlack = 1.25
)

// activity is what a GPU did over a round.
type activity int

const (
	unclear activity = iota
	resting
	spinning
	computing
)

// activityOf judges a round's figures. slack widens every limit.
func activityOf(f figures, wattsLimit, slack float64) activity {
	hasGaps := f[utilization] < pinnedPercent/slack
	moving := hasGaps || f[memoryCopy] >= stillPercent*slack || f[tensorActive] >= stillTensorPercent*slack

	var computes bool
	switch {
	case !isKnown(f[utilization]):
		return unclear
	case f[utilization] < fleet.IdleBelowPercent*slack:
		return resting
	case f[utilization] < spinningPercent/slack:
		return computing
	case isKnown(f[smActive]):
		computes = f[smActive] >= smLimit(f, moving)*slack
	case moving:
		return computing
	case isKnown(f[watts]) && wattsLimit > 0:
		computes = f[watts] >= wattsLimit*slack
	default:
		return unclear
	}

	if computes {
		return computing
	}
	return spinning
}

func smLimit(f figures, moving bool) float64 {
	switch {
	case moving:
		return smWhileMoving
	case isKnown(f[memoryCopy]):
		return smWhileStill
	}
	return smWhileUnknown
}

// wattsLimit is the power under which the GPU computes nothing, or 0 if there is nothing to go by.
func (h *holding) wattsLimit() float64 {
	share := shareOfWorking
	if !isKnown(h.last[memoryCopy]) {
		share = shareOfWorkingUnknown
	}
	return max(share*h.workingWatts, shareOfRating*ratedWatts(h.gpu.GPU))
}

func (h *holding) activity() activity {
	limit := 0.0
	if h.last[utilization] >= spinningPercent && !isKnown(h.last[smActive]) {
		limit = h.wattsLimit()
	}
	return activityOf(h.last, limit, 1)
}

// judgeActivity says what the job did in the round. It spins if a GPU does, and each other one is known to spin or
// rest. While one computes, the others may only be waiting for it.
func (j *job) judgeActivity() {
	var count [computing + 1]int
	for _, h := range j.holdings {
		count[h.activity()]++

		// One wild sample must not make all later work look like none, so it takes two rounds to raise the mark.
		if sustained := min(h.last[watts], h.previousWatts); sustained > h.workingWatts {
			h.workingWatts = sustained
		}
		h.previousWatts = h.last[watts]
	}

	switch {
	case count[computing] > 0:
		j.did = computing
	case count[unclear] > 0:
		j.did = unclear
	case count[spinning] > 0:
		j.did = spinning
	default:
		j.did = resting
	}
}

// judgeHang extends the gang's hang if one of its jobs spins, and none computes. A pod that is unclear has no say: one
// on a dead node is never heard of again, and its peers hang for want of it.
//
// The pods of a Job may also be independent. So one that spins while most others compute hangs by itself.
func (g *gang) judgeHang(r round) {
	var count [computing + 1]int
	for _, j := range g.jobs {
		j.judgeActivity()
		count[j.did]++
	}

	if count[spinning] > 0 && count[computing] == 0 {
		g.hang.extend(r.startUS, r.length)
	} else {
		g.hang = spell{}
	}

	for _, j := range g.jobs {
		if j.did == spinning && count[computing] > count[spinning]+count[resting] {
			j.loneHang.extend(r.startUS, r.length)
		} else {
			j.loneHang = spell{}
		}
	}
}

func (c *check) findHung() {
	openHangs := map[jobKey]*events.Finding{}
	for _, f := range c.open {
		if f.Kind != events.FindingHung {
			continue
		}
		for _, workload := range workloadsOf(f.Finding) {
			openHangs[jobKey{workload, f.Simulated}] = f.Finding
		}
	}

	for _, j := range c.jobs {
		if j.loneHang.lasted(c.rules.HungAfter) {
			c.offerHang([]*job{j}, j.loneHang, openHangs)
		}
		if g := j.gang; j == g.jobs[0] && g.hang.lasted(c.rules.HungAfter) {
			c.offerHang(g.jobs, g.hang, openHangs)
		}
	}
}

// offerHang opens one finding for those of the jobs that are known to be in the hang, and have none of their own.
func (c *check) offerHang(jobs []*job, hang spell, openHangs map[jobKey]*events.Finding) {
	isMissing := func(h *holding) bool { return !h.isCurrent(c.now) }
	spins := func(h *holding) bool { return h.activity() == spinning }

	var hung []*job
	var holdings []*holding
	for _, j := range jobs {
		open := openHangs[j.jobKey]
		if open != nil && len(open.Affected) > 0 {
			return // The gang has its finding.
		}
		if open == nil && j.did != unclear && !slices.ContainsFunc(j.holdings, isMissing) {
			hung = append(hung, j)
			holdings = append(holdings, j.holdings...)
		}
	}

	if slices.ContainsFunc(holdings, spins) {
		slices.SortFunc(hung, func(a, b *job) int { return cmp.Compare(a.workload, b.workload) })
		c.offer(c.hungFinding(hung, holdings, hang))
	}
}

// hungFinding is about the first of the jobs. If they are several, it lists them all as affected.
func (c *check) hungFinding(jobs []*job, holdings []*holding, hang spell) *events.Finding {
	var spun sums
	var working mean
	var rested []*holding
	wattsLimit := math.NaN()
	for _, h := range holdings {
		if h.activity() != spinning {
			rested = append(rested, h)
			continue
		}

		spun.add(h.last)
		if shareOfWorking*h.workingWatts > h.last[watts] {
			working.add(h.workingWatts)
		}
		if !isKnown(h.last[smActive]) && !(wattsLimit > h.wattsLimit()) {
			wattsLimit = h.wattsLimit()
		}
	}
	means := spun.means()

	owner := c.describe(jobs[0].jobKey, nil)
	gpus := gpusOf(holdings)
	f := aboutJob(events.FindingHung, owner, gpus)
	f.SinceUnixUS = hang.sinceUS

	name := nameOf(owner)
	if len(jobs) > 1 {
		name = jobs[0].gang.name
		for _, j := range jobs {
			f.Affected = append(f.Affected, c.describe(j.jobKey, nil))
		}
	}
	f.Summary = fmt.Sprintf("%s has computed nothing for %s on %s. Utilisation is %.0f%%, but %s.",
		name, spanText(hang.measured), c.gpuNames(gpus), means[utilization], signOfHang(means, working.value()))
	f.Advice = "Look at its log and its stacks, as it may wait in a collective. Then restart it from its last checkpoint."

	if len(rested) > 0 {
		f.Summary += fmt.Sprintf(" It runs nothing on %s, which the rest may be waiting for.", c.gpuNames(gpusOf(rested)))
	}

	addComparison(f, "hung_seconds", hang.measured.Seconds(), ofThreshold, c.rules.HungAfter.Seconds())
	addFigure(f, signalKeys[utilization], means[utilization])
	addFigure(f, signalKeys[smActive], means[smActive])
	addFigure(f, signalKeys[memoryCopy], means[memoryCopy])
	addComparison(f, signalKeys[watts], means[watts], ofThreshold, wattsLimit)
	if working.count > 0 {
		addComparison(f, signalKeys[watts], means[watts], ofWorking, working.value())
	}
	return f
}

func signOfHang(means figures, workingWatts float64) string {
	switch {
	case isKnown(means[smActive]):
		return fmt.Sprintf("SM activity is %.0f%%", means[smActive])
	case isKnown(workingWatts):
		return fmt.Sprintf("power is %.0f W, against %.0f W at work", means[watts], workingWatts)
	}
	return fmt.Sprintf("power is only %.0f W", means[watts])
}

// hungResolution goes by the finding's own limit on power too, since a restart forgets what the job drew at work.
func (c *check) hungResolution(f *events.Finding) string {
	if c.hasLeftAll(f) {
		return "The job has ended."
	}
	holdings := c.holdingsInHang(f)
	if len(holdings) == 0 || holdings[0].job.gang.roundStartUS <= f.SinceUnixUS {
		return ""
	}

	limit := optional.OrZero(evidenceOf(f, signalKeys[watts]).Reference)
	allRest := true
	for _, h := range holdings {
		did := activityOf(h.last, max(limit, h.wattsLimit()), hangSlack)
		if did == computing {
			return "The job computes again."
		}
		allRest = allRest && did == resting
	}

	// After a restart, a silent node's part of the job is not among its holdings.
	isUnheard := func(id string) bool { return c.holdingIn(f, id) == nil && !c.hasLeft(f, id) }
	if allRest && !slices.ContainsFunc(f.GPUIDs, isUnheard) {
		return "Its GPUs are no longer busy."
	}
	return ""
}

// holdingsInHang returns what the workloads of a hung finding hold now.
func (c *check) holdingsInHang(f *events.Finding) (holdings []*holding) {
	for _, workload := range slices.Compact(workloadsOf(f)) {
		if j := c.jobs[jobKey{workload, f.Simulated}]; j != nil {
			holdings = append(holdings, j.holdings...)
		}
	}
	return holdings
}
