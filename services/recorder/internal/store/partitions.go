package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// createPartition lists the partition, and attaches the tables that it lacks.
// Of two recorders that race, the second waits on the first one's row.
func createPartition(ctx context.Context, tx pgx.Tx, p partition) error {
	listed, err := tx.Exec(ctx, `INSERT INTO gpuyard_store.partitions (series, starts, ends)
		VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, p.series.name, p.start(), p.end())
	if err != nil {
		return err
	}
	if listed.RowsAffected() == 0 {
		return completePartition(ctx, tx, p)
	}

	statements := "SET LOCAL lock_timeout = '5s';"
	for _, table := range p.series.allTables() {
		statements += p.attachStatements(table)
	}
	_, err = tx.Exec(ctx, statements)
	return err
}

// attachStatements make the partition's share of a table. Unlike PARTITION OF, ATTACH waits for no reader and holds up
// no writer.
func (p partition) attachStatements(table string) string {
	options := ""
	if p.series.blocks != nil {
		options = "WITH (toast_tuple_target = 8160)" // a block is compressed only if it would not fit in a page
	}
	return fmt.Sprintf(`CREATE TABLE %[1]s (LIKE %[2]s INCLUDING ALL) %[5]s;
		ALTER TABLE %[2]s ATTACH PARTITION %[1]s FOR VALUES FROM ('%[3]s') TO ('%[4]s');`,
		p.tableName(table), qualified(table), p.start().Format(time.RFC3339), p.end().Format(time.RFC3339), options)
}

// completePartition gives a listed partition the later tables of its series, if an earlier release made it.
func completePartition(ctx context.Context, tx pgx.Tx, p partition) error {
	for _, table := range p.series.later {
		exists, err := p.has(ctx, tx, table)
		if err != nil {
			return err
		}
		if exists {
			continue
		}

		// Recorders take turns on the partition's row. If that has just expired, the write fails and is tried again.
		locked, err := tx.Exec(ctx, `SELECT FROM gpuyard_store.partitions WHERE series = $1 AND starts = $2 FOR UPDATE`,
			p.series.name, p.start())
		if err != nil || locked.RowsAffected() == 0 {
			return err
		}

		exists, err = p.has(ctx, tx, table)
		if err == nil && !exists {
			_, err = tx.Exec(ctx, "SET LOCAL lock_timeout = '5s';"+p.attachStatements(table))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// has reports whether the partition has its share of a table. It reads the catalogue itself, because to_regclass can
// answer from a cache that has missed another recorder's commit.
func (p partition) has(ctx context.Context, tx pgx.Tx, table string) (exists bool, err error) {
	err = tx.QueryRow(ctx, `SELECT EXISTS (
		SELECT FROM pg_class WHERE relnamespace = 'gpuyard_store'::regnamespace AND relname = $1)`,
		table+p.suffix()).Scan(&exists)
	return exists, err
}

// listPartitions returns those of a series' partitions that meet a condition, oldest first. Its arguments begin at $2.
func (s *Store) listPartitions(ctx context.Context, series *series, where string, args ...any) ([]partition, error) {
	rows, _ := s.pool.Query(ctx, `SELECT starts FROM gpuyard_store.partitions WHERE series = $1 AND `+where+` ORDER BY starts`,
		append([]any{series.name}, args...)...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (partition, error) {
		var start time.Time
		err := row.Scan(&start)
		return series.partitionAt(start), err
	})
}
