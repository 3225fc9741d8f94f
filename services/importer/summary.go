package importer

import (
	"os"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

// Summary describes an import that has ended.
type Summary struct {
	smilog.Summary

	node string
	// zone is the time zone that the user gave, or nil for this machine's.
	zone *time.Location
}

// Table returns the summary as one row, in which what the log does not show is null.
func (s Summary) Table() render.Table {
	var first, last, cadence, zone render.Cell
	if s.Rows > 0 {
		first = render.Time(s.First)
		last = render.Time(s.Last)
	}
	if s.Cadence > 0 {
		cadence = render.Span(s.Cadence)
	}
	if s.Rows > 0 && s.UsedZone {
		zone = render.Text(s.zoneName())
	}

	table := render.Table{
		Columns: []string{"node", "rows", "skipped", "gpus", "first", "last", "cadence_seconds", "timezone"},
	}
	table.Add(
		render.Text(s.node),
		render.Int(int64(s.Rows)),
		render.Int(int64(s.Skipped)),
		render.Int(int64(s.GPUs)),
		first,
		last,
		cadence,
		zone,
	)
	return table
}

// zoneName names the time zone that the log was read in. For this machine's, it adds the offset at the first row.
func (s Summary) zoneName() string {
	if s.zone != nil {
		return s.zone.String()
	}
	first := s.First.Local()
	name := localZoneName()
	if name == "" {
		name = first.Format("MST")
	}
	return name + first.Format(" (-07:00)")
}

// localZoneName returns the name of this machine's time zone, such as Europe/Berlin, or "" if it cannot tell.
// Package time calls that zone only "Local".
func localZoneName() string {
	name, isSet := os.LookupEnv("TZ")
	if !isSet {
		link, err := os.Readlink("/etc/localtime")
		if err != nil {
			return ""
		}
		_, name, _ = strings.Cut(link, "zoneinfo/")
	}
	if _, err := time.LoadLocation(name); err != nil {
		return ""
	}
	return name
}
