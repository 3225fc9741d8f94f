package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

// A rowSource is the rows of one partition that go to one table of packed blocks.
type rowSource interface {
	// tables names the tables that hold the rows.
	tables() []string
	// read passes on the samples and ids of a slice, in order of time. With take, it deletes their rows.
	read(ctx context.Context, tx pgx.Tx, s slice, take bool, into sink) error
}

// A slice is a range of time whose rows are read at once.
type slice struct {
	from time.Time
	to   time.Time
}

// statement reads or takes some columns of a table's rows in the slice $1 to $2.
func (slice) statement(table, columns string, take bool) string {
	if take {
		return fmt.Sprintf(`DELETE FROM %s s WHERE time >= $1 AND time < $2 RETURNING %s`, table, columns)
	}
	return fmt.Sprintf(`SELECT %s FROM %s s WHERE time >= $1 AND time < $2`, columns, table)
}

// query runs that statement. It is planned for its range each time, since a general plan might read the whole table.
func (s slice) query(ctx context.Context, tx pgx.Tx, table, columns string, take bool) pgx.Rows {
	rows, _ := tx.Query(ctx, s.statement(table, columns, take), pgx.QueryExecModeDescribeExec, s.from, s.to)
	return rows // which returns the query's error
}

// A sink gets what a source reads.
type sink struct {
	sample func(timeUS int64, section *blocks.Section, sample *blocks.Sample)
	id     func(timeUS int64, id blocks.ID)
}

// sliceRows bounds the rows of each table in a slice, apart from those of its last instant.
const sliceRows = 4000

// moveRows moves every row of a partition to the packed one for its time, a window at a time.
func (s *Store) moveRows(ctx context.Context, from, to partition) error {
	for i, table := range to.series.blocks {
		newSource := func() rowSource {
			if from.series.form == plain {
				return newPlainSource(from, table)
			}
			return newWrittenSource(from.tableName(from.series.tables[i]), table)
		}

		for start := from.start(); ; {
			rows := newSource() // what it remembers serves one window
			first, err := s.timeOfRow(ctx, rows, slice{from: start, to: from.end()}, 0)
			if err != nil {
				return err
			}
			if first == nil {
				break
			}

			window := slice{from: first.Truncate(blocks.Window)}
			window.to = window.from.Add(blocks.Window)
			if err := s.moveWindow(ctx, rows, window, to.series, i); err != nil {
				return err
			}
			start = window.to
		}
	}
	return nil
}

// timeOfRow returns the earliest time that any of a source's tables has at an offset into a slice, or nil.
func (s *Store) timeOfRow(ctx context.Context, rows rowSource, within slice, offset int) (at *time.Time, err error) {
	var probes []string
	for _, table := range rows.tables() {
		probes = append(probes, fmt.Sprintf(`(%s ORDER BY time OFFSET %d LIMIT 1)`, within.statement(table, "time", false), offset))
	}

	// A new partition has no statistics, and the planner might sort all of it for each slice.
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SET LOCAL enable_sort = off`); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `SELECT least(`+strings.Join(probes, ", ")+`)`, within.from, within.to).Scan(&at)
	})
	return at, err
}

// moveWindow reads a window twice: to survey it, and then to move it to a table of a packed series.
func (s *Store) moveWindow(ctx context.Context, rows rowSource, window slice, to *series, table int) error {
	var survey blocks.Survey
	surveying := sink{sample: survey.Add, id: func(int64, blocks.ID) {}}

	var all []slice
	for rest := window; rest.from.Before(rest.to); {
		last, err := s.timeOfRow(ctx, rows, rest, sliceRows)
		if err != nil {
			return err
		}
		next := rest
		if last != nil {
			next.to = last.Add(time.Microsecond)
		}

		err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return rows.read(ctx, tx, next, false, surveying) })
		if err != nil {
			return err
		}
		all = append(all, next)
		rest.from = next.to
	}

	m := mover{plan: survey.Plan(to.blocks[table], to.imported), table: to.tables[table], stored: map[int64]bool{}}
	m.layouts.IsStored = func(key int64) bool { return m.stored[key] }
	for _, next := range all {
		if err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return m.move(ctx, tx, rows, next) }); err != nil {
			return err
		}
	}
	return nil
}

// A mover writes the packed blocks of one window. It is of no use after an error.
type mover struct {
	plan    *blocks.Plan
	table   string
	layouts blocks.Layouts
	stored  map[int64]bool // by the keys of layouts
}

// move takes a slice's rows, and stores what they held.
func (m *mover) move(ctx context.Context, tx pgx.Tx, rows rowSource, s slice) error {
	m.plan.Rows.Reset()
	m.layouts.Reset()

	add := func(timeUS int64, section *blocks.Section, sample *blocks.Sample) {
		m.plan.Add(timeUS, section, sample, &m.layouts)
	}
	if err := rows.read(ctx, tx, s, true, sink{sample: add, id: m.plan.AddID}); err != nil {
		return err
	}
	m.plan.Flush()

	if err := copyInto(ctx, tx, m.table, &m.plan.Rows.Buffer); err != nil {
		return err
	}
	for _, key := range m.layouts.Keys() {
		m.stored[key] = true
	}
	return storeLayouts(ctx, tx, &m.layouts)
}
