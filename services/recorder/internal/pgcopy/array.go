package pgcopy

import (
	"encoding/binary"
	"strings"
)

// PostgreSQL's ids for the types of an array's elements.
const (
	oidBool   = 16
	oidInt8   = 20
	oidInt2   = 21
	oidText   = 25
	oidFloat8 = 701
	oidTime   = 1184
)

// Strings writes a text[], or null for nil.
func (b *Buffer) Strings(column string, items []string) {
	Texts(b, column, items, func(s *string) *string { return s })
}

// Texts writes one field of each item as a text[], or null for nil.
func Texts[T any](b *Buffer, column string, items []T, pick func(*T) *string) {
	b.data = appendArray(b.field(column), oidText, items, pick, appendText)
}

// Ints writes one field of each item as a bigint[], or null for nil.
func Ints[T any](b *Buffer, column string, items []T, pick func(*T) *int64) {
	b.data = appendArray(b.field(column), oidInt8, items, pick, appendInt)
}

// SmallInts writes one field of each item as a smallint[], or null for nil. No element may be null.
func SmallInts[T any](b *Buffer, column string, items []T, pick func(*T) *int) {
	b.data = appendArray(b.field(column), oidInt2, items, pick, appendSmallInt)
}

// Floats writes one field of each item as a double precision[], or null for nil.
func Floats[T any](b *Buffer, column string, items []T, pick func(*T) *float64) {
	b.data = appendArray(b.field(column), oidFloat8, items, pick, appendFloat)
}

// Bools writes one field of each item as a boolean[], or null for nil.
func Bools[T any](b *Buffer, column string, items []T, pick func(*T) *bool) {
	b.data = appendArray(b.field(column), oidBool, items, pick, appendBool)
}

// Times writes one field of each item, in Unix microseconds, as a timestamptz[], or null for nil.
func Times[T any](b *Buffer, column string, items []T, pick func(*T) *int64) {
	b.data = appendArray(b.field(column), oidTime, items, pick, func(data []byte, unixUS *int64) []byte {
		return appendInt(data, new(*unixUS-epochUnixUS))
	})
}

// appendArray appends a field that is an array of one dimension, with one element from each item.
func appendArray[T, E any](data []byte, oid uint32, items []T, pick func(*T) *E, appendElement func([]byte, *E) []byte) []byte {
	if items == nil {
		return appendNull(data)
	}

	start := len(data)
	head := [...]uint32{
		0,                  // the field's length, which is set below
		1,                  // the number of dimensions
		0,                  // a flag for nulls, which the server ignores
		oid,                // the type of the elements
		uint32(len(items)), // the number of elements
		1,                  // the index of the first
	}
	for _, word := range head {
		data = binary.BigEndian.AppendUint32(data, word)
	}

	for i := range items {
		data = appendElement(data, pick(&items[i]))
	}
	binary.BigEndian.PutUint32(data[start:], uint32(len(data)-start-lengthSize))
	return data
}

var escapeElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// ArrayLiteral writes texts so that a cast to text[] gives them back, or returns "" for none.
// It lets lists of different lengths travel in one array.
func ArrayLiteral(items []string) string {
	if len(items) == 0 {
		return ""
	}
	escaped := make([]string, len(items))
	for i, item := range items {
		escaped[i] = escapeElement.Replace(item)
	}
	return `{"` + strings.Join(escaped, `","`) + `"}`
}
