package producer

import (
	"errors"
	"slices"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
)

var errNoAnswer = errors.New("no GPU answers")

// reportProblems sets readiness, and logs the problems that have begun or ended. If no GPU answered, it returns why.
func (n *node) reportProblems(read reading, cards []card.Card) error {
	var problem error
	switch {
	case len(cards) == 0:
		problem = read.whyNoCards(n.Config)
	case !slices.ContainsFunc(cards, func(c card.Card) bool { return c.Silence == "" }):
		problem = errors.Join(errNoAnswer, read.nvmlErr)
	}
	n.Ops.Set(readinessGPUs, problem)

	// Run is about to return this error, so logging it would say it twice.
	if errors.Is(problem, ErrNoGPU) && !n.WaitForGPU && n.schedule.instant.IsZero() {
		return problem
	}

	n.logProblem("not measuring", problem)
	if len(cards) > 0 && (!nvml.Absent(read.nvmlErr) || n.expectNVML) {
		n.logProblem("cannot read NVIDIA cards", read.nvmlErr)
	}
	if len(cards) > 0 {
		n.logProblem("cannot list processes", read.processErr)
	}
	for _, source := range n.owners.Sources() {
		n.logProblem("cannot ask "+source.Name+" for owners and allocations", source.Err)
	}
	return problem
}

// logProblem logs a problem when it begins, changes or ends, and not at every tick. A nil problem means that all is
// well with the subject.
func (n *node) logProblem(subject string, problem error) {
	text := ""
	if problem != nil {
		text = problem.Error()
	}
	if text == n.problems[subject] {
		return
	}
	n.problems[subject] = text

	if text == "" {
		n.Log.Info("no longer: " + subject)
	} else {
		n.Log.Warn(subject, "error", problem)
	}
}
