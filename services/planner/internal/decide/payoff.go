package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	leastWindows   = 5 // of a workload's history, before it is judged
	leastOverloads = 3 // windows within the horizon, below which an overload is a spike
)

// option is the best move off one GPU.
type option struct {
	job *job
	to  *slot
	net float64 // the gain less the cost
}

// balanceByPayoff makes the moves that pay best first. Each is weighed again just before it is chosen,
// because an earlier one may have taken its target.
func (b *board) balanceByPayoff() {
	var options []option
	for i := range b.slots {
		if o := b.bestOff(&b.slots[i]); o.job != nil {
			options = append(options, o)
		}
	}
	slices.SortStableFunc(options, func(x, y option) int { return cmp.Compare(y.net, x.net) })
	for _, o := range options {
		if b.budget <= 0 {
			return
		}
		if o = b.bestOff(o.job.on); o.job != nil {
			b.choose(o.job, o.to, events.CauseLoad, b.payoffReason(o))
		}
	}
}

func (b *board) bestOff(s *slot) (best option) {
	if s.evict != "" || s.why == whyOther {
		return best
	}
	if s.why = cmp.Or(b.calm(s), b.busy(s)); s.why != "" {
		return best
	}
	for _, j := range s.jobs {
		o, why := b.bestFor(j)
		if j.why = cmp.Or(j.why, why); o.net > best.net {
			best = o
		}
	}
	return best
}

// calm says why a GPU needs no relief, or returns "".
func (b *board) calm(s *slot) string {
	switch {
	case s.stale:
		return whyStale
	case math.IsNaN(s.load()):
		return whyUnmeasured
	case max(s.measured.overload(b.OverloadThreshold), s.demand.overload(b.OverloadThreshold)) <= b.MinGain:
		return whyCalm
	case s.demand.overload(b.OverloadThreshold) <= b.MinGain:
		return whyRelieved
	case b.EnablePredictiveMigration && b.overloads(s) < min(leastOverloads, b.HorizonWindows):
		return whySpike
	}
	return ""
}

// overloads counts the GPU's recent windows above the threshold.
func (b *board) overloads(s *slot) (n int) {
	for _, r := range s.loads {
		if r.load > b.OverloadThreshold {
			n++
		}
	}
	return n
}

// bestFor finds the job's best target, or says why it has none.
func (b *board) bestFor(j *job) (best option, why string) {
	switch why := b.held(j); {
	case why != "":
		return best, why
	case math.IsNaN(j.load):
		return best, whyUnmeasured
	case j.windows < min(leastWindows, b.HistoryWindowSize):
		return best, whyYoung
	}
	// A short history is less sure, and must promise more.
	relief, cost, least := b.relief(j), b.cost(j), b.MinGain/math.Sqrt(j.certainty)
	if relief <= least {
		return best, whyNoRelief
	}
	why = whyNoTarget
	for to := range b.targets(j) {
		switch {
		case !b.welcomes(to, j):
		case j.on.demand.mean-to.demand.mean < b.MinImbalanceThreshold:
			if why == whyNoTarget {
				why = whyBalanced
			}
		default:
			why = whyNoGain
			if net := relief - b.burden(j, to) - cost; net > max(least, best.net) {
				best = option{j, to, net}
			}
		}
	}
	if best.job != nil {
		why = ""
	}
	return best, why
}

// relief is the expected overload that the job's GPU would be spared without it.
func (b *board) relief(j *job) float64 {
	d := j.on.demand
	return d.overload(b.OverloadThreshold) - d.minus(j.demand).overload(b.OverloadThreshold)
}

// burden is the expected overload that the job would add to a GPU.
func (b *board) burden(j *job, to *slot) float64 {
	return to.demand.plus(j.demand).overload(b.OverloadThreshold) - to.demand.overload(b.OverloadThreshold)
}

// cost is the work lost in the pause, spread over the horizon.
func (b *board) cost(j *job) float64 {
	return j.mean * b.PauseSeconds(j.bytes) / (j.on.window.Seconds() * float64(b.HorizonWindows))
}

func (b *board) payoffReason(o option) string {
	j, from := o.job, o.job.on
	return fmt.Sprintf("%s is expected at %.0f%% and was above %.0f%% in %d of its last %d windows; %s is expected at %.0f%%. "+
		"Moving this workload (%.0f%%) should cut overload by %.1f%% of a GPU, and its pause costs %.1f%% over %d windows",
		from.id, 100*from.demand.mean, 100*b.OverloadThreshold, b.overloads(from), len(from.loads), o.to.id, 100*o.to.demand.mean,
		100*j.mean, 100*(o.net+b.cost(j)), 100*b.cost(j), b.HorizonWindows)
}
