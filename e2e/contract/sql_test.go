package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/migrations"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

// queryLines returns the one column of a query.
func queryLines(t *testing.T, url, sql string) []string {
	return testkit.Value[[]string](t, url, "SELECT ARRAY("+sql+")")
}

func TestGeneratedRevisionOfTheDefinitions(t *testing.T) {
	definitions, err := migrations.ReadDefinitions(migrations.Files)
	require.NoError(t, err)
	testkit.Generated(t, "../../migrations/"+migrations.RevisionFile, definitions.RevisionText())
}

// publicInterface has a line for each column of a view, and for each argument and column of a function.
// A function also has its whole signature on one line, so that it cannot gain an argument or a column
// either: users' views on it would have to be dropped for that.
const publicInterface = `
	SELECT format('view %s column %s: %s %s', v.relname, to_char(a.attnum, 'FM00'), a.attname, a.atttypid::regtype)
	FROM pg_class v JOIN pg_attribute a ON a.attrelid = v.oid AND a.attnum > 0
	WHERE v.relnamespace = 'gpuyard'::regnamespace AND v.relkind = 'v'
	UNION ALL
	SELECT format('function %s %s: %s %s',
		proname, CASE mode WHEN 't' THEN 'column' ELSE 'argument ' || place END, name, type::regtype)
	FROM pg_proc, unnest(proargnames, coalesce(proallargtypes, proargtypes::oid[]), proargmodes)
		WITH ORDINALITY AS p (name, type, mode, place)
	WHERE pronamespace = 'gpuyard'::regnamespace
	UNION ALL
	SELECT format('function %s signature: (%s) returns %s',
		proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
	FROM pg_proc WHERE pronamespace = 'gpuyard'::regnamespace`

func TestGeneratedListOfSQL(t *testing.T) {
	testkit.Recorded(t, "testdata/sql.txt", queryLines(t, recordertest.Database(t), publicInterface))
}

// The reference page, and the queries that give its sections in Markdown. chr(96) is a backtick.
const (
	referencePage = "# SQL reference\n\n" +
		"Written by `make generate`, from the comments in the database. Everything here is in the schema `gpuyard`.\n" +
		"[Reports](../reports.md) explains the functions' arithmetic.\n\n" +
		"## Views\n%s\n" +
		"## Functions\n%s"

	viewSections = `
		SELECT format(E'\n### %s\n\n%s\n\n| column | type | meaning |\n|---|---|---|\n%s',
			v.relname,
			obj_description(v.oid, 'pg_class'),
			string_agg(
				format(E'| %1$s%2$s%1$s | %3$s | %4$s |\n',
					chr(96), a.attname, a.atttypid::regtype, col_description(v.oid, a.attnum)),
				'' ORDER BY a.attnum))
		FROM pg_class v JOIN pg_attribute a ON a.attrelid = v.oid AND a.attnum > 0
		WHERE v.relnamespace = 'gpuyard'::regnamespace AND v.relkind = 'v'
		GROUP BY v.oid, v.relname ORDER BY v.relname`

	functionSections = `
		SELECT format(E'\n### %s()\n\n%s\n\n~~~sql\n%s(%s)\nRETURNS %s\n~~~\n',
			proname, obj_description(oid, 'pg_proc'),
			proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
		FROM pg_proc WHERE pronamespace = 'gpuyard'::regnamespace ORDER BY proname`
)

func TestGeneratedReferenceOfSQL(t *testing.T) {
	url := recordertest.Database(t)
	views := strings.Join(queryLines(t, url, viewSections), "")
	functions := strings.Join(queryLines(t, url, functionSections), "")
	page := fmt.Sprintf(referencePage, views, functions)
	page = strings.NewReplacer("timestamp with time zone", "timestamptz", "<", `\<`).Replace(page)
	testkit.Generated(t, "../../docs/reference/sql.md", page)
}

const ourSchemas = `('gpuyard'::regnamespace, 'gpuyard_store'::regnamespace)`

func TestEveryViewAndFunctionHasItsOwnSourceFile(t *testing.T) {
	url := recordertest.Database(t)
	require.Empty(t, queryLines(t, url, `
		SELECT string_agg(oid::regprocedure::text, ' and ') FROM pg_proc WHERE pronamespace IN `+ourSchemas+`
		GROUP BY pronamespace, proname HAVING count(*) > 1`),
		"an overload can make a call ambiguous: give the new function a new name")

	definitions, err := migrations.ReadDefinitions(migrations.Files)
	require.NoError(t, err)
	var inFiles []string
	for _, definition := range definitions.Ordered {
		if definition.View {
			inFiles = append(inFiles, definition.Name)
		} else {
			inFiles = append(inFiles, definition.Name+"()")
		}
	}
	require.ElementsMatch(t, inFiles, queryLines(t, url, `
		SELECT format('%s.%s', relnamespace::regnamespace, relname) FROM pg_class
		WHERE relkind IN ('v', 'm') AND relnamespace IN `+ourSchemas+`
		UNION ALL
		SELECT format('%s.%s()', pronamespace::regnamespace, proname) FROM pg_proc WHERE pronamespace IN `+ourSchemas))
}

// The threshold stands once in Go and once in SQL. The released signature of gpuyard.idle shows it too.
func TestSQLHasTheIdleThresholdOfTheGoCode(t *testing.T) {
	url := recordertest.Database(t)
	require.EqualValues(t, fleet.IdleBelowPercent, testkit.Value[float64](t, url, `SELECT gpuyard_store.idle_below_percent()`))

	arguments := testkit.Value[string](t, url, `SELECT pg_get_function_arguments('gpuyard.idle'::regproc)`)
	require.Contains(t, arguments, fmt.Sprintf("below_percent double precision DEFAULT %v,", fleet.IdleBelowPercent))
}
