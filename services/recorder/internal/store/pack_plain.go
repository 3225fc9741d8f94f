package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

// plainTable describes one of the first release's tables, which have a row for each sample.
type plainTable struct {
	name    string // without its suffix, _live or _imported
	format  *blocks.Table
	section *blocks.Section
	// subject selects Key, ProcessID, Node, GPUID, ParentGPUID, Workload and Simulated from the row s.
	subject string
	// fields are the section's fields that it has columns for, which come first.
	fields []*blocks.Field
}

const (
	nodeOfDevice  = `coalesce((SELECT node FROM gpuyard_store.devices WHERE key = s.device), '')`
	nodeOfHolding = `coalesce((SELECT node FROM gpuyard_store.holdings WHERE key = s.holding), '')`
	noNames       = `, NULL, NULL, NULL, false`
)

var plainTables = []plainTable{
	{
		name:    "gpu_samples",
		format:  blocks.Samples,
		section: blocks.GPUs,
		subject: `device, NULL::bigint, ` + nodeOfDevice + noNames,
		fields:  blocks.GPUs.Fields,
	},
	{
		name:    "process_samples",
		format:  blocks.Samples,
		section: blocks.Owners,
		subject: `holding, process_id, ` + nodeOfHolding + noNames,
		fields:  blocks.Owners.Fields,
	},
	{
		name:    "allocation_samples",
		format:  blocks.Samples,
		section: blocks.Owners,
		subject: `holding, NULL::bigint, ` + nodeOfHolding + noNames,
		fields:  blocks.Owners.Fields[:1],
	},
	{
		name:    "trends",
		format:  blocks.Trends,
		section: blocks.Series,
		subject: `0, NULL::bigint, node, gpu_id, parent_gpu_id, workload, simulated`,
		fields:  blocks.Series.Fields,
	},
}

// plainSource reads those of a plain partition's tables that go to one table of blocks.
type plainSource struct {
	samples map[string]*plainTable // by the name of the partition's share
	names   []string
	idTable string // empty unless the ids go with these samples
}

func newPlainSource(p partition, format *blocks.Table) *plainSource {
	s := &plainSource{samples: map[string]*plainTable{}}
	for _, name := range p.series.tables {
		index := slices.IndexFunc(plainTables, func(t plainTable) bool { return strings.HasPrefix(name, t.name+"_") })
		if table := &plainTables[index]; table.format == format {
			s.samples[p.tableName(name)] = table
			s.names = append(s.names, p.tableName(name))
		}
	}

	// A writer looks for an id in every table of a series, so imported trends' ids may go with the samples.
	if format == historyOf(p.series).packed.blocks[0] {
		s.idTable = p.tableName(p.series.idTable)
	}
	return s
}

func (p *plainSource) tables() []string {
	if p.idTable == "" {
		return p.names
	}
	return append(slices.Clone(p.names), p.idTable)
}

// plainRow is a sample, or with no section an id.
type plainRow struct {
	timeUS  int64
	section *blocks.Section
	sample  blocks.Sample
	id      blocks.ID
}

func (p *plainSource) read(ctx context.Context, tx pgx.Tx, s slice, take bool, into sink) error {
	var all []*plainRow
	for _, name := range p.names {
		table := p.samples[name]
		var err error
		all, err = pgx.AppendRows(all, s.query(ctx, tx, name, table.columns(), take), table.scanner())
		if err != nil {
			return err
		}
	}

	if p.idTable != "" && take {
		ids, err := collectKeys(s.query(ctx, tx, p.idTable, "time, event_id", take))
		if err != nil {
			return err
		}
		for key := range ids {
			all = append(all, &plainRow{timeUS: key.timeUS, id: key.id})
		}
	}

	slices.SortStableFunc(all, func(x, y *plainRow) int { return cmp.Compare(x.timeUS, y.timeUS) })
	for _, row := range all {
		if row.section == nil {
			into.id(row.timeUS, row.id)
		} else {
			into.sample(row.timeUS, row.section, &row.sample)
		}
	}
	return nil
}

func (t *plainTable) columns() string {
	columns := "time, " + t.subject
	for _, field := range t.fields {
		columns += ", " + field.Name
	}
	return columns
}

// plainValue holds one column of a row, in the member that suits its field.
type plainValue struct {
	number  *float64
	integer *int64
	flag    *bool
	text    *string
}

// scanner returns a function that reads a row with those columns.
func (t *plainTable) scanner() pgx.RowToFunc[*plainRow] {
	var at time.Time
	var subject blocks.Subject
	values := make([]plainValue, len(t.fields))

	targets := []any{
		&at, &subject.Key, &subject.ProcessID, &subject.Node, &subject.GPUID, &subject.ParentGPUID, &subject.Workload, &subject.Simulated,
	}
	for i, field := range t.fields {
		v := &values[i]
		targets = append(targets, [...]any{
			blocks.Float:   &v.number,
			blocks.Integer: &v.integer,
			blocks.Boolean: &v.flag,
			blocks.Health:  &v.text,
		}[field.Kind])
	}

	return func(row pgx.CollectableRow) (*plainRow, error) {
		if err := row.Scan(targets...); err != nil {
			return nil, err
		}

		sample := blocks.Sample{Subject: subject, Fields: t.section.Fields, Values: make([]blocks.Value, len(t.section.Fields))}
		for i, field := range t.fields {
			switch v := values[i]; {
			case field.Kind == blocks.Float:
				sample.Values[i] = field.Number(v.number)
			case field.Kind == blocks.Integer:
				sample.Values[i] = blocks.Int(v.integer)
			case field.Kind == blocks.Health:
				sample.Values[i], sample.OtherHealth = blocks.State(v.text)
			case v.flag != nil:
				sample.Values[i] = blocks.Bool(*v.flag)
			}
		}
		return &plainRow{timeUS: at.UnixMicro(), section: t.section, sample: sample}, nil
	}
}
