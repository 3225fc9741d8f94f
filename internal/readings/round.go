package readings

import "math"

// Hundredths rounds to 0.01. Finer digits of a percentage or a trend are noise, and would take most of its space on disk.
func Hundredths(value float64) float64 {
	rounded := math.Round(100*value) / 100
	if rounded == 0 {
		return 0 // never -0
	}
	return rounded
}
