package top

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
)

// fleet returns one node with a busy GPU for each workload. GPU i is 10*i percent used.
func fleet(workloads ...string) (gpus []*live.GPU) {
	for i, workload := range workloads {
		gpus = append(gpus, &live.GPU{
			ID:          fmt.Sprint("n/GPU-", i),
			Node:        "n",
			Index:       new(int64(i)),
			State:       live.Busy,
			Utilization: new(float64(10 * i)),
			Owners:      []live.Owner{{Workload: workload, User: "ana"}},
		})
	}
	return gpus
}

// text draws a frame, and returns its words with one space between them.
func (s *screen) text(gpus []*live.GPU) string {
	frame := strings.Join(s.lines(gpus, time.Time{}), " ")
	return strings.Join(strings.Fields(frame), " ")
}

func TestKeysScrollSortAndFilter(t *testing.T) {
	gpus := fleet("alpha", "beta", "gamma", "quartz")
	s := &screen{View: View{Sort: "node"}, width: 100, height: 8}
	assert.Contains(t, s.text(gpus), "n 0 busy 0% ·········· – – ana alpha n 1 busy 10% ■········· – – ana beta 1-2 of 4")

	for _, step := range []struct{ typed, want string }{
		{"\x1b[B", "ana gamma 2-3 of 4"},
		{"G", "ana quartz 3-4 of 4"},
		{"kkkkk", "1-2 of 4"},
		{"s", "ana gamma 1-2 of 4"},
		{"/qx\x7f", "ana quartz Filter: q█"},
		{"\r", "1-1 of 1"},
		{"/zz\r", "Nothing matches"},
		{"\x1b", "of 4"},
		{"o", "PROCESSES"},
	} {
		require.False(t, s.press(step.typed), "%q", step.typed)
		assert.Contains(t, s.text(gpus), step.want, "after %q", step.typed)
	}

	assert.True(t, s.press("q"))
	assert.True(t, s.press("/\x03"))
	assert.Contains(t, s.text(nil), "Run `gpuyard producer`")
}

func TestNamesStayText(t *testing.T) {
	gpus := fleet("<script>", "=1+1", "\x1b[2J\u202e")
	s := &screen{width: 80, height: 24}
	assert.Contains(t, s.text(gpus), `ana <script> n 1 busy 10% – ana =1+1 n 2 busy 20% – ana \x1b[2J\u202e`)

	var file strings.Builder
	require.NoError(t, View{Owners: true}.Table(gpus).Write(&file, render.FormatCSV))
	assert.Contains(t, file.String(), "n/GPU-1,busy,,,,false,ana,'=1+1,[]\n")
}

var styles = regexp.MustCompile("\x1b\\[[0-9;]+m")

func TestAFrameFitsAnyTerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus := fleet(rapid.SliceOfN(rapid.String(), 0, 12).Draw(t, "workloads")...)
		for _, g := range gpus {
			g.Node = rapid.String().Draw(t, "node")
			g.Simulated = rapid.Bool().Draw(t, "simulated")
		}

		s := &screen{
			width:  rapid.IntRange(1, 200).Draw(t, "width"),
			height: rapid.IntRange(1, 30).Draw(t, "height"),
			colour: true,
		}
		s.press(rapid.String().Draw(t, "keys"))

		lines := s.lines(gpus, time.Time{})
		require.Len(t, lines, s.height)
		for _, line := range lines {
			line = styles.ReplaceAllString(line, "")
			require.LessOrEqual(t, render.Width(line), s.width)
			require.False(t, strings.ContainsFunc(line, unicode.IsControl), "%q", line)
		}
	})
}
