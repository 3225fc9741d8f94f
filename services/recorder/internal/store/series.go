package store

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/libs/events"
)

// A series is a group of tables that are partitioned alike and expire together, with the stored ids
// of the events in them. A row and its event's id are therefore either both there or both gone.
type series struct {
	name   string
	tables []string // besides that of the stored ids
	// later are the tables that the first release lacks. Its recorders, which may still run during an upgrade,
	// make and drop a partition without them.
	later    []string
	monthly  bool // a partition holds a UTC month, not a day
	rolledUp bool // its samples feed the hourly rollups
}

var (
	liveSamples = &series{
		name:     "samples",
		tables:   []string{"gpu_samples_live", "process_samples_live", "allocation_samples_live"},
		later:    []string{"reading_samples_live"},
		rolledUp: true,
	}
	imports = &series{
		name:     "imports",
		tables:   []string{"gpu_samples_imported", "process_samples_imported", "allocation_samples_imported", "trends_imported"},
		later:    []string{"reading_samples_imported"},
		monthly:  true,
		rolledUp: true,
	}
	liveTrends = &series{name: "trends", tables: []string{"trends_live"}}
	routing    = &series{name: "routing", tables: []string{"routing_records"}}
	control    = &series{
		name:    "control",
		tables:  []string{"gpu_faults", "grants", "migrations"},
		later:   []string{"actions"},
		monthly: true,
	}
)

// allSeries is in the order in which writers lock the stored ids.
var allSeries = []*series{liveSamples, imports, liveTrends, routing, control}

func seriesOf(e *events.Envelope) *series {
	switch {
	case e.Imported && (e.Type == events.TypeMeasurement || e.Type == events.TypeTrend):
		return imports
	case e.Type == events.TypeMeasurement:
		return liveSamples
	case e.Type == events.TypeTrend:
		return liveTrends
	case e.Type == events.TypeRouting:
		return routing
	}
	return control
}

// idTable names the table of the series' stored ids.
func (s *series) idTable() string { return s.name + "_ids" }

// allTables lists the stored ids first, which is the order in which writers lock them.
func (s *series) allTables() []string { return slices.Concat([]string{s.idTable()}, s.tables, s.later) }

// A partition is one day or month of every table of a series.
type partition struct {
	series    *series
	startUnix int64
}

func (s *series) partitionAt(t time.Time) partition {
	if !s.monthly {
		return partition{series: s, startUnix: t.Truncate(24 * time.Hour).Unix()}
	}
	year, month, _ := t.UTC().Date()
	return partition{series: s, startUnix: time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).Unix()}
}

func (p partition) start() time.Time { return time.Unix(p.startUnix, 0).UTC() }

func (p partition) end() time.Time {
	if p.series.monthly {
		return p.start().AddDate(0, 1, 0)
	}
	return p.start().AddDate(0, 0, 1)
}

// tableName names the partition's share of a table.
func (p partition) tableName(table string) string { return qualified(table + p.suffix()) }

func (p partition) suffix() string { return "_" + p.start().Format("20060102") }

// qualified quotes the name of a table in gpuyard_store.
func qualified(table string) string { return pgx.Identifier{"gpuyard_store", table}.Sanitize() }
