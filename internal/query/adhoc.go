package query

import (
	"bytes"
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gpuyard/gpuyard/internal/render"
)

// ListViews is a query for the public views and functions, with their descriptions.
const ListViews = `
	SELECT 'gpuyard.' || relname AS name, obj_description(oid, 'pg_class') AS description
	FROM pg_class
	WHERE relnamespace = 'gpuyard'::regnamespace AND relkind = 'v'
	UNION ALL
	SELECT 'gpuyard.' || proname || '()', obj_description(oid, 'pg_proc')
	FROM pg_proc
	WHERE pronamespace = 'gpuyard'::regnamespace
	ORDER BY 1`

// Stream runs one statement. It calls begin with the column names, and then passes each row to the
// function that begin returns.
func (db *DB) Stream(
	ctx context.Context, begin func(columns []string) func(...render.Cell) error, sql string, args ...any,
) error {
	asText := pgx.QueryResultFormats{pgx.TextFormatCode}
	rows, err := db.pool.Query(ctx, sql, append([]any{asText}, args...)...)
	if err != nil {
		return advise(err)
	}
	defer rows.Close()

	// The first row is read before begin is called, so that a statement that fails prints no header.
	more := rows.Next()
	if rows.Err() != nil {
		return advise(rows.Err())
	}
	fields := rows.FieldDescriptions()
	columns := make([]string, len(fields))
	for i, field := range fields {
		columns[i] = field.Name
	}
	emit := begin(columns)

	for ; more; more = rows.Next() {
		cells := make([]render.Cell, len(fields))
		for i, text := range rows.RawValues() {
			cells[i] = cell(rows.Conn().TypeMap(), fields[i].DataTypeOID, text)
		}
		if err := emit(cells...); err != nil {
			return err
		}
	}
	return advise(rows.Err())
}

// Table returns all the rows of a statement, which must bound them itself.
func (db *DB) Table(ctx context.Context, sql string, args ...any) (table render.Table, err error) {
	err = db.Stream(ctx, func(columns []string) func(...render.Cell) error {
		table.Columns = columns
		return func(row ...render.Cell) error {
			table.Add(row...)
			return nil
		}
	}, sql, args...)
	return table, err
}

// cell converts a value from PostgreSQL's text form. A type that JSON has no counterpart for stays text.
func cell(types *pgtype.Map, oid uint32, text []byte) render.Cell {
	if text == nil {
		return render.Cell{}
	}

	switch oid {
	case pgtype.BoolOID:
		return render.Bool(string(text) == "t")
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID:
		// NaN and the infinities are not JSON numbers.
		number, err := strconv.ParseFloat(string(text), 64)
		if err == nil && json.Valid(text) {
			exact := render.Cell{Kind: render.KindNumber, Value: string(text)}
			if bytes.ContainsAny(text, ".e") {
				exact.Shown = render.Float(number).Shown
			}
			return exact
		}
	case pgtype.TimestamptzOID:
		var t time.Time
		if types.Scan(oid, pgx.TextFormatCode, text, &t) == nil {
			return render.Time(t)
		}
	case pgtype.JSONOID, pgtype.JSONBOID:
		var compact bytes.Buffer
		if json.Compact(&compact, text) == nil {
			return render.Cell{Kind: render.KindJSON, Value: compact.String()}
		}
	case pgtype.TextArrayOID, pgtype.Int4ArrayOID, pgtype.Int8ArrayOID, pgtype.Float8ArrayOID, pgtype.BoolArrayOID:
		var items []any
		if types.Scan(oid, pgx.TextFormatCode, text, &items) == nil {
			if encoded, err := json.Marshal(items); err == nil {
				return render.Cell{Kind: render.KindJSON, Value: string(encoded), Shown: string(text)}
			}
		}
	}
	return render.Text(string(text))
}
