package pgcopy

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type keyedText struct {
	Key  int64
	Tie  uint64
	Text string
}

func TestSortGivesWhatWritingInOrderWould(t *testing.T) {
	var keyed Buffer // reused for every case, as a writer reuses its buffers
	rapid.Check(t, func(t *rapid.T) {
		rows := rapid.SliceOf(rapid.Make[keyedText]()).Draw(t, "rows")
		keyed.Reset()
		for _, row := range rows {
			keyed.KeyedRow(row.Key, row.Tie)
			keyed.Text("text", row.Text)
		}
		keyed.Sort()

		var plain Buffer
		slices.SortStableFunc(rows, func(x, y keyedText) int {
			return cmp.Or(cmp.Compare(x.Key, y.Key), cmp.Compare(x.Tie, y.Tie))
		})
		for _, row := range rows {
			plain.Row()
			plain.Text("text", row.Text)
		}
		require.Equal(t, string(plain.Bytes()), string(keyed.Bytes()))
	})
}
