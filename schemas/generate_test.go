package schemas

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// draft is the one that AsyncAPI 3 builds on.
const draft = "http://json-schema.org/draft-07/schema#"

// emptyEvent returns an event of a type, with nothing but the keys that the decoder requires.
func emptyEvent(t *testing.T, eventType events.Type) events.Event {
	text := fmt.Sprintf(`{"id":%q,"type":%q,"time_unix_us":1}`, events.NewID(), eventType)
	e, err := events.Unmarshal([]byte(text), "application/json")
	require.NoError(t, err)
	return e
}

func TestGeneratedSchemasAndReference(t *testing.T) {
	g := newGenerator(t)
	for _, eventType := range events.Types() {
		schema := g.schema(g.goTypes[eventType])
		schema.Schema, schema.Title = draft, string(eventType)
		schema.Properties["type"].Enum = []any{eventType}
		schema.Properties["id"].Pattern = "^[0-9a-f]{32}$"
		text, err := json.MarshalIndent(schema, "", "  ")
		require.NoError(t, err)
		testkit.Generated(t, string(eventType)+".schema.json", string(text)+"\n")
	}
	testkit.Generated(t, "../docs/reference/events.md", g.reference())
}

// readComments maps package.Type and package.Type.Field to their doc comments, and a type's constants to their values.
func readComments(t *testing.T) map[string]string {
	comments := map[string]string{}
	for _, dir := range []string{"libs/events", "libs/schedule", "libs/client/grants", "internal/moveapi", "internal/ops"} {
		paths, err := filepath.Glob("../" + dir + "/*.go")
		require.NoError(t, err)
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			require.NoError(t, err)
			for _, declaration := range file.Decls {
				if general, ok := declaration.(*ast.GenDecl); ok {
					noteComments(comments, file.Name.Name+".", general)
				}
			}
		}
	}
	return comments
}

func noteComments(comments map[string]string, prefix string, declaration *ast.GenDecl) {
	for _, spec := range declaration.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			if name, typed := spec.Type.(*ast.Ident); typed && len(spec.Values) == 1 {
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok {
					comments[prefix+name.Name+" values"] += ", " + strings.Trim(literal.Value, `"`)
				}
			}
		case *ast.TypeSpec:
			comments[prefix+spec.Name.Name] = strings.Join(strings.Fields(declaration.Doc.Text()), " ")
			if structure, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range structure.Fields.List {
					for _, name := range field.Names {
						comments[prefix+spec.Name.Name+"."+name.Name] = strings.Join(strings.Fields(field.Doc.Text()+field.Comment.Text()), " ")
					}
				}
			}
		}
	}
}

type generator struct {
	comments     map[string]string
	objects      map[string]*jsonschema.Schema // by the name of the Go type
	descriptions map[string]string             // likewise
	goTypes      map[events.Type]reflect.Type
	readings     []*readings.Reading
}

func newGenerator(t *testing.T) generator {
	goTypes := map[events.Type]reflect.Type{}
	for _, eventType := range events.Types() {
		goTypes[eventType] = reflect.TypeOf(emptyEvent(t, eventType)).Elem()
	}
	return generator{goTypes: goTypes, comments: readComments(t), objects: map[string]*jsonschema.Schema{}, descriptions: map[string]string{}, readings: readings.All()}
}

// schema allows keys and names that it does not list, since later versions add them.
func (g generator) schema(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[events.Bytes]():
		return quantity("bytes", "kilobytes", "megabytes", "gigabytes", "terabytes", "kibibytes", "mebibytes", "gibibytes", "tebibytes")
	case reflect.TypeFor[events.Percent]():
		return quantity("percentage", "fraction")
	case reflect.TypeFor[events.Readings]():
		return g.furtherReadings()
	}
	switch t.Kind() {
	case reflect.Pointer:
		s := g.schema(t.Elem())
		s.Types = append(s.Types, "null")
		return s
	case reflect.Slice:
		return &jsonschema.Schema{Types: []string{"array", "null"}, Items: g.schema(t.Elem())}
	case reflect.Map:
		return &jsonschema.Schema{Types: []string{"object", "null"}, AdditionalProperties: g.schema(t.Elem())}
	case reflect.Struct:
		return g.object(t)
	}
	names := map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer", reflect.Float64: "number"}
	if names[t.Kind()] == "" {
		panic(t.String() + " is no type for an event: MessagePack would narrow it silently")
	}
	return &jsonschema.Schema{Types: []string{names[t.Kind()]}}
}

func quantity(units ...any) *jsonschema.Schema {
	return &jsonschema.Schema{Types: []string{"object"}, Title: "quantity", Required: []string{"value", "unit"}, Properties: map[string]*jsonschema.Schema{
		"value": {Type: "number", Minimum: new(0.0)}, "unit": {Enum: units},
	}}
}

func (g generator) object(t reflect.Type) *jsonschema.Schema {
	s := &jsonschema.Schema{Types: []string{"object"}, Title: t.Name(), Description: g.comments[t.String()], Properties: map[string]*jsonschema.Schema{}}
	for field := range t.Fields() {
		if field.Anonymous {
			embedded := g.object(field.Type)
			maps.Copy(s.Properties, embedded.Properties)
			s.Required, s.PropertyOrder = append(s.Required, embedded.Required...), append(s.PropertyOrder, embedded.PropertyOrder...)
			continue
		}
		key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		property := g.schema(field.Type)
		property.Description = describe(g.comments[t.String()+"."+field.Name], field.Name)
		if row := readings.Find(key); row != nil && t == reflect.TypeFor[events.Device]() {
			property.Description = row.Description
		}
		if values := g.comments[strings.TrimPrefix(field.Type.String(), "*")+" values"]; values != "" {
			property.Description += " Values: " + values[2:] + "."
		}
		s.Properties[key], s.PropertyOrder = property, append(s.PropertyOrder, key)
		if options == "" {
			s.Required = append(s.Required, key)
		}
	}
	g.objects[t.Name()], g.descriptions[t.Name()] = s, s.Description
	return s
}

// describe takes the field's Go name off the front of its comment.
func describe(comment, name string) string {
	for _, prefix := range []string{name + " is ", name + " are ", name + " "} {
		if rest, found := strings.CutPrefix(comment, prefix); found {
			return strings.ToUpper(rest[:1]) + rest[1:]
		}
	}
	return comment
}

func (g generator) reference() string {
	var page strings.Builder
	page.WriteString("# Event reference\n\nWritten by `make generate`. [Events](../events.md) explains subjects, encodings and subscribing.\n" +
		"A type with `?` may be null, and a key in brackets may be absent. Every event has the envelope's keys.\n")
	envelope := g.object(reflect.TypeFor[events.Envelope]())
	queue := []string{"Envelope"}
	for _, eventType := range events.Types() {
		queue = append(queue, g.object(g.goTypes[eventType]).Title)
	}
	for i := 0; i < len(queue); i++ {
		object := g.objects[queue[i]]
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| key | type | meaning |\n|---|---|---|\n", queue[i], g.descriptions[queue[i]])
		for _, key := range object.PropertyOrder {
			if i > 0 && slices.Contains(object.Required, "source_run") && envelope.Properties[key] != nil {
				continue
			}
			property, shown := object.Properties[key], "`"+key+"`"
			if !slices.Contains(object.Required, key) {
				shown = "[" + shown + "]"
			}
			name, nested := typeName(property)
			if g.objects[nested] != nil && !slices.Contains(queue, nested) {
				queue = slices.Insert(queue, i+1, nested)
			}
			fmt.Fprintf(&page, "| %s | %s | %s |\n", shown, name, strings.ReplaceAll(property.Description, "<", `\<`))
		}
	}
	return page.String() + g.readingsReference()
}

func typeName(s *jsonschema.Schema) (name, object string) {
	if name, object = s.Types[0], s.Title; s.Items != nil {
		name, object = typeName(s.Items)
		name = "list of " + name
	} else if object != "" {
		name = object
	}
	if len(s.Types) > 1 {
		name += "?"
	}
	return name, object
}
