package smilog

import (
	"bufio"
	"io"
	"regexp"

	"github.com/gpuyard/gpuyard/services/importer/internal/screen"
)

// watchPeekBytes is how far into a log watch must start, since a recorded terminal has a shell's prompts before it.
const watchPeekBytes = 16 << 10

// watchStart matches what a full-screen program sends first: the lines that scroll, which are all from the first.
var watchStart = regexp.MustCompile("\x1b\\[1;\\d+r")

// replayScreen returns the log as it is, unless watch wrote it. watch sends only the characters that have changed,
// so such a log is replaced by the text of each screen that it drew.
func replayScreen(log io.Reader) io.Reader {
	buffered := bufio.NewReaderSize(log, watchPeekBytes)
	head, _ := buffered.Peek(watchPeekBytes) // An error comes again at the first Read.
	if !watchStart.Match(head) {
		return buffered
	}
	return screen.NewReader(buffered)
}
