package spool

import (
	"encoding/binary"
	"hash/crc32"
	"io"
)

// cursor says where delivery has got to, and which losses are still to be reported. Its file holds the fields in
// order as big-endian numbers, followed by their CRC-32C.
type cursor struct {
	Segment int64
	Offset  int64
	Gap     Gap
}

// readCursor returns the zero cursor, which is before every record, if the file is empty or damaged.
func readCursor(file io.Reader) cursor {
	var c cursor
	size := binary.Size(c)

	stored := make([]byte, size+crc32.Size)
	if _, err := io.ReadFull(file, stored); err != nil {
		return c
	}

	numbers := stored[:size]
	if crc32.Checksum(numbers, castagnoli) == binary.BigEndian.Uint32(stored[size:]) {
		_, _ = binary.Decode(numbers, binary.BigEndian, &c) // the size is c's own
	}
	return c
}

// write replaces the cursor in the file.
func (c cursor) write(file io.WriterAt) error {
	numbers, _ := binary.Append(nil, binary.BigEndian, c) // c has a fixed size
	stored := binary.BigEndian.AppendUint32(numbers, crc32.Checksum(numbers, castagnoli))

	_, err := file.WriteAt(stored, 0)
	return err
}
