package blocks

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// TestGeneratedViews writes the views that decode blocks, from the templates in the folder views.
func TestGeneratedViews(t *testing.T) {
	templates, err := template.New("").Funcs(template.FuncMap{
		"gpus":    func() *Section { return GPUs },
		"owners":  func() *Section { return Owners },
		"series":  func() *Section { return Series },
		"decoded": (*Section).decodedColumns,
		"plain":   (*Section).plainColumns,
		"further": decodedReading,
	}).ParseGlob("views/*.sql")
	require.NoError(t, err)

	for _, view := range templates.Templates() {
		var text strings.Builder
		fmt.Fprintf(&text, "-- Generated from %s by `make generate`. DO NOT EDIT.\n--\n",
			path.Join("services/recorder/internal/blocks/views", view.Name()))
		require.NoError(t, view.Execute(&text, nil))
		testkit.Generated(t, path.Join("../../../../migrations/views/store", view.Name()), text.String())
	}
}

// decodedColumns is a select list with the section's fields, from the block b and its layout l.
func (s *Section) decodedColumns() string {
	var columns []string
	for i, field := range s.Fields {
		columns = append(columns, s.decode(field, encodingOf(field), fmt.Sprint(i+1))+" AS "+field.Name)
	}
	return strings.Join(columns, ",\n    ")
}

// plainColumns is the same list from s, a table of the first release.
func (s *Section) plainColumns() string {
	var columns []string
	for _, field := range s.Fields {
		columns = append(columns, "s."+field.Name)
	}
	return strings.Join(columns, ",\n    ")
}

// decodedReading is the value of the further reading r.
func decodedReading() string {
	return Further.decode(unknownReading, encodingSQL{at: "r.at", width: "r.width", step: "r.step", base: "r.base"}, "r.number")
}

// decode is the SQL for what Part.value does. The field's number counts from 1.
func (s *Section) decode(field *Field, e encodingSQL, number string) string {
	columns := s.Columns()
	units := fmt.Sprintf("(%s + %s\n            * nullif(substring(b.%s FROM %s FOR %s)::bigint, 0))",
		e.base, e.step, columns.Bits, e.at, e.width)
	odd := fmt.Sprintf("b.%s[l.odd_at + %s]", columns.Odd, number)

	var alternatives [2]string
	switch field.Kind {
	case Float:
		alternatives = [2]string{fmt.Sprintf("%s::float8 / %d", units, field.Scale), odd}
	case Integer:
		alternatives = [2]string{units, odd + "::bigint"}
	case Boolean:
		return units + " <> 0"
	case Health:
		alternatives = [2]string{fmt.Sprintf("('{%s}'::text[])[%s]", strings.Join(healths, ","), units), "l.other_health"}
	}
	return fmt.Sprintf("coalesce(\n        %s,\n        %s\n    )", alternatives[0], alternatives[1])
}
