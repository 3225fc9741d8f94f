package inspect

import (
	"slices"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
)

// ratings has the board power of common cards, for a job that was never seen at work. Where one name covers several
// boards it has the lowest, which errs towards a miss. The first row whose words are all in a card's name counts.
var ratings = []struct {
	words []string
	watts float64
}{
	{[]string{"b200"}, 1000},
	{[]string{"h200", "nvl"}, 600},
	{[]string{"h200"}, 700},
	{[]string{"h100", "hbm3"}, 700},
	{[]string{"h100"}, 350},
	{[]string{"h800"}, 350},
	{[]string{"a100", "sxm4"}, 400},
	{[]string{"a100"}, 250},
	{[]string{"a800", "sxm4"}, 400},
	{[]string{"a800"}, 240},
	{[]string{"v100", "sxm2"}, 300},
	{[]string{"v100"}, 250},
	{[]string{"v100s"}, 250},
	{[]string{"l40s"}, 350},
	{[]string{"l40"}, 300},
	{[]string{"a40"}, 300},
	{[]string{"a6000"}, 300},
	{[]string{"mi300x"}, 750},
}

// ratedWatts returns a card's board power, or 0 if it is unknown.
func ratedWatts(g *fleet.GPU) float64 {
	name := fleet.ModelWords(optional.OrZero(g.Name))
	isMissing := func(word string) bool { return !slices.Contains(name, word) }

	for _, rating := range ratings {
		if !slices.ContainsFunc(rating.words, isMissing) {
			return rating.watts
		}
	}
	return 0
}
