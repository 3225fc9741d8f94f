// Package pgcopy writes rows in PostgreSQL's binary COPY format.
//
// It also keeps out what would fail a COPY or spoil an aggregate: NUL and broken UTF-8 in text
// become U+FFFD, and a NaN or an infinity becomes null.
package pgcopy

import (
	"encoding/binary"
	"math"
	"strings"
	"unicode/utf8"
)

const (
	// header is the format's signature, its flags, and the length of its extensions.
	header = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	// countSize is the size of the count of fields that begins a row.
	countSize = 2
	// lengthSize is the size of the length that begins a field. A length of -1 means null.
	lengthSize = 4
	// epochUnixUS is 2000-01-01, from which PostgreSQL counts time.
	epochUnixUS = 946_684_800_000_000
)

// Buffer collects the rows of one COPY. Each field is written with its column's name, and every
// row must write the same columns, at most 255, in the same order. The zero value is ready.
type Buffer struct {
	data    []byte
	columns []string
	rows    int
	countAt int       // where the low byte of the current row's count of fields is
	spans   []rowSpan // the keyed rows, until they are sorted
	spare   []byte    // memory for the next sort
}

// Reset empties the buffer and keeps its memory.
func (b *Buffer) Reset() {
	*b = Buffer{
		data:    b.data[:0],
		columns: b.columns[:0],
		spans:   b.spans[:0],
		spare:   b.spare,
	}
}

// Rows counts the rows begun since the last Reset.
func (b *Buffer) Rows() int { return b.rows }

// Columns names the fields of a row.
func (b *Buffer) Columns() []string { return b.columns }

// Bytes returns the stream to send. The format's trailer is optional, and is left out.
func (b *Buffer) Bytes() []byte { return b.data }

// Fields returns the values of the first row, which are also a statement's binary parameters. Null is nil.
func (b *Buffer) Fields() [][]byte {
	fields := make([][]byte, len(b.columns))
	rest := b.data[len(header)+countSize:]

	for i := range fields {
		size := int32(binary.BigEndian.Uint32(rest))
		rest = rest[lengthSize:]
		if size >= 0 {
			fields[i] = rest[:size]
			rest = rest[size:]
		}
	}
	return fields
}

// Row begins a row.
func (b *Buffer) Row() {
	if b.rows == 0 {
		b.data = append(b.data, header...)
	}
	b.rows++
	b.data = append(b.data, 0, 0)
	b.countAt = len(b.data) - 1
}

// field counts one more field, and returns the data to append it to.
func (b *Buffer) field(column string) []byte {
	if b.rows == 1 {
		b.columns = append(b.columns, column)
	}
	b.data[b.countAt]++
	return b.data
}

// Null writes a null of any type.
func (b *Buffer) Null(column string) { b.data = appendNull(b.field(column)) }

// SmallInt writes a smallint.
func (b *Buffer) SmallInt(column string, v int) { b.data = appendSmallInt(b.field(column), &v) }

// Bytea writes a bytea, or null for an empty one.
func (b *Buffer) Bytea(column string, v []byte) {
	if len(v) == 0 {
		b.Null(column)
		return
	}
	b.data = append(binary.BigEndian.AppendUint32(b.field(column), uint32(len(v))), v...)
}

// Bits writes a bit varying of a length, from the fewest bytes that hold it.
func (b *Buffer) Bits(column string, v []byte, length int) {
	data := binary.BigEndian.AppendUint32(b.field(column), uint32(lengthSize+len(v)))
	data = binary.BigEndian.AppendUint32(data, uint32(length))
	b.data = append(data, v...)
}

// Bool writes a boolean.
func (b *Buffer) Bool(column string, v bool) { b.data = appendBool(b.field(column), &v) }

// OptionalBool writes a boolean, or null for nil.
func (b *Buffer) OptionalBool(column string, v *bool) { b.data = appendBool(b.field(column), v) }

// Int writes a bigint.
func (b *Buffer) Int(column string, v int64) { b.data = appendInt(b.field(column), &v) }

// OptionalInt writes a bigint, or null for nil.
func (b *Buffer) OptionalInt(column string, v *int64) { b.data = appendInt(b.field(column), v) }

// Float writes a double precision, or null for nil.
func (b *Buffer) Float(column string, v *float64) { b.data = appendFloat(b.field(column), v) }

// Time writes a timestamptz, given in Unix microseconds.
func (b *Buffer) Time(column string, unixUS int64) { b.Int(column, unixUS-epochUnixUS) }

// OptionalTime writes a timestamptz, or null for nil.
func (b *Buffer) OptionalTime(column string, unixUS *int64) {
	if unixUS == nil {
		b.OptionalInt(column, nil)
		return
	}
	b.Time(column, *unixUS)
}

// Text writes a text, or null for an empty one.
func (b *Buffer) Text(column, v string) {
	if v == "" {
		b.OptionalText(column, nil)
		return
	}
	b.OptionalText(column, &v)
}

// OptionalText writes a text, or null for nil.
func (b *Buffer) OptionalText(column string, v *string) { b.data = appendText(b.field(column), v) }

// UUID writes a uuid.
func (b *Buffer) UUID(column string, v [16]byte) {
	data := append(b.field(column), 0, 0, 0, 16)
	b.data = append(data, v[:]...)
}

// These functions each append one field: its length in four bytes, and then its value.

func appendNull(data []byte) []byte { return append(data, 0xff, 0xff, 0xff, 0xff) }

func appendBool(data []byte, v *bool) []byte {
	switch {
	case v == nil:
		return appendNull(data)
	case *v:
		return append(data, 0, 0, 0, 1, 1)
	}
	return append(data, 0, 0, 0, 1, 0)
}

func appendSmallInt(data []byte, v *int) []byte {
	return binary.BigEndian.AppendUint16(append(data, 0, 0, 0, 2), uint16(*v))
}

func appendInt(data []byte, v *int64) []byte {
	if v == nil {
		return appendNull(data)
	}
	return binary.BigEndian.AppendUint64(append(data, 0, 0, 0, 8), uint64(*v))
}

func appendFloat(data []byte, v *float64) []byte {
	if v == nil || math.IsNaN(*v) || math.IsInf(*v, 0) {
		return appendNull(data)
	}
	return binary.BigEndian.AppendUint64(append(data, 0, 0, 0, 8), math.Float64bits(*v))
}

func appendText(data []byte, v *string) []byte {
	if v == nil {
		return appendNull(data)
	}
	text := Clean(*v)
	data = binary.BigEndian.AppendUint32(data, uint32(len(text)))
	return append(data, text...)
}

// Clean returns s as PostgreSQL can hold it, with U+FFFD in place of NUL and of broken UTF-8.
func Clean(s string) string {
	if utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 {
		return s
	}
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}
