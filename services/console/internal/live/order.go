package live

import (
	"cmp"
	"strings"
)

// ByPlace orders GPUs by node, with node-2 before node-10, then whole GPUs before slices, then by index.
func ByPlace(a, b *GPU) int {
	if a.Node != b.Node {
		return cmp.Or(compareNaturally(a.Node, b.Node), strings.Compare(a.Node, b.Node))
	}
	return cmp.Or(
		strings.Compare(a.Parent, b.Parent),
		cmp.Compare(sortIndex(a), sortIndex(b)),
		strings.Compare(a.ID, b.ID),
	)
}

// sortIndex puts a GPU with no index before the others.
func sortIndex(gpu *GPU) int64 {
	if gpu.Index == nil {
		return -1
	}
	return *gpu.Index
}

// compareNaturally compares two names, reading each run of digits as a number.
func compareNaturally(a, b string) int {
	for a != "" && b != "" {
		// Take a whole number from each if both begin with one, and otherwise one byte from each.
		lengthA := leadingDigits(a)
		lengthB := leadingDigits(b)
		if lengthA == 0 || lengthB == 0 {
			lengthA = 1
			lengthB = 1
		}

		// Of two numbers, the one with more digits comes later.
		if order := cmp.Or(cmp.Compare(lengthA, lengthB), strings.Compare(a[:lengthA], b[:lengthB])); order != 0 {
			return order
		}
		a = a[lengthA:]
		b = b[lengthB:]
	}
	return cmp.Compare(len(a), len(b))
}

func leadingDigits(text string) (count int) {
	for count < len(text) && text[count] >= '0' && text[count] <= '9' {
		count++
	}
	return count
}
