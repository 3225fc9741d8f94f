package pgcopy

import (
	"cmp"
	"slices"
)

// rowSpan is where a keyed row begins and ends in a buffer's data.
type rowSpan struct {
	key   int64
	tie   uint64
	start int
	end   int
}

// KeyedRow begins a row that is to be sent in the order of its key, and then of its tie.
// Either all of a buffer's rows have a key, or none.
func (b *Buffer) KeyedRow(key int64, tie uint64) {
	b.Row()
	start := len(b.data) - countSize
	if n := len(b.spans); n > 0 {
		b.spans[n-1].end = start
	}
	b.spans = append(b.spans, rowSpan{key: key, tie: tie, start: start})
}

// Sort puts keyed rows in order. Rows of one key and tie keep their order. Write no more rows before a Reset.
func (b *Buffer) Sort() {
	if len(b.spans) == 0 {
		return
	}

	b.spans[len(b.spans)-1].end = len(b.data)
	slices.SortFunc(b.spans, func(x, y rowSpan) int {
		return cmp.Or(cmp.Compare(x.key, y.key), cmp.Compare(x.tie, y.tie), cmp.Compare(x.start, y.start))
	})

	sorted := slices.Grow(b.spare[:0], len(b.data))
	sorted = append(sorted, header...)
	for _, span := range b.spans {
		sorted = append(sorted, b.data[span.start:span.end]...)
	}

	b.spare = b.data
	b.data = sorted
	b.spans = b.spans[:0]
}
