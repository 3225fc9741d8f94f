package live

import (
	"cmp"
	"strings"
)

// ByPlace orders GPUs by node, with node-2 before node-10, then whole GPUs before slices, then by index.
func ByPlace(a, b *GPU) int {
	if a.Node != b.Node {
		return cmp.Or(natural(a.Node, b.Node), strings.Compare(a.Node, b.Node))
	}
	return cmp.Or(strings.Compare(a.Parent, b.Parent), cmp.Compare(index(a), index(b)), strings.Compare(a.ID, b.ID))
}

func index(g *GPU) int64 {
	if g.Index == nil {
		return -1
	}
	return *g.Index
}

// natural compares two names, reading each run of digits as a number.
func natural(a, b string) int {
	for a != "" && b != "" {
		i, j := digits(a), digits(b)
		if i == 0 || j == 0 {
			i, j = 1, 1
		}
		if order := cmp.Or(cmp.Compare(i, j), strings.Compare(a[:i], b[:j])); order != 0 {
			return order
		}
		a, b = a[i:], b[j:]
	}
	return cmp.Compare(len(a), len(b))
}

func digits(s string) (n int) {
	for n < len(s) && s[n] >= '0' && s[n] <= '9' {
		n++
	}
	return n
}
