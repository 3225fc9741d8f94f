package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/smilog"
)

// maxSkipsShown keeps a badly damaged log from flooding the terminal.
const maxSkipsShown = 100

// importNotes tells the user how an import goes.
type importNotes struct {
	mu    sync.Mutex
	out   io.Writer
	file  *smilog.File
	skips int
	shown time.Time
}

func (n *importNotes) skip(s smilog.Skip) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.skips++; n.skips <= maxSkipsShown {
		fmt.Fprintf(n.out, "Skipped line %d: %s\n", s.Line, render.Safe(s.Reason))
	}
}

func (n *importNotes) progress(rows int, waiting string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.shown) < 2*time.Second {
		return
	}
	note := fmt.Sprintf("%d rows published", rows)
	if percent, known := n.file.Percent(); known {
		note += fmt.Sprintf(", %d%% read", percent)
	}
	if waiting != "" {
		note += "; waiting for " + waiting
	}
	fmt.Fprintln(n.out, note)
	n.shown = time.Now()
}

func (n *importNotes) finish(s smilog.Summary, zone *time.Location) {
	if n.skips > maxSkipsShown {
		fmt.Fprintf(n.out, "Skipped %d more lines.\n", n.skips-maxSkipsShown)
	}
	if s.Rows == 0 {
		return
	}
	if ignored := len(s.Ignored); ignored > 5 {
		fmt.Fprintf(n.out, "Left out %d columns that samples have no place for.\n", ignored)
	} else if ignored > 0 {
		fmt.Fprintf(n.out, "Left out columns that samples have no place for: %s.\n", render.Safe(strings.Join(s.Ignored, ", ")))
	}
	if s.UsedZone && zone == nil {
		fmt.Fprintf(n.out, "Assumed this machine's time zone, %s. --timezone names another.\n", zoneName(s, zone))
	}
	if s.Cadence == 0 {
		fmt.Fprintln(n.out, "The log has a single tick, so its rows count for no time in reports. --cadence states the time that they stand for.")
	}
	if s.Last.After(time.Now().Add(5 * time.Minute)) {
		fmt.Fprintln(n.out, "The log's last rows lie in the future. Check its time zone.")
	}
}

// zoneName names the zone that the log was read in, with its offset at the first row.
func zoneName(s smilog.Summary, zone *time.Location) string {
	if zone != nil {
		return zone.String()
	}
	name, set := os.LookupEnv("TZ")
	if link, err := os.Readlink("/etc/localtime"); !set && err == nil {
		_, name, _ = strings.Cut(link, "zoneinfo/")
	}
	if _, err := time.LoadLocation(name); name == "" || err != nil {
		name = s.First.Local().Format("MST")
	}
	return name + s.First.Local().Format(" (-07:00)")
}

func importSummary(node string, s smilog.Summary, zone *time.Location) render.Table {
	var first, last, cadence, assumed render.Cell
	if s.Rows > 0 {
		first, last = render.Time(s.First), render.Time(s.Last)
	}
	if s.Cadence > 0 {
		cadence = render.Span(s.Cadence)
	}
	if s.Rows > 0 && s.UsedZone {
		assumed = render.Text(zoneName(s, zone))
	}
	table := render.Table{Columns: []string{"node", "rows", "skipped", "gpus", "first", "last", "cadence_seconds", "timezone"}}
	table.Add(render.Text(node), render.Int(int64(s.Rows)), render.Int(int64(s.Skipped)), render.Int(int64(s.GPUs)), first, last, cadence, assumed)
	return table
}
