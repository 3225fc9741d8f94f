package importer

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

const (
	// maxSkipsShown keeps a badly damaged log from flooding the terminal.
	maxSkipsShown = 100
	// maxColumnsNamed is the most ignored columns that are listed by name. More are only counted.
	maxColumnsNamed = 5
	// progressEvery is the least time between two lines of progress.
	progressEvery = 2 * time.Second
	// clockTolerance is how far in the future a row may lie before its time zone is questioned.
	clockTolerance = 5 * time.Minute
)

// notes tells the user how an import goes. The reading goroutine calls skip, and the publishing one progress.
type notes struct {
	file *smilog.File

	mu           sync.Mutex
	out          io.Writer
	skips        int
	lastProgress time.Time
}

func newNotes(out io.Writer, file *smilog.File) *notes {
	if out == nil {
		out = io.Discard
	}
	return &notes{file: file, out: out, lastProgress: time.Now()}
}

func (n *notes) skip(skip smilog.Skip) {
	n.mu.Lock()
	defer n.mu.Unlock()

	n.skips++
	if n.skips <= maxSkipsShown {
		fmt.Fprintf(n.out, "Skipped line %d: %s\n", skip.Line, render.Safe(skip.Reason))
	}
}

func (n *notes) progress(published int, waitingFor string) {
	n.mu.Lock()
	defer n.mu.Unlock()

	if time.Since(n.lastProgress) < progressEvery {
		return
	}
	note := fmt.Sprintf("%d rows published", published)
	if percent, known := n.file.Percent(); known {
		note += fmt.Sprintf(", %d%% read", percent)
	}
	if waitingFor != "" {
		note += "; waiting for " + waitingFor
	}
	fmt.Fprintln(n.out, note)
	n.lastProgress = time.Now()
}

// finish says what the import left out or assumed. It is called after both goroutines have ended.
func (n *notes) finish(summary Summary) {
	if n.skips > maxSkipsShown {
		fmt.Fprintf(n.out, "Skipped %d more lines.\n", n.skips-maxSkipsShown)
	}
	if summary.Rows == 0 {
		return
	}

	ignored := summary.Ignored
	switch {
	case len(ignored) > maxColumnsNamed:
		fmt.Fprintf(n.out, "Left out %d columns that samples have no place for.\n", len(ignored))
	case len(ignored) > 0:
		names := render.Safe(strings.Join(ignored, ", "))
		fmt.Fprintf(n.out, "Left out columns that samples have no place for: %s.\n", names)
	}

	if summary.UsedZone && summary.zone == nil {
		fmt.Fprintf(n.out, "Assumed this machine's time zone, %s. --timezone names another.\n", summary.zoneName())
	}
	if summary.Cadence == 0 {
		fmt.Fprintln(n.out, "The log has a single tick, so its rows count for no time in reports. "+
			"--cadence states the time that they stand for.")
	}
	if summary.Last.After(time.Now().Add(clockTolerance)) {
		fmt.Fprintln(n.out, "The log's last rows lie in the future. Check its time zone.")
	}
}
