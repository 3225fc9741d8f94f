package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// createPartition lists the partition, and attaches its tables if it was not listed before.
// Of two recorders that race, the second waits on the first one's row.
func createPartition(ctx context.Context, tx pgx.Tx, p partition) error {
	listed, err := tx.Exec(ctx, `INSERT INTO gpuyard_store.partitions (series, starts, ends)
		VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, p.series.name, p.start(), p.end())
	if err != nil || listed.RowsAffected() == 0 {
		return err
	}

	statements := "SET LOCAL lock_timeout = '5s';"
	for _, table := range p.series.allTables() {
		// Unlike PARTITION OF, ATTACH waits for no reader and holds up no writer.
		statements += fmt.Sprintf(`CREATE TABLE %[1]s (LIKE %[2]s INCLUDING ALL);
			ALTER TABLE %[2]s ATTACH PARTITION %[1]s FOR VALUES FROM ('%[3]s') TO ('%[4]s');`,
			p.tableName(table), qualified(table), p.start().Format(time.RFC3339), p.end().Format(time.RFC3339))
	}
	_, err = tx.Exec(ctx, statements)
	return err
}
