package readings

import (
	"fmt"
	"reflect"
	"strings"
)

// Field is the Go field that holds a reading in the struct D. It points to an integer or to a float.
//
// D is events.Device. It is a type parameter because that package imports this one.
type Field[D any] struct {
	*Reading
	index int
}

// FieldsOf matches the rows that have a field of their own to the fields of D by their JSON keys, and returns them
// in D's order. It panics if such a field has any other type.
func FieldsOf[D any]() []Field[D] {
	var fields []Field[D]
	for field := range reflect.TypeFor[D]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		row := Find(key)
		if row == nil || row.Form != OwnField {
			continue
		}

		if !pointsTo(field.Type, reflect.Int64) && !pointsTo(field.Type, reflect.Float64) {
			panic(fmt.Sprintf("the reading %s needs a pointer to an int64 or a float64, and its field is a %s", key, field.Type))
		}
		fields = append(fields, Field[D]{Reading: row, index: field.Index[0]})
	}
	return fields
}

func pointsTo(t reflect.Type, kind reflect.Kind) bool {
	return t.Kind() == reflect.Pointer && t.Elem().Kind() == kind
}

// Get returns the device's reading, or nil if it is unknown.
func (f Field[D]) Get(device *D) *float64 {
	if value, known := f.lookUp(device); known {
		return &value
	}
	return nil
}

// lookUp is apart from Get so that Get is inlined, and its result need not be on the heap.
func (f Field[D]) lookUp(device *D) (value float64, known bool) {
	pointer := reflect.ValueOf(device).Elem().Field(f.index)
	switch {
	case pointer.IsNil():
		return 0, false
	case pointer.Elem().CanInt():
		return float64(pointer.Elem().Int()), true
	default:
		return pointer.Elem().Float(), true
	}
}

// Set gives the device a reading. An integer field drops the value's fraction.
func (f Field[D]) Set(device *D, value float64) {
	pointer := reflect.ValueOf(device).Elem().Field(f.index)
	pointer.Set(reflect.New(pointer.Type().Elem()))

	if number := pointer.Elem(); number.CanInt() {
		number.SetInt(int64(value))
	} else {
		number.SetFloat(value)
	}
}
