package query

import "context"

// Summary describes the database, and what went missing in the last day.
type Summary struct {
	Name        string
	Version     string
	Bytes       int64
	DeadLetters int64
	Gaps        int64
}

// Summary returns the database's summary.
func (db *DB) Summary(ctx context.Context) (Summary, error) {
	rows, err := collect[Summary](ctx, db, `
		SELECT
			current_database()::text AS name,
			split_part(current_setting('server_version'), ' ', 1) AS version,
			pg_database_size(current_database()) AS bytes,
			(SELECT count(*) FROM gpuyard.dead_letters WHERE time > now() - interval '1 day') AS dead_letters,
			(SELECT count(*) FROM gpuyard.gaps WHERE time > now() - interval '1 day') AS gaps`)
	if err != nil {
		return Summary{}, err
	}
	return rows[0], nil
}
