package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// startupGrace is how long a new State waits for a node's first measurement before it calls the node unknown.
const startupGrace = 10 * time.Second

// whyNeverFits says why no amount of waiting would help c, or returns "" if it might.
func (s *State) whyNeverFits(c *Claim, now time.Time) string {
	userCap := s.userCapFor(c)
	if userCap > 0 && c.totalBytes() > userCap {
		return fmt.Sprintf("%s is more than the cap of %s for one user: ask for less, or have the operator raise --user-cap",
			c.describe(), size(userCap))
	}

	var survey capacitySurvey
	from, to := s.nodeRange(c.Node)
	for _, n := range s.sorted[from:to] {
		if n.latest == nil && n.Measured {
			return "" // The node was measured once and may come back, with GPUs of any size.
		}
		if n.fresh(now) && n.inDoubt() {
			return ""
		}
		if survey.add(n, c, userCap) >= c.GPUCount {
			return ""
		}
	}

	// Just after a start, a node that would do may not have been heard from yet.
	if (c.Node == AnyNode || !survey.measured) && now.Sub(s.created) < startupGrace {
		return ""
	}
	return survey.explain(c, s.settings)
}

// capacitySurvey sums up the GPUs that a request could use, as they would be with no job on them.
type capacitySurvey struct {
	measured   bool  // some node has been measured
	simulated  bool  // some node is simulated, and the request does not allow that
	integrated bool  // it could otherwise have used a processor's graphics
	overCap    bool  // some GPU, if it were granted whole, would exceed the user's cap
	gpus       int   // how many are eligible
	largest    int64 // the greatest capacity among them

	otherModels []string // names of GPUs that are not of the request's model, up to maxReasonGPUs
}

// add takes in a node, and returns how many of its GPUs might one day suit c.
func (s *capacitySurvey) add(n *node, c *Claim, userCap int64) (suitable int) {
	s.measured = s.measured || n.latest != nil
	s.simulated = s.simulated || (n.simulated() && !c.AllowSimulated)

	for _, g := range n.gpus {
		if g.Integrated && (len(c.NamedGPUs) == 0 || n.isNamedBy(c, g.GPU)) {
			s.integrated = true
		}
		if !g.MayBeModel(c.Model) {
			s.addOtherModel(g.Name)
		}
		if !n.eligible(c, g.GPU) || g.HasSlices {
			continue
		}
		s.gpus++
		s.largest = max(s.largest, g.capacity)

		// An unhealthy GPU that reports no size may turn out to be large enough once it recovers.
		sizeUnknownForNow := g.MemoryTotalBytes == nil && !g.Healthy()
		if c.Whole && userCap > 0 && g.capacity*int64(c.GPUCount) > userCap {
			s.overCap = true
		} else if sizeUnknownForNow || g.capacity >= c.minBytes() {
			suitable++
		}
	}
	return suitable
}

func (s *capacitySurvey) addOtherModel(name *string) {
	model := cmp.Or(sanitizeOptional(name), "a GPU of unknown model")
	if len(s.otherModels) < maxReasonGPUs && !slices.Contains(s.otherModels, model) {
		s.otherModels = append(s.otherModels, model)
	}
}

// explain says why none of the surveyed nodes can ever take c, and what to do about it.
func (s *capacitySurvey) explain(c *Claim, settings Settings) string {
	place := describeNode(c.Node)
	switch {
	case !s.measured:
		return "no measurement has come from " + place +
			": start gpuyard producer there, or give the name that it uses with --node"
	case s.gpus == 0 && s.simulated:
		return place + " has only simulated GPUs: pass --allow-simulated to use them"
	case s.gpus < c.GPUCount && len(s.otherModels) > 0:
		return fmt.Sprintf("%s has %d usable GPU(s) of the model %q, and the job needs %d; it has %s: give whole words of a name",
			place, s.gpus, c.Model, c.GPUCount, strings.Join(s.otherModels, ", "))
	case s.gpus == 0 && s.integrated:
		return place + " has only integrated graphics for this job, and those are never granted: " +
			"gpuyard queue --free lists the GPUs"
	case s.gpus < c.GPUCount && len(c.NamedGPUs) > 0:
		return fmt.Sprintf("%s has no usable GPU for some of %s: gpuyard queue --free lists its GPUs",
			place, strings.Join(c.NamedGPUs, ", "))
	case s.gpus == 0:
		return place + " has no GPU that the job could use: gpuyard doctor on the node shows what its producer sees"
	case s.overCap:
		return fmt.Sprintf("%s is more than the cap of %s for one user: ask for less with --memory",
			c.describe(), size(settings.UserCapBytes))
	case s.largest == 0:
		return fmt.Sprintf("no GPU of %s reports more memory than the headroom of %s, and unknown memory is never granted",
			place, size(settings.HeadroomBytes))
	}

	return fmt.Sprintf(
		"%s can never fit: %s has %d usable GPU(s), and the largest gives %s (%d bytes) after %s of headroom: ask for less",
		c.describe(), place, s.gpus, size(s.largest), s.largest, size(settings.HeadroomBytes))
}
