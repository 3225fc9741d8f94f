package screen

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// start and park are what a program on a terminal of nine rows sends first, and after each frame.
const (
	start = "\x1b[?1049h\x1b[1;9r\x1b(B\x1b[m\x1b[H\x1b[2J"
	park  = "\x1b[9;80H"
)

func frames(t require.TestingT, stream string) string {
	text, err := io.ReadAll(NewReader(bufio.NewReader(strings.NewReader(stream))))
	require.NoError(t, err)
	return string(text)
}

func TestSequences(t *testing.T) {
	const first = "abcd\nefgh\nijkl\n"

	for sequence, want := range map[string]string{
		"\x1b[1;2HX\x1b[2bY":                   "aXXXY\nefgh\nijkl\n",
		"\x1b[2d\x1b[2GX\x1b[K":                "abcd\neX\nijkl\n",
		"\x1b[1;2H\x1b[1K\x1b[2CX":             "  cX\nefgh\nijkl\n",
		"\x1b[HX\x1b[2X\x1b[B\bY\tZ":           "X  d\nYfgh    Z\nijkl\n",
		"\x1b[H\x1b[2@X\x1b[2;1H\x1b[3P":       "X abcd\nh\nijkl\n",
		"\x1b[2;3H\x1b[J\x1b[A\x1b[DX":         "aXcd\nef\n",
		"\x1b[2;1H\x1b[M\x1b[HX":               "Xbcd\nijkl\n",
		"\x1b[2;1H\x1b[LX":                     "abcd\nX\nefgh\nijkl\n",
		"\x1b[2;3r\x1b[3;1H\n\x1b[1;9rX":       "Xbcd\nijkl\n",
		"\x1b[2;3r\x1b[2;1H\x1bM\x1b[1;9rX":    "Xbcd\nefgh\n",
		"\x1b[2S\x1b[T\x1b[HX":                 "X\nijkl\n",
		"\x1b[H\x1b7\x1b[5B\x1b8\x1b]0;top\aé": "ébcd\nefgh\nijkl\n",
	} {
		assert.Equal(t, first+want, frames(t, start+first+park+sequence+park), "%q", sequence)
	}
}

func TestAFrameThatWasCutIsLeftOut(t *testing.T) {
	assert.Equal(t, "10:00\n20%\n", frames(t, start+"10:00\n20%"+park+"\x1b[1;5H1"))
}

func TestChangesAloneGiveWholeFrames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stream := start
		var want string
		var shown [4][6]byte

		for frame := range rapid.IntRange(1, 9).Draw(t, "frames") {
			lines := rapid.SliceOfN(rapid.StringMatching(`[ab]{6}`), len(shown), len(shown)).Draw(t, "lines")
			lines[0] = fmt.Sprintf("time %d", frame)
			want += strings.Join(lines, "\n") + "\n"

			for row, line := range lines {
				for column := range line {
					if shown[row][column] != line[column] {
						shown[row][column] = line[column]
						stream += fmt.Sprintf("\x1b[%d;%dH%c", row+1, column+1, line[column])
					}
				}
			}
			stream += park
		}

		require.Equal(t, want, frames(t, stream))
	})
}

func FuzzReader(f *testing.F) {
	f.Add(start + "+---\n-+\n|a\nb|\x1b[2;3r\x1b[9@\x1b[9P\x1b[3L\x1bM\x1b[99b" + park)

	f.Fuzz(func(t *testing.T, stream string) {
		text, err := io.ReadAll(io.LimitReader(NewReader(bufio.NewReader(strings.NewReader(stream))), 1<<20))
		require.NoError(t, err)
		require.NotContains(t, string(text), "\x1b")
	})
}
