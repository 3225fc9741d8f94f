package schemas

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/gpuyard/gpuyard/libs/events"
)

const referenceHead = "# Event reference\n\n" +
	"Written by `make generate`. [Events](../events.md) explains subjects, encodings and subscribing.\n" +
	"A type with `?` may be null, and a key in brackets may be absent. Every event has the envelope's keys.\n"

// reference returns the page that has a table of keys for the envelope, for each event, and for each object in one.
func (g generator) reference() string {
	envelope := g.object(reflect.TypeFor[events.Envelope]())
	sections := []string{"Envelope"}
	for _, eventType := range events.Types() {
		sections = append(sections, g.object(g.goTypes[eventType]).Title)
	}

	var page strings.Builder
	page.WriteString(referenceHead)
	for i := 0; i < len(sections); i++ {
		object := g.objects[sections[i]]
		isEvent := i > 0 && slices.Contains(object.Required, "source_run")
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| key | type | meaning |\n|---|---|---|\n", sections[i], g.descriptions[sections[i]])

		for _, key := range object.PropertyOrder {
			if isEvent && envelope.Properties[key] != nil {
				continue
			}
			page.WriteString(keyLine(object, key))

			// A nested object gets a section of its own, straight after the first that names it.
			_, nested := typeName(object.Properties[key])
			if g.objects[nested] != nil && !slices.Contains(sections, nested) {
				sections = slices.Insert(sections, i+1, nested)
			}
		}
	}
	return page.String() + g.readingsReference()
}

// keyLine returns one key's line in its object's table.
func keyLine(object *jsonschema.Schema, key string) string {
	shown := "`" + key + "`"
	if !slices.Contains(object.Required, key) {
		shown = "[" + shown + "]"
	}

	property := object.Properties[key]
	name, _ := typeName(property)
	return fmt.Sprintf("| %s | %s | %s |\n", shown, name, strings.ReplaceAll(property.Description, "<", `\<`))
}

// typeName returns a schema's type as the reference writes it, and the title of the object that it holds, if any.
func typeName(s *jsonschema.Schema) (name, object string) {
	switch {
	case s.Items != nil:
		name, object = typeName(s.Items)
		name = "list of " + name
	case s.Title != "":
		name = s.Title
		object = s.Title
	default:
		name = s.Types[0]
	}

	if len(s.Types) > 1 {
		name += "?"
	}
	return name, object
}
