package schedule

import (
	"cmp"
	"slices"
)

// Reorder returns plan with its producers in an order that has the least complete peak. It takes
// every producer to be independent of the others, and keeps the given order if none is better.
//
// Producers that give back the most (isolated peak less retained output) go first. Swapping two
// neighbours into that order never raises the larger of their stages and changes no other stage,
// so the sorted order is optimal.
func Reorder(plan Plan) Plan {
	sorted := plan
	sorted.Producers = slices.Clone(plan.Producers)
	slices.SortStableFunc(sorted.Producers, func(a, b Producer) int {
		return cmp.Compare(b.IsolatedPeakBytes-b.RetainedOutputBytes, a.IsolatedPeakBytes-a.RetainedOutputBytes)
	})

	best, bestErr := Compose(sorted)
	given, givenErr := Compose(plan)
	givenIsAsGood := givenErr == nil && given.PeakBytes() <= best.PeakBytes()
	if bestErr != nil || givenIsAsGood {
		copy(sorted.Producers, plan.Producers)
	}
	return sorted
}
