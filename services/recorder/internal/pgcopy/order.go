package pgcopy

import (
	"cmp"
	"slices"
)

// A place is where a row begins and ends in a buffer's data.
type place struct {
	key        int64
	start, end int
}

// KeyedRow begins a row that is to be sent in the order of its key. Either all of a buffer's rows have one, or none.
func (b *Buffer) KeyedRow(key int64) {
	b.Row()
	start := len(b.data) - 2
	if n := len(b.places); n > 0 {
		b.places[n-1].end = start
	}
	b.places = append(b.places, place{key: key, start: start})
}

// Sort puts keyed rows in order, and ends the buffer until a Reset. Rows of one key keep their order.
func (b *Buffer) Sort() {
	if len(b.places) == 0 {
		return
	}
	b.places[len(b.places)-1].end = len(b.data)
	slices.SortFunc(b.places, func(x, y place) int {
		if x.key != y.key {
			return cmp.Compare(x.key, y.key)
		}
		return cmp.Compare(x.start, y.start)
	})
	sorted := append(slices.Grow(b.spare[:0], len(b.data)), header...)
	for _, p := range b.places {
		sorted = append(sorted, b.data[p.start:p.end]...)
	}
	b.data, b.spare, b.places = sorted, b.data, b.places[:0]
}
