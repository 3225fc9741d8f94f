package replay

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/planner"
)

// The most characters that the plot takes.
const (
	chartWidth  = 70
	chartHeight = 8
)

// eighths are the characters that fill a cell from below.
var eighths = []rune(" ▁▂▃▄▅▆▇█")

// drawHoldings draws a column for each stretch of time, as high as the most GPUs that were held in it.
// The top is the whole fleet, and a stretch that was not recorded is blank.
func drawHoldings(out *strings.Builder, holdings []planner.ReplayHolding, label func(time.Time) string) {
	first := holdings[0].Time
	last := holdings[len(holdings)-1].Time
	span := max(last.Sub(first), 1)

	columns := make([]int, min(len(holdings), chartWidth))
	fleet := 0
	for _, h := range holdings {
		share := float64(h.Time.Sub(first)) / float64(span)
		i := min(int(share*float64(len(columns))), len(columns)-1)
		columns[i] = max(columns[i], h.GPUsHeld)
		fleet = max(fleet, h.GPUs)
	}

	// Each row stands for a whole number of GPUs, and is labelled with its top.
	perRow := divideUp(fleet, chartHeight)
	rows := divideUp(fleet, perRow)
	margin := len(strconv.Itoa(rows * perRow))
	for row := rows - 1; row >= 0; row-- {
		var cells []rune
		for _, held := range columns {
			inRow := min(max(held-row*perRow, 0), perRow)
			cells = append(cells, eighths[divideUp(8*inRow, perRow)])
		}
		fmt.Fprintf(out, "%*d ┤%s\n", margin, (row+1)*perRow, strings.TrimRight(string(cells), " "))
	}

	start := label(first)
	fmt.Fprintf(out, "%*d └%s\n", margin, 0, strings.Repeat("─", len(columns)))
	fmt.Fprintf(out, "%*s  %s  %*s\n", margin, "", start, max(len(columns)-len(start)-2, 0), label(last))
}

func divideUp(n, by int) int { return (n + by - 1) / by }
