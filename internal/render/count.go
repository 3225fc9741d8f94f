package render

import "github.com/dustin/go-humanize"

// CountOf writes a number with its noun, whose plural must end in a plain s: 1 GPU, 1,024 GPUs.
func CountOf(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
