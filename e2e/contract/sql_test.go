package contract

import (
	"strings"
	"testing"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

const (
	viewColumns = `FROM pg_class v JOIN pg_attribute a ON a.attrelid = v.oid AND a.attnum > 0
		WHERE v.relnamespace = 'gpuyard'::regnamespace AND v.relkind = 'v'`
	functions = `FROM pg_proc WHERE pronamespace = 'gpuyard'::regnamespace`
)

func TestGeneratedListAndReferenceOfSQL(t *testing.T) {
	url := recordertest.Database(t)
	lines := func(sql string) []string { return testkit.Value[[]string](t, url, "SELECT ARRAY("+sql+")") }
	testkit.Recorded(t, "testdata/sql.txt", lines(`
		SELECT format('view %s column %s: %s %s', v.relname, to_char(a.attnum, 'FM00'), a.attname, a.atttypid::regtype) `+viewColumns+`
		UNION ALL SELECT format('function %s %s: %s %s', proname, CASE mode WHEN 't' THEN 'column' ELSE 'argument ' || place END, name, type::regtype)
		FROM pg_proc, unnest(proargnames, coalesce(proallargtypes, proargtypes::oid[]), proargmodes) WITH ORDINALITY AS p (name, type, mode, place)
		WHERE pronamespace = 'gpuyard'::regnamespace`))

	views := lines(`SELECT format(E'\n### %s\n\n%s\n\n| column | type | meaning |\n|---|---|---|\n%s', v.relname, obj_description(v.oid, 'pg_class'),
		string_agg(format(E'| %1$s%2$s%1$s | %3$s | %4$s |\n', chr(96), a.attname, replace(a.atttypid::regtype::text, 'timestamp with time zone', 'timestamptz'),
			col_description(v.oid, a.attnum)), '' ORDER BY a.attnum)) ` + viewColumns + ` GROUP BY v.oid, v.relname ORDER BY v.relname`)
	calls := lines(`SELECT format(E'\n### %s()\n\n%s\n\n~~~sql\n%s(%s)\nRETURNS %s\n~~~\n', proname, obj_description(oid, 'pg_proc'), proname,
		pg_get_function_arguments(oid), pg_get_function_result(oid)) ` + functions + ` ORDER BY proname`)
	page := "# SQL reference\n\nWritten by `make generate`, from the comments in the database. Everything here is in the schema `gpuyard`.\n" +
		"[Reports](../reports.md) explains the functions' arithmetic.\n\n## Views\n" + strings.Join(views, "") + "\n## Functions\n" + strings.Join(calls, "")
	testkit.Generated(t, "../../docs/reference/sql.md", strings.NewReplacer("timestamp with time zone", "timestamptz", "<", `\<`).Replace(page))
}
