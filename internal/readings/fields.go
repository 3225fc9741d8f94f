package readings

import (
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// Field is the Go field that holds a reading in the struct D.
//
// D is events.Device. It is a type parameter because that package imports this one. A Field works from the field's
// offset, since reflection on each value would take much of the time of the quick decoder.
type Field[D any] struct {
	*Reading
	offset uintptr
}

// FieldsOf matches the rows that have a field of their own to the fields of D by their JSON keys, and returns them
// in D's order. It panics if a field's type does not fit its row's Form, which is what makes the offsets safe.
func FieldsOf[D any]() []Field[D] {
	var fields []Field[D]
	for field := range reflect.TypeFor[D]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		row := Find(key)
		if row == nil || !row.HasField() {
			continue
		}

		want := reflect.Float64
		if row.isInteger() {
			want = reflect.Int64
		}
		if field.Type.Kind() != reflect.Pointer || field.Type.Elem().Kind() != want {
			panic(fmt.Sprintf("the reading %s needs a pointer to %s, and its field is a %s", key, want, field.Type))
		}
		fields = append(fields, Field[D]{Reading: row, offset: field.Offset})
	}
	return fields
}

func (r *Reading) isInteger() bool { return r.Form == IntegerField || r.Form == BytesField }

// Float returns the address of a FloatField or a PercentField.
func (f Field[D]) Float(device *D) **float64 {
	return (**float64)(unsafe.Add(unsafe.Pointer(device), f.offset))
}

// Integer returns the address of an IntegerField or a BytesField.
func (f Field[D]) Integer(device *D) **int64 {
	return (**int64)(unsafe.Add(unsafe.Pointer(device), f.offset))
}

// Get returns the device's reading, or nil if it is unknown.
func (f Field[D]) Get(device *D) *float64 {
	if !f.isInteger() {
		return *f.Float(device)
	}
	if value := *f.Integer(device); value != nil {
		return new(float64(*value))
	}
	return nil
}

// Set gives the device a reading. An integer field drops the value's fraction.
func (f Field[D]) Set(device *D, value float64) {
	if f.isInteger() {
		*f.Integer(device) = new(int64(value))
	} else {
		*f.Float(device) = &value
	}
}
