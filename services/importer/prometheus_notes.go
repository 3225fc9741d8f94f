package importer

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
)

// maxWarningsShown bounds the different warnings of a server that are passed on.
const maxWarningsShown = 10

// prometheusNotes tells the user how an import from Prometheus goes. The reading goroutine and the publishing one
// both call it.
type prometheusNotes struct {
	since time.Time
	until time.Time

	mu           sync.Mutex
	out          io.Writer
	rows         int
	reached      time.Time
	lastProgress time.Time
	warnings     []string
}

func newPrometheusNotes(c PrometheusConfig) *prometheusNotes {
	n := &prometheusNotes{since: c.Since, until: c.Until, out: c.Notes, reached: c.Since, lastProgress: time.Now()}
	if n.out == nil {
		n.out = io.Discard
	}
	return n
}

func showTime(t time.Time) string { return render.Time(t).String() }

func (n *prometheusNotes) say(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()

	fmt.Fprintln(n.out, render.Safe(line))
}

func (n *prometheusNotes) resume(reached time.Time) {
	n.say("Going on from " + showTime(reached) + ", where this import stopped.")
	n.advance(0, reached)
}

// advance notes how many rows are done, and up to which time.
func (n *prometheusNotes) advance(rows int, reached time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()

	n.rows = rows
	n.reached = reached
}

func (n *prometheusNotes) progress(waitingFor string) {
	n.mu.Lock()
	defer n.mu.Unlock()

	if time.Since(n.lastProgress) < progressEvery {
		return
	}
	n.lastProgress = time.Now()

	percent := int(100 * n.reached.Sub(n.since).Seconds() / n.until.Sub(n.since).Seconds())
	note := fmt.Sprintf("%d%%, up to %s, %s", percent, showTime(n.reached), render.CountOf(int64(n.rows), "row"))
	if waitingFor != "" {
		note += "; waiting for " + waitingFor
	}
	fmt.Fprintln(n.out, render.Safe(note))
}

// warn passes on each of a server's warnings once. Only the reading goroutine calls it.
func (n *prometheusNotes) warn(text string) {
	if len(n.warnings) < maxWarningsShown && !slices.Contains(n.warnings, text) {
		n.warnings = append(n.warnings, text)
		n.say("The server warns, so samples may be missing: " + text)
	}
}

// finish says what the history lacks, and what to do next. It is called after both goroutines have ended.
func (n *prometheusNotes) finish(summary PrometheusSummary, unnamed int) {
	if unnamed > 0 {
		n.say(fmt.Sprintf("Left out %s whose labels name no node or no GPU. --node-label chooses the node's label.",
			render.CountOf(int64(unnamed), "sample")))
	}
	if summary.Rows == 0 {
		return
	}

	if summary.ownedRows == 0 {
		n.say("No series names a pod or a job, so reports show no owners. " +
			"dcgm-exporter names them with --kubernetes or --hpc-job-mapping-dir.")
	}
	if summary.rowsWithUtilization == 0 {
		n.say("No series gives utilisation, so reports show nobody as idle. " +
			"Have dcgm-exporter collect the GPU's utilisation, or for MIG its graphics engine's activity.")
	}
}
